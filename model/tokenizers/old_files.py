"""Builds a tokenizer from the files that came before tokenizer.json."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

from octavo.model.checkpoint import read_json
from octavo.model.errors import CheckpointError
from octavo.model.tokenizers.sentence_pieces import (
    SentencePieces,
    build_tokenizer,
    read_sentence_pieces,
)

Settings = dict[str, Any]
_FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
_REMEDY = (
    "Load it with transformers' AutoTokenizer and call save_pretrained(), which writes one, "
    "or name another model's tokenizer with --tokenizer."
)


def convert(folder: Path, family: str, settings: Settings) -> Tokenizer:
    readers: list[tuple[str, tuple[str, ...], Callable[[Path, Settings], Tokenizer]]] = [
        ("vocab.txt", (family,), _word_pieces),
        ("merges.txt", ("gpt2",), _byte_pairs),
        ("merges.txt", ("bart", "roberta"), _fairseq_byte_pairs),
        ("spiece.model", ("t5", "mt5"), _t5),
        ("sentencepiece.bpe.model", ("xlm-roberta",), _xlm_roberta),
        ("source.spm", ("marian",), _marian),
    ]
    for name, families, read in readers:
        if family in families and (folder / name).is_file():
            return read(folder / name, settings)
    raise CheckpointError(f"{folder} has no tokenizer.json. {_REMEDY}")


def _word_pieces(path: Path, settings: Settings) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece.from_file(str(path), unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    return _surround(tokenizer, "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")


def _byte_pairs(path: Path, settings: Settings) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE.from_file(str(path.with_name("vocab.json")), str(path)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(
        add_prefix_space=settings.get("add_prefix_space", False)
    )
    tokenizer.decoder = decoders.ByteLevel()
    specials = ["<|endoftext|>", *_FAIRSEQ_SPECIALS]
    tokenizer.add_special_tokens(
        [token for token in specials if tokenizer.token_to_id(token) is not None]
    )
    return tokenizer


def _fairseq_byte_pairs(path: Path, settings: Settings) -> Tokenizer:
    return _as_fairseq(_byte_pairs(path, settings))


def _t5(path: Path, settings: Settings) -> Tokenizer:
    model = _sentence_pieces(path)
    extras = [f"<extra_id_{number}>" for number in reversed(range(settings.get("extra_ids", 100)))]
    tokenizer = _unigram(model, model.pieces + [(token, 0.0) for token in extras])
    tokenizer.add_special_tokens(["<pad>", "</s>", "<unk>", *extras])
    return _surround(tokenizer, "$A </s>", "$A </s> $B </s>")


def _xlm_roberta(path: Path, settings: Settings) -> Tokenizer:
    model = _sentence_pieces(path)
    # fairseq puts its four special tokens in the place of SentencePiece's three.
    pieces = model.pieces[3:]
    tokenizer = _unigram(
        model, [*((token, 0.0) for token in _FAIRSEQ_SPECIALS), *pieces, ("<mask>", 0.0)]
    )
    tokenizer.add_special_tokens(_FAIRSEQ_SPECIALS)
    return _as_fairseq(tokenizer)


def _marian(path: Path, settings: Settings) -> Tokenizer:
    """One vocabulary numbers both languages' pieces. Only the source's may be chosen to encode."""
    if settings.get("separate_vocabs"):
        raise CheckpointError("tokenizer_config.json: separate_vocabs is not supported")
    model, ids = _sentence_pieces(path), read_json(path.with_name("vocab.json"))
    scores = dict(model.pieces)
    tokens = {number: token for token, number in ids.items()}
    ordered = [tokens[number] for number in range(len(tokens))]
    tokenizer = _unigram(
        model, [(token, scores.get(token, -1e4 * len(token))) for token in ordered]
    )
    tokenizer.add_special_tokens(["</s>", "<unk>", "<pad>"])
    tokenizer.add_tokens(
        [
            AddedToken(token, normalized=False)
            for token in ids
            if token.startswith(">>") and token.endswith("<<")
        ]
    )
    return _surround(tokenizer, "$A </s>", "$A $B </s>")


def _sentence_pieces(path: Path) -> SentencePieces:
    model = read_sentence_pieces(path.read_bytes())
    if not model.is_plain_unigram:
        raise CheckpointError(f"{path} is of a kind that needs a tokenizer.json. {_REMEDY}")
    return model


def _unigram(model: SentencePieces, pieces: list[tuple[str, float]]) -> Tokenizer:
    unknown = [piece for piece, _ in pieces].index("<unk>")
    return build_tokenizer(model._replace(pieces=pieces, unknown=unknown))


def _as_fairseq(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True)])
    return _surround(tokenizer, "<s> $A </s>", "<s> $A </s> </s> $B </s>")


def _surround(tokenizer: Tokenizer, single: str, pair: str) -> Tokenizer:
    specials = [(token, tokenizer.token_to_id(token)) for token in set(single.split()) - {"$A"}]
    tokenizer.post_processor = processors.TemplateProcessing(
        single=single, pair=pair, special_tokens=specials
    )
    return tokenizer
