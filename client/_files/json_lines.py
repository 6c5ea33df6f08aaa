"""Reads JSON Lines a line at a time, for batch jobs and load tests."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TextIO

MAX_LINE_CHARACTERS = 2**23
_SKIPPED_AT_ONCE = 2**16
_UNDECODED = re.compile("[\udc80-\udcff]")  # bytes, as errors="surrogateescape" keeps them
_WORD_BREAK = re.compile(r"[\s_-]+|(?<=[a-z])(?=[A-Z])")


class Line(NamedTuple):
    number: int  # from 1, with blank lines counted, as an editor shows it
    text: str
    is_whole: bool = True


def read_lines(file: TextIO, most: int = MAX_LINE_CHARACTERS) -> Iterator[Line]:
    """The lines that are not blank. Of one that is longer than `most`, only its start is kept."""
    number = 0
    while text := file.readline(most + 1):
        number += 1
        if len(text) > most and not text.endswith("\n"):
            text = text[:_SKIPPED_AT_ONCE].lstrip()
            while (rest := file.readline(_SKIPPED_AT_ONCE)) and not rest.endswith("\n"):
                pass
            yield Line(number, text, is_whole=False)
        elif text := text.lstrip("\ufeff").strip():  # files that were joined each bring a BOM
            yield Line(number, text)


def parse(line: Line) -> Any:
    """A ValueError's text goes on from "The line"."""
    if not line.is_whole:
        raise ValueError(f"is longer than {MAX_LINE_CHARACTERS:,} characters")
    if not line.text.isascii() and _UNDECODED.search(line.text):
        raise ValueError("is not UTF-8. Save the file as that.")
    return decode(line.text)


def decode(text: str) -> Any:
    """Refuses an object that gives a name two values, where `json.loads` takes the last."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " * (error.lineno > 1) + f"column {error.colno}"
        cause = error.msg.removesuffix(" at")
        raise ValueError(f"is not one JSON value: {cause} at {place}") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None


def by_plain_names(members: dict[str, Any]) -> dict[str, Any]:
    return _as_object([(plain_name(name), value) for name, value in members.items()])


def plain_name(name: str) -> str:
    """`max_tokens`, for `Max Tokens`, `max-tokens` and `maxTokens` too."""
    return _plain_name(name[:200])


@lru_cache(1024)
def _plain_name(name: str) -> str:
    return _WORD_BREAK.sub("_", name.strip()).casefold()


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members and members[name] != value:
            raise ValueError(f"gives {name[:40]!r} twice")
        members[name] = value
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_as_object)
