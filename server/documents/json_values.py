"""JSON: each string that is a value. Keys, numbers and spacing are copied."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial

from octavo.model.errors import InputError
from octavo.server.documents.blocks import Block, Document
from octavo.server.documents.passages import Passage, PassageBuilder

_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"(\s*+:)?')
_PIECE = re.compile(r"[^\\]+|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")


def read_json(document: Document) -> Iterator[Block]:
    text = document.text
    document.check_markup("{[")
    try:
        json.loads(text[document.start :], parse_int=len, object_pairs_hook=len)
    except json.JSONDecodeError as error:
        position = document.start + error.pos
        raise document.malformed(position, f"this is not JSON: {error.msg}") from error
    except RecursionError as error:
        raise InputError("text", "is JSON that is nested too deeply") from error
    keeps_to_ascii = text.isascii() and "\\u" in text
    for string in _STRING.finditer(text):
        if string[1] and not string[2]:
            builder = PassageBuilder(string.start(1))
            for piece in _PIECE.finditer(text, *string.span(1)):
                builder.add(json.loads(f'"{piece[0]}"'), piece.end())
            passage = builder.passage()
            yield Block(*string.span(1), [passage], partial(_write, passage, keeps_to_ascii))


def _write(passage: Passage, keeps_to_ascii: bool, texts: Sequence[str]) -> str:
    written = json.dumps(passage.expand(texts[0]), ensure_ascii=keeps_to_ascii)[1:-1]
    return written.encode(errors="backslashreplace").decode()  # half of a surrogate pair
