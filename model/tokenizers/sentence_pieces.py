"""Reads a SentencePiece model."""

from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from sentencepiece import SentencePieceProcessor

# Field numbers of the model's own message. The package's stubs for it need protobuf 7, which
# common gRPC clients do not allow beside them.
_TRAINER, _MODEL_TYPE, _BYTE_FALLBACK = 2, 3, 35
_NORMALIZER, _CHARACTER_MAP = 3, 2
_UNIGRAM = 1


class SentencePieces(NamedTuple):
    pieces: list[tuple[str, float]]
    character_map: bytes
    is_plain_unigram: bool


def read_sentence_pieces(path: Path) -> SentencePieces:
    processor = SentencePieceProcessor(model_file=str(path))
    pieces = [(processor.id_to_piece(i), processor.get_score(i)) for i in range(len(processor))]
    model = _fields(path.read_bytes())
    trainer, normalizer = _fields(model.get(_TRAINER, b"")), _fields(model.get(_NORMALIZER, b""))
    is_plain = trainer.get(_MODEL_TYPE, _UNIGRAM) == _UNIGRAM and not trainer.get(_BYTE_FALLBACK)
    return SentencePieces(pieces, normalizer.get(_CHARACTER_MAP, b""), is_plain)


def _fields(message: bytes) -> dict[int, Any]:
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return {field.field_number: field.data for field in fields}
