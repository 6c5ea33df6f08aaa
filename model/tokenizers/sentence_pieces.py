"""Reads a SentencePiece model."""

from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from octavo.model.errors import CheckpointError

# Field numbers of the model's own message. The package's stubs for it need protobuf 7, which
# common gRPC clients do not allow beside them.
_TRAINER, _MODEL_TYPE, _BYTE_FALLBACK = 2, 3, 35
_NORMALIZER, _CHARACTER_MAP = 3, 2
_UNIGRAM, _BYTE_PAIRS = 1, 2


class SentencePieces(NamedTuple):
    pieces: list[tuple[str, float]]
    unknown: int
    specials: list[str]
    character_map: bytes
    model_type: int
    byte_fallback: bool


def read_sentence_pieces(content: bytes) -> SentencePieces:
    processor = SentencePieceProcessor(model_proto=content)
    pieces = [(processor.id_to_piece(i), processor.get_score(i)) for i in range(len(processor))]
    unknown = processor.unk_id()
    specials = [p for i, (p, _) in enumerate(pieces) if processor.is_control(i) or i == unknown]
    model = _fields(content)
    trainer, normalizer = _fields(model.get(_TRAINER, b"")), _fields(model.get(_NORMALIZER, b""))
    return SentencePieces(
        pieces,
        unknown,
        specials,
        normalizer.get(_CHARACTER_MAP, b""),
        trainer.get(_MODEL_TYPE, _UNIGRAM),
        bool(trainer.get(_BYTE_FALLBACK)),
    )


def as_tokenizer(content: bytes) -> Tokenizer:
    """With SentencePiece's own ids."""
    model = read_sentence_pieces(content)
    tokenizer = build_tokenizer(model)
    tokenizer.add_special_tokens(model.specials)
    return tokenizer


def build_tokenizer(model: SentencePieces) -> Tokenizer:
    if model.model_type == _UNIGRAM:
        tokenizer = Tokenizer(models.Unigram(model.pieces, model.unknown, model.byte_fallback))
    elif model.model_type == _BYTE_PAIRS:
        tokenizer = Tokenizer(_byte_pairs(model))
    else:
        raise CheckpointError("Only SentencePiece's unigram and BPE models are supported")
    if table := model.character_map:
        tokenizer.normalizer = normalizers.Precompiled(table)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoder_of(model)
    return tokenizer


def decoder_of(model: SentencePieces) -> decoders.Decoder:
    if not model.byte_fallback:
        return decoders.Metaspace()
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence([*steps, decoders.Strip(" ", left=1)])


def _byte_pairs(model: SentencePieces) -> models.BPE:
    """The file lists no merges: any two pieces that spell a third merge, by the third's score."""
    ids = {piece: number for number, (piece, _) in enumerate(model.pieces)}
    merges = [
        (piece[:cut], piece[cut:])
        for piece, _ in sorted(model.pieces, key=lambda each: -each[1])
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    unknown = model.pieces[model.unknown][0]
    return models.BPE(
        ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=model.byte_fallback
    )


def _fields(message: bytes) -> dict[int, Any]:
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return {field.field_number: field.data for field in fields}
