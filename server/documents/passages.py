"""Text as its reader sees it, where one private character stands for each thing that must stay."""

import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from octavo.model.errors import InputTooLongError
from octavo.server.text.sentences import is_unspaced

_FIRST_MARK, _LAST_MARK = 0xF0000, 0x10FFFF
MARKS = f"{chr(_FIRST_MARK)}-{chr(_LAST_MARK)}"  # for a pattern's character class
MARK = re.compile(f"[{MARKS}]")
_RESERVED = re.compile(f"[{MARKS}\ud800-\udfff]+")  # a file's own become marks themselves

# A span moves as a word does, and a term is one whose text comes from the glossary. Open and close
# are a pair of tags. No sentence crosses a break, so it never moves.
Role = Literal["span", "term", "open", "close", "break"]


@dataclass(slots=True)
class Mark:
    role: Role
    text: str  # as it is written back
    name: str = ""  # a tag's, or the kind of a span
    partner: str = ""  # the character of the pair's other tag


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    offsets: Sequence[int]  # in the file, of each character and then of the end
    marks: dict[str, Mark]  # shared with the passages that are made from this one
    file: str | None = None  # given where a span is written back with the file's own escapes

    def part(self, start: int, end: int) -> "Passage":
        return Passage(self.text[start:end], self.offsets[start : end + 1], self.marks, self.file)

    def marked(self, found: Iterable[tuple[int, int, Mark]]) -> "Passage":
        """With each mark in the place of its stretch. Those are in order, and do not overlap."""
        pieces, offsets, done = list[str](), array("i"), 0
        for start, end, mark in found:
            pieces += self.text[done:start], _register(self.marks, mark)
            offsets.extend(self.offsets[done : start + 1])
            done = end
        if not pieces:
            return self
        offsets.extend(self.offsets[done:])
        return replace(self, text="".join(pieces) + self.text[done:], offsets=offsets)

    def span(self, start: int, end: int, kind: str = "") -> tuple[int, int, Mark]:
        """For `marked`, to keep that stretch as it is."""
        spelled = self.text[start:end]
        if self.file is not None:
            offsets = self.offsets
            spelled = "".join(
                each
                if each in self.marks or each == " "
                else self.file[offsets[n] : offsets[n + 1]]
                for n, each in enumerate(spelled, start)
            )
        return start, end, Mark("span", self.expand(spelled), kind)

    def expand(self, text: str) -> str:
        """With what each mark stands for."""

        def written(found: re.Match[str]) -> str:
            return self.marks[found[0]].text if found[0] in self.marks else found[0]

        return MARK.sub(written, text) if self.marks else text

    def role_of(self, character: str) -> Role | None:
        return self.marks[character].role if character in self.marks else None


class PassageBuilder:
    """Takes a passage's pieces in order, each with the offset at which it ends in the file."""

    def __init__(self, start: int, file: str | None = None) -> None:
        self.start = self.end = start
        self.marks: dict[str, Mark] = {}
        self.line_breaks: list[int] = []  # the indices of the spaces that were line ends
        self._file = file
        self._pieces: list[str] = []
        self._offsets = array("i")

    def _add(self, text: str, end: int) -> None:
        """What the file has more than `text`, such as an escape, goes to the first character."""
        if text:
            self._offsets.append(self.end)
            first = end - len(text) + 1
            is_spelled_out = first > self.end
            self._offsets.extend(range(first, end) if is_spelled_out else [end] * (len(text) - 1))
            self._pieces.append(text)
            self.end = end

    def add_mark(self, mark: Mark, end: int) -> str:
        character = _register(self.marks, mark)
        self._offsets.append(self.end)
        self._pieces.append(character)
        self.end = end
        return character

    def add(self, text: str, end: int) -> None:
        done = 0
        for found in _RESERVED.finditer(text):
            self._add(text[done : found.start()], end - len(text) + found.start())
            self.add_mark(Mark("span", found[0]), end - len(text) + (done := found.end()))
        self._add(text[done:], end)

    def add_line_break(self, end: int, following: str) -> None:
        """It reads as a space, or as nothing between Chinese or Japanese characters."""
        before = self._pieces[-1][-1] if self._pieces else " "
        if not (is_unspaced(before) and following and is_unspaced(following)):
            self.line_breaks.append(len(self._offsets))
            self._add(" ", end)

    def passage(self) -> Passage:
        offsets = self._offsets + array("i", [self.end])
        return Passage("".join(self._pieces), offsets, self.marks, self._file)


def passage_of(text: str, start: int) -> Passage:
    """Of text that has no escapes."""
    if not _RESERVED.search(text):
        return Passage(text, range(start, start + len(text) + 1), {})
    builder = PassageBuilder(start)
    builder.add(text, start + len(text))
    return builder.passage()


def _register(marks: dict[str, Mark], mark: Mark) -> str:
    if (code := _FIRST_MARK + len(marks)) > _LAST_MARK:
        raise InputTooLongError(
            "text", f"has a paragraph with more than {len(marks)} tags and protected spans"
        )
    marks[chr(code)] = mark
    return chr(code)
