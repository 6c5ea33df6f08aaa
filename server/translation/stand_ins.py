"""Hides a sentence's marks from the model, behind words that it is likely to copy."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import chain, count
from typing import Literal, NamedTuple

from octavo.server.documents.passages import MARK, Mark, Passage
from octavo.server.text.sentences import Place
from octavo.server.text.words import is_in_word

# The natural stand-in is a number for what counts something, a glossary's term itself, and else a
# name. The second choice is the other of name and number.
Style = Literal["natural", "second", "bracketed"]

_NAMES = ["XYZ", "QRS", "JKL", "VWX", "DFG", "HJK", "BCD", "LMN", "PQT", "ZWV"]
_NUMBERS = ["417", "583", "692", "738", "264", "851", "379", "946", "125", "607"]
_COUNTS = re.compile(r"^%\S*[dfiu]$|^\W*(n|\w*(?i:count|num|number|total))\b")


class Masked(NamedTuple):
    text: str
    places: dict[str, Place]  # of each mark. That of a tag, or of a span that is left out, is empty

    def stand_in(self, mark: str) -> str:
        return self.text[slice(*self.places[mark])]


def mask(
    sentence: Passage,
    style: Style,
    is_readable: Callable[[str], bool],
    left_out: Collection[str] = (),
) -> Masked:
    source, text, places, done = sentence.text, "", {}, 0
    if not sentence.marks:
        return Masked(source, {})
    taken = source.upper() + "".join(sentence.marks[each].text for each in _terms(sentence)).upper()
    names, numbers = _unused(_NAMES, taken), _unused(_NUMBERS, taken)
    needs_space = False
    for found in MARK.finditer(source):
        mark, before = sentence.marks[found[0]], source[done : found.start()]
        text += " " * (needs_space and is_in_word(before[:1] or " ")) + before
        needs_space, word = needs_space and not before, ""
        if mark.role in ("span", "term") and found[0] not in left_out:
            text += " " * is_in_word(text[-1:] or " ")
            word, needs_space = _choose(mark, style, names, numbers, is_readable), True
        places[found[0]] = len(text), len(text) + len(word)
        text, done = text + word, found.end()
        done += not word and text[-1:] in ("", " ") and source.startswith(" ", done)
    rest = source[done:]
    return Masked(text + " " * (needs_space and is_in_word(rest[:1] or " ")) + rest, places)


def find_stand_ins(sentence: Passage, masked: Masked, translation: str) -> dict[str, Place]:
    """Where each was copied, as a word, and as many times as the source has it."""
    marks: dict[str, list[str]] = defaultdict(list)
    for mark in masked.places:
        marks[masked.stand_in(mark)].append(mark)
    found: dict[str, Place] = {}
    for word in sorted(marks.keys() - {""}, key=lambda word: (-len(word), word)):
        copies = [*_copies(word, translation)]
        is_term = word == sentence.marks[marks[word][0]].text  # which the model may choose too
        if len(copies) == len(marks[word]) or (is_term and len(copies) > len(marks[word])):
            for mark, (start, end) in zip(marks[word], copies, strict=False):
                found[mark] = start, end
                translation = translation[:start] + " " * (end - start) + translation[end:]
    return found


def _terms(sentence: Passage) -> Iterator[str]:
    return (each for each in MARK.findall(sentence.text) if sentence.role_of(each) == "term")


def _unused(words: list[str], text: str) -> Iterator[str]:
    more = (f"{words[0][0]}{number}" for number in count(11))
    return (word for word in chain(words, more) if word not in text)


def _choose(
    mark: Mark,
    style: Style,
    names: Iterator[str],
    numbers: Iterator[str],
    is_readable: Callable[[str], bool],
) -> str:
    if style == "bracketed":
        return f"({next(names)})"
    if mark.role == "term":
        return mark.text if style == "natural" and is_readable(mark.text) else next(names)
    return next(numbers if bool(_COUNTS.search(mark.text)) == (style == "natural") else names)


def _copies(word: str, text: str) -> Iterator[Place]:
    for found in re.finditer(re.escape(word), text):
        start, end = found.span()
        neighbours = (text[start - 1 : start], word[0]), (text[end : end + 1], word[-1])
        if not any(outer and is_in_word(outer) and is_in_word(own) for outer, own in neighbours):
            yield start, end
