"""Wraps a translation as its source was wrapped."""

import re
from collections.abc import Callable
from typing import NamedTuple

from octavo.server.documents.blocks import LINE_END
from octavo.server.documents.passages import Passage

_LEAST_WIDTH = 40
_LONGEST_LEAD = 200  # of a line, before a passage starts in it
_LINE_START = re.compile(r"(?:\r\n|[\r\n])[ \t>]*")


class Wrapping(NamedTuple):
    width: int
    line_start: str  # a line end, and the indent after it
    column: int = 0  # where the first line starts

    def apply(
        self, passage: Passage, text: str, may_start_line: Callable[[str], object] = bool
    ) -> str:
        """Of text that has its marks, so that no line ends inside one. They are expanded."""
        indent = len(self.line_start.lstrip("\r\n"))
        pieces: list[str] = []
        column, has_word = self.column, False
        for word in map(passage.expand, text.split(" ")):
            first, *more = LINE_END.split(word)
            if has_word and column + 1 + len(first) > self.width and first and may_start_line(word):
                pieces.append(self.line_start)
                column = indent
            elif pieces:
                pieces.append(" ")
                column += 1
            pieces.append(word)
            column = len(more[-1]) if more else column + len(first)
            # Two spaces or a backslash before a line end mean a hard break in Markdown.
            has_word = bool((more or [first])[-1].strip(" \t>")) and not word.endswith("\\")
        return "".join(pieces)


def wrapping_of(file: str, start: int, end: int, line_break: int | None) -> Wrapping:
    """`line_break` is where one of the stretch's wrapped lines ends, if it has any."""
    found = None if line_break is None else _LINE_START.search(file, line_break, end)
    if not found:
        return Wrapping(2**31, "")
    column = len(lead_of(file, start))
    first, *others = map(len, LINE_END.split(file[start:end]))
    return Wrapping(max(_LEAST_WIDTH, column + first, *others), found[0], column)


def lead_of(file: str, position: int) -> str:
    """What its line has before it."""
    return LINE_END.split(file[max(0, position - _LONGEST_LEAD) : position])[-1]
