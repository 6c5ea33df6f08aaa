"""Finds the words that tokens belong to, so that a span never starts or ends inside one."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from octavo.model.token_windows import Tokens

_JOINERS = frozenset("\u00ad\u200c\u200d\u2060")  # a soft hyphen, and those of no width


class Placed(NamedTuple):
    word_ids: Sequence[int | None]
    offsets: Sequence[tuple[int, int]]


@dataclass(slots=True)
class Word:
    first_token: int
    start: int
    end: int


def words_of(text: str, encoding: Tokens | Placed, shift: int = 0) -> list[Word]:
    """`shift` counts the characters that came before `text` in what was encoded."""
    words: list[Word] = []
    previous_id = None
    for token, (word_id, (start, end)) in enumerate(
        zip(encoding.word_ids, encoding.offsets, strict=True)
    ):
        start, end = max(start - shift, 0), end - shift
        while start < end and text[start].isspace():
            start += 1
        if start >= end:
            continue
        # A tokenizer that strips accents leaves a decomposed one out of its offsets.
        while end < len(text) and unicodedata.combining(text[end]):
            end += 1
        if words and _continues(text, words[-1].end, start, word_id == previous_id):
            words[-1].end = max(end, words[-1].end)
        else:
            words.append(Word(token, start, end))
        previous_id = word_id
    return words


def _continues(text: str, last_end: int, start: int, is_same_word: bool) -> bool:
    """A tokenizer may drop the invisible characters in a word, or end the word at them."""
    if start < last_end:
        return True
    gap, sides = text[last_end:start], (text[last_end - 1], text[start])
    if any(each.isspace() or unicodedata.category(each) not in ("Cf", "Cc") for each in gap):
        return False
    # SentencePiece's words end only at spaces, so punctuation and Chinese are split here.
    are_letters = all(is_in_word(each) or each in _JOINERS for each in sides)
    return are_letters and (is_same_word or not _JOINERS.isdisjoint((*sides, *gap)))


def is_in_word(character: str) -> bool:
    return (
        unicodedata.category(character)[0] in "LMN"
        and unicodedata.east_asian_width(character) != "W"
    )
