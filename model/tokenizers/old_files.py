"""Builds a tokenizer from the files that came before tokenizer.json."""

import re
from collections.abc import Callable
from pathlib import Path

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
from octavo.model.tokenizers.language_tags import M2M_LANGUAGES, MBART_TAGS
from octavo.model.tokenizers.sentence_pieces import (
    SentencePieces,
    build_tokenizer,
    decoder_of,
    read_sentence_pieces,
)
from octavo.model.tokenizers.settings import Settings

_FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
# Others keep their vocabularies in the same files, and split text in ways of their own.
_KNOWN_CLASSES = re.compile(
    r"((Distil|Mobile|Squeeze|Conv)?Bert|Electra|MPNet|GPT2|Bart|(XLM)?Roberta|M?T5|MBart(50)?"
    r"|M2M100|Nllb|Marian|Llama|Qwen2|Gemma|Whisper|PreTrained)Tokenizer|TokenizersBackend|"
)
_REMEDY = (
    "Load it with transformers' AutoTokenizer and call save_pretrained(), which writes one, "
    "or name another model's tokenizer with --tokenizer."
)


def convert(folder: Path, family: str, settings: Settings) -> Tokenizer:
    readers: list[tuple[str, tuple[str, ...], Callable[[Path, Settings], Tokenizer]]] = [
        ("vocab.txt", ("mpnet",), _fairseq_word_pieces),
        ("vocab.txt", (family,), _word_pieces),
        ("merges.txt", ("gpt2", "whisper"), _gpt2),
        ("merges.txt", ("bart", "roberta"), _fairseq_byte_pairs),
        ("spiece.model", ("t5", "mt5"), _t5),
        ("sentencepiece.bpe.model", ("xlm-roberta",), _xlm_roberta),
        ("sentencepiece.bpe.model", ("mbart",), _mbart),
        ("sentencepiece.bpe.model", ("m2m_100",), _m2m_100),
        ("source.spm", ("marian",), _marian),
    ]
    if not _KNOWN_CLASSES.fullmatch(kind := settings["tokenizer_class"]):
        raise CheckpointError(f"{folder} has no tokenizer.json, and {kind} is not supported")
    for name, families, read in readers:
        if family in families and (folder / name).is_file():
            return read(folder / name, settings)
    raise CheckpointError(f"{folder} has no tokenizer.json. {_REMEDY}")


def convert_source(folder: Path, family: str, whole: Tokenizer) -> Tokenizer | None:
    """For a model whose SentencePiece model only splits a source, and whose vocab.json numbers it.

    Either has pieces that the other lacks. One that only SentencePiece has gets an id past the end.
    """
    name = {"marian": "source.spm", "m2m_100": "sentencepiece.bpe.model"}.get(family)
    if not (name and (folder / name).is_file() and (folder / "vocab.json").is_file()):
        return None
    model, added = (
        read_sentence_pieces((folder / name).read_bytes()),
        whole.get_added_tokens_decoder(),
    )
    scores, pieces = dict(model.pieces), []
    for number in range(whole.get_vocab_size()):
        piece = str(whole.id_to_token(number))
        # No word has a space in it, so such a piece holds its place and is never chosen.
        spelling = piece if piece in scores or number in added else f" {piece}"
        pieces.append((spelling, scores.pop(piece, 0.0)))
    tokenizer = _from_pieces(model, [*pieces, *scores.items()])
    tokenizer.add_tokens([*added.values()])
    tokenizer.post_processor = whole.post_processor
    return tokenizer


def _word_pieces(path: Path, settings: Settings) -> Tokenizer:
    tokenizer = _bert_like(path)
    tokenizer.add_special_tokens(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    return _surround(tokenizer, "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")


def _fairseq_word_pieces(path: Path, settings: Settings) -> Tokenizer:
    tokenizer = _bert_like(path)
    tokenizer.add_special_tokens([*_FAIRSEQ_SPECIALS[:3], "[UNK]"])
    return _as_fairseq(tokenizer)


def _bert_like(path: Path) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece.from_file(str(path), unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def _byte_pairs(path: Path, settings: Settings) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE.from_file(str(path.with_name("vocab.json")), str(path)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    specials = ["<|endoftext|>", *_FAIRSEQ_SPECIALS]
    tokenizer.add_special_tokens(
        [token for token in specials if tokenizer.token_to_id(token) is not None]
    )
    return tokenizer


def _gpt2(path: Path, settings: Settings) -> Tokenizer:
    before, after = (
        "<|endoftext|>" * bool(settings.get(f"add_{end}_token")) for end in ("bos", "eos")
    )
    single = f"{before} $A {after}".strip()
    return _surround(_byte_pairs(path, settings), single, f"{single} $B:1")


def _fairseq_byte_pairs(path: Path, settings: Settings) -> Tokenizer:
    return _as_fairseq(_byte_pairs(path, settings))


def _t5(path: Path, settings: Settings) -> Tokenizer:
    model = read_sentence_pieces(path.read_bytes())
    extras = [f"<extra_id_{number}>" for number in reversed(range(settings.get("extra_ids", 100)))]
    # transformers reads what mT5's pieces lack as unknown, though the model may write bytes.
    tokenizer = _from_pieces(model._replace(byte_fallback=False), model.pieces + _unscored(extras))
    tokenizer.decoder = decoder_of(model)
    tokenizer.add_special_tokens(["<pad>", "</s>", "<unk>", *extras])
    return _surround(tokenizer, "$A </s>", "$A </s> $B </s>")


def _xlm_roberta(path: Path, settings: Settings) -> Tokenizer:
    return _as_fairseq(_fairseq_pieces(path, []))


def _mbart(path: Path, settings: Settings) -> Tokenizer:
    tags = MBART_TAGS.split()
    return _fairseq_pieces(
        path, tags if settings["tokenizer_class"] == "MBart50Tokenizer" else tags[:25]
    )


def _fairseq_pieces(path: Path, tags: list[str]) -> Tokenizer:
    """fairseq puts its four special tokens in the place of SentencePiece's three."""
    model = read_sentence_pieces(path.read_bytes())
    pieces = _unscored(_FAIRSEQ_SPECIALS) + model.pieces[3:] + _unscored([*tags, "<mask>"])
    tokenizer = _from_pieces(model, pieces)
    tokenizer.add_special_tokens([*_FAIRSEQ_SPECIALS, *tags, AddedToken("<mask>", lstrip=True)])
    return tokenizer


def _m2m_100(path: Path, settings: Settings) -> Tokenizer:
    if settings["tokenizer_class"] != "M2M100Tokenizer":
        raise CheckpointError(f"{path.parent} has no tokenizer.json. {_REMEDY}")
    tokenizer = _numbered_pieces(path)
    languages = M2M_LANGUAGES[settings.get("language_codes", "m2m100")].split()
    tokenizer.add_special_tokens([*_FAIRSEQ_SPECIALS, *(f"__{each}__" for each in languages)])
    return tokenizer


def _marian(path: Path, settings: Settings) -> Tokenizer:
    if settings.get("separate_vocabs"):
        raise CheckpointError("tokenizer_config.json: separate_vocabs is not supported")
    target = path.with_name("target.spm")  # `convert_source` gives the source its own
    tokenizer = _numbered_pieces(target if target.is_file() else path)
    tokenizer.add_special_tokens(["</s>", "<unk>", "<pad>"])
    tags = (each for each in tokenizer.get_vocab() if each.startswith(">>") and each.endswith("<<"))
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in sorted(tags)])
    return _surround(tokenizer, "$A </s>", "$A $B </s>")


def _numbered_pieces(path: Path) -> Tokenizer:
    """vocab.json numbers both languages' pieces. This file's are chosen where they will do."""
    model, ids = read_sentence_pieces(path.read_bytes()), read_json(path.with_name("vocab.json"))
    scores, tokens = dict(model.pieces), {number: token for token, number in ids.items()}
    ordered = [tokens[number] for number in range(len(tokens))]
    return _from_pieces(model, [(each, scores.get(each, -1e4 * len(each))) for each in ordered])


def _unscored(tokens: list[str]) -> list[tuple[str, float]]:
    return [(token, 0.0) for token in tokens]


def _from_pieces(model: SentencePieces, pieces: list[tuple[str, float]]) -> Tokenizer:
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
