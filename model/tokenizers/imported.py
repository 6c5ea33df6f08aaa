"""The tokenizers that the config of a torch.nn.Transformer names."""

from pathlib import Path

from tokenizers import Tokenizer, processors

from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.families.config import Config
from octavo.model.tokenizers.sentence_pieces import as_tokenizer


def read_tokenizers(checkpoint: Checkpoint) -> tuple[Tokenizer, Tokenizer | None]:
    """The target's, and the source's where that is another."""
    config = Config(checkpoint.config)
    target = _read(checkpoint.named_file("tokenizer"))
    ends = [config.size(name, least=0) for name in ("decoder_start_token_id", "eos_token_id")]
    target.add_special_tokens(_spell(target, ends))  # which keeps them out of the text
    own = _read(checkpoint.named_file("source_tokenizer")) if "source_tokenizer" in config else None
    if "before_source" in config or "after_source" in config:
        source = own or target
        before, after = config.tokens("before_source"), config.tokens("after_source")
        sides = [
            {"id": name, "ids": ids, "tokens": _spell(source, ids)}
            for name, ids in (("before", before), ("after", after))
        ]
        source.post_processor = processors.TemplateProcessing(
            single="before $A after", special_tokens=sides
        )
    return target, own


def _read(path: Path) -> Tokenizer:
    try:
        is_json = path.suffix.lower() == ".json"
        tokenizer = Tokenizer.from_file(str(path)) if is_json else as_tokenizer(path.read_bytes())
    except Exception as error:  # neither library raises anything narrower
        raise CheckpointError(
            f"{path} is neither a tokenizer.json nor a SentencePiece model: {error}"
        ) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _spell(tokenizer: Tokenizer, ids: list[int]) -> list[str]:
    if lacking := [token for token in ids if token >= tokenizer.get_vocab_size()]:
        raise CheckpointError(f"config.json names token {lacking[0]}, which the tokenizer lacks")
    return [str(tokenizer.id_to_token(token)) for token in ids]
