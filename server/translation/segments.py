"""Cuts a passage into sentences that hold both tags of a pair, or neither."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from octavo.server.documents.passages import MARK, MARKS, Passage
from octavo.server.documents.tags import may_stand_alone
from octavo.server.text.sentences import LETTER, Place, find_sentences, halves, trimmed

_AFTER_SENTENCE = re.compile(rf"(?<=[.!?。])[{MARKS}]+(?=\s|$)")  # as a footnote's number is


class Segment(NamedTuple):
    start: int
    end: int
    sentence: Passage  # as `prepare` returned it
    is_fragment: bool  # its sentence was cut at a tag whose partner lies in another


class Segmenter:
    """`prepare` makes a sentence ready for the model, or returns None if it is too long."""

    def __init__(self, passage: Passage, prepare: Callable[[Passage], Passage | None]) -> None:
        self._passage, self._prepare = passage, prepare
        self._places = {found[0]: found.start() for found in MARK.finditer(passage.text)}
        self._shown = _shown(passage) if self._places else passage.text
        self._done = 0

    def segments(self, language: str) -> Iterator[Segment]:
        for place in find_sentences(self._shown, language):
            yield from self._split(*place, is_fragment=False)

    def _split(self, start: int, end: int, is_fragment: bool) -> Iterator[Segment]:
        start = max(start, self._done)
        if not LETTER.search(self._shown, start, end):
            return
        start, end = trimmed(self._shown, start, end)
        first, last, lone = self._with_partners(start, end)
        if cuts := lone or self._between_links(first, last):
            edges = [first - 1, *cuts, last]
            for before, after in itertools.pairwise(edges):
                yield from self._split(before + 1, after, is_fragment or bool(lone))
        elif sentence := self._prepare(self._passage.part(first, last)):
            self._done = last
            yield Segment(first, last, sentence, is_fragment)
        else:
            for half in halves(self._shown, start, end):
                yield from self._split(*half, is_fragment)

    def _with_partners(self, start: int, end: int) -> tuple[int, int, list[int]]:
        """Widened to its tags' partners where no word is between, and the tags that have none."""
        if not (tags := self._tags(start, end)):
            return start, end, []
        low, high = start, end
        while low > self._done and self._is_layout(low - 1):
            low -= 1
        while high < len(self._shown) and self._is_layout(high):
            high += 1
        lone = []
        for index, partner in tags:
            if low <= partner < high:
                start, end = min(start, partner), max(end, partner + 1)
            else:
                lone.append(index)
        return start, end, lone

    def _between_links(self, start: int, end: int) -> list[int]:
        """A menu is links with no word between them, and each is a sentence of its own."""
        cuts, done, marks = list[int](), start, self._passage.marks
        for index, partner in self._tags(start, end):
            if (
                index < partner
                and index >= done
                and may_stand_alone(marks[self._passage.text[index]].name)
            ):
                if LETTER.search(self._shown, done, index):
                    return []
                cuts += index, partner
                done = partner
        return [] if len(cuts) < 4 or LETTER.search(self._shown, done, end) else cuts

    def _tags(self, start: int, end: int) -> list[Place]:
        """Where each tag of a pair is, and where its partner is."""
        if not self._places:
            return []
        found = MARK.finditer(self._passage.text, start, end)
        partners = ((each.start(), self._passage.marks[each[0]].partner) for each in found)
        return [(index, self._places[partner]) for index, partner in partners if partner]

    def _is_layout(self, index: int) -> bool:
        return not (LETTER.match(self._shown, index) or self._shown[index] in "\n\r\t")


def _shown(passage: Passage) -> str:
    """For the splitter, to which a tag is a space, and a break the end of a line."""
    looks = {"open": " ", "close": " ", "break": "\n"}

    def blanked(found: re.Match[str]) -> str:
        return "".join("\n" if passage.role_of(each) == "break" else " " for each in found[0])

    text = _AFTER_SENTENCE.sub(blanked, passage.text)
    return MARK.sub(lambda found: looks.get(passage.marks[found[0]].role, found[0]), text)
