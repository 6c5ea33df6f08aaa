"""Puts marks into a translation by where the decoder looked, and checks the result."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from octavo.server.documents.passages import MARK, Passage
from octavo.server.text.sentences import Place
from octavo.server.text.words import is_in_word
from octavo.server.translation.stand_ins import Masked

_LEAST_SHARE = 0.2  # of a word's attention, below which it is taken to come from elsewhere
_NEAR_BEST, _SURE_SHARE = 0.7, 0.5
_CERTAIN = 1e4
_POSITIONAL = re.compile(r"%(?![(%{]|\d+\$|\d\b)|^\{(?:[:!][^{}]*)?\}$")  # filled in by its order


class WordAttention(NamedTuple):
    source_words: list[Place]
    target_words: list[Place]
    weights: NDArray[np.float32]  # [target words, source words]


def place_by_attention(
    sentence: Passage, masked: Masked, found: Mapping[str, Place], attention: WordAttention
) -> dict[str, Place] | None:
    """With an empty place for each tag and for each span that was left out."""
    # Some source words draw attention from everywhere, so each is given the same in all.
    weights = attention.weights / np.maximum(attention.weights.sum(axis=0), 1e-9)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    placer = _Placer(sentence, masked, found, attention._replace(weights=weights))
    is_placed = placer.place_within([*masked.places], 0, len(attention.target_words))
    return placer.places if is_placed else None


class _Placer:
    def __init__(
        self, sentence: Passage, masked: Masked, found: Mapping[str, Place], seen: WordAttention
    ) -> None:
        self._marks, self._masked, self._found = sentence.marks, masked, found
        self._sources, self._targets = np.array(seen.source_words), np.array(seen.target_words)
        self._weights = seen.weights
        self.places = dict(found)

    def place_within(self, marks: list[str], low: int, high: int) -> bool:
        """Those marks, among the target words from `low` to `high`."""
        is_free = np.zeros(len(self._targets), bool)
        is_free[low:high] = True
        left_out = []
        for mark, inner in self._outermost(marks):
            if self._marks[mark].role != "open":
                left_out += [mark] * (mark not in self._found)
                continue
            words = self._words_of_pair(mark, inner, is_free)
            if not words or not self.place_within(inner, words.start, words.stop):
                return False
            is_free[words.start : words.stop] = False
            start, end = self._targets[words[0], 0], self._targets[words[-1], 1]
            self.places |= {mark: (start, start), self._marks[mark].partner: (end, end)}
        return all(self._place_span(mark, low, high) for mark in left_out)

    def _outermost(self, marks: list[str]) -> Iterator[tuple[str, list[str]]]:
        """Each with the marks that it encloses."""
        index = 0
        while index < len(marks):
            partner = self._marks[marks[index]].partner
            end = marks.index(partner) if partner else index
            yield marks[index], marks[index + 1 : end]
            index = end + 1

    def _words_of_pair(self, mark: str, inner: list[str], is_free: NDArray[np.bool_]) -> range:
        """The run of words that looked most at what the tags enclose."""
        places = self._masked.places
        enclosed = _overlapping(
            self._sources, places[mark][0], places[self._marks[mark].partner][0]
        )
        shares = self._weights[:, enclosed].sum(axis=1) * is_free
        scores = shares - np.clip(_NEAR_BEST * shares.max(), _LEAST_SHARE, _SURE_SHARE)
        for span, place in self._found.items():
            scores[_overlapping(self._targets, *place)] = _CERTAIN if span in inner else -_CERTAIN
        scores[~is_free] = -(_CERTAIN**2)
        sums = np.concatenate([[0], np.cumsum(scores, dtype=np.float64)])
        end = int((sums - np.minimum.accumulate(sums)).argmax())
        return range(int(sums[: end + 1].argmin()), end)

    def _place_span(self, mark: str, low: int, high: int) -> bool:
        """After the word that came from its left neighbour, or before that from its right one."""
        position = self._masked.places[mark][0]
        before = int((self._sources[:, 0] < position).sum()) - 1
        options = []
        for source, side in ((before, 1), (before + 1, 0)):
            if 0 <= source < len(self._sources):
                word = low + int(self._weights[low:high, source].argmax())
                options.append((self._weights[word, source], self._targets[word, side]))
        share, edge = max(options)
        self.places[mark] = edge, edge
        return bool(share >= _LEAST_SHARE)


def _overlapping(words: NDArray[np.int_], start: int, end: int) -> NDArray[np.bool_]:
    return (words[:, 0] < end) & (words[:, 1] > start)


def restore(sentence: Passage, translation: str, places: Mapping[str, Place]) -> str | None:
    """The translation with each mark in its place, or None if that would break their structure."""
    order = {mark: number for number, mark in enumerate(MARK.findall(sentence.text))}

    def rank(mark: str) -> tuple[int, bool, bool, int]:
        start, end = places[mark]
        return start, end > start, sentence.role_of(mark) != "close", order[mark]

    text, done = "", 0
    for mark in sorted(places, key=rank):
        start, end = places[mark]
        if start < done:
            return None
        text, done = text + translation[done:start] + mark, end
    text += translation[done:]
    if _structure(sentence, text) != _structure(sentence, sentence.text):
        return None
    for mark in order:
        text = _spaced_as_source(sentence, text, mark) if sentence.role_of(mark) == "span" else text
    return text


def _structure(sentence: Passage, text: str) -> tuple[dict[str, list[str]], list[str]]:
    """The tags around each mark, and the order of the placeholders that have no name."""
    around, ordered, stack = {}, [], list[str]()
    for character in MARK.findall(text):
        mark = sentence.marks[character]
        around[character] = stack.copy()
        if mark.role == "open":
            stack.append(character)
        elif mark.role == "close" and stack:
            stack.pop()
        elif mark.name != "address" and _POSITIONAL.search(mark.text):
            ordered.append(character)
    return around, ordered


def _spaced_as_source(sentence: Passage, text: str, mark: str) -> str:
    """A span touches a word only on the sides where it did."""

    def touches(side: str) -> bool:
        return bool(side) and (is_in_word(side) or sentence.role_of(side) == "span")

    (was_before, was_after), (before, after) = sentence.text.split(mark), text.split(mark)
    if sentence.marks[mark].name == "address":  # or a compound would be read as a part of it
        before = re.sub(r"(?<=\w)-$", " ", before)
        after = after if was_after.startswith("-") else re.sub(r"^-(?=\w)", " ", after)
    if touches(was_before[-1:]):
        before = before.removesuffix(" ")
    elif touches(before[-1:]):
        before += " "
    if touches(was_after[:1]):
        after = after.removeprefix(" ")
    elif touches(after[:1]):
        after = " " + after
    return before + mark + after
