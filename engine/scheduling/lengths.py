"""How long answers turn out to be. Most end well before their `max_tokens`."""

from bisect import bisect_right
from collections import deque
from itertools import accumulate
from typing import NamedTuple

_REMEMBERED = 256
_LONG = 0.85  # the quantile that deadlines are planned for
_FIRST_GUESS = 64  # tokens, where there is no source to go by
_GUESSES = 16

LengthTable = tuple[list[float], list[float]]  # the recent ones in order, and their running sums


class Bounds(NamedTuple):
    """What is known of an answer's length beforehand."""

    least: int = 1
    most: int = 1
    source: int = 0  # a translation grows with it, so lengths are kept as multiples of it


class AnswerLengths:
    """Only the engine's thread records. Any may ask."""

    def __init__(self) -> None:
        self.count = 0
        self._recent: deque[float] = deque(maxlen=_REMEMBERED)
        self.table: LengthTable = [], [0.0]

    def record(self, bounds: Bounds, generated: int, was_cut: bool) -> None:
        """An answer that was cut short would have been longer, and counts as twice its length."""
        if bounds.least >= bounds.most:
            return
        if not self.count:  # the first answers to end are the short ones, so they count for less
            self._recent += [1 if bounds.source else _FIRST_GUESS] * _GUESSES
        self._recent.append(generated * (1 + was_cut) / (bounds.source or 1))
        self.count += 1
        if self.count < 32 or self.count % 16 == 0:
            ordered = sorted(self._recent)
            self.table = ordered, [0.0, *accumulate(ordered)]

    def mean(self, bounds: Bounds) -> float:
        (ordered, sums), scale = self.table, bounds.source or 1
        if not ordered:
            return self.tokens_left(bounds)
        capped = bisect_right(ordered, bounds.most / scale)
        total = scale * sums[capped] + bounds.most * (len(ordered) - capped)
        return max(total / len(ordered), bounds.least)

    def tokens_left(self, bounds: Bounds, generated: int = 0) -> float:
        """Enough for most of the recent answers that came this far."""
        (ordered, _), scale = self.table, bounds.source or 1
        first = bisect_right(ordered, generated / scale)
        if first < len(ordered):
            length = scale * ordered[first + int(_LONG * (len(ordered) - first))]
        else:
            length = max(1.5 * generated, bounds.source or _FIRST_GUESS)
        return max(1, min(max(length, bounds.least), bounds.most) - generated)
