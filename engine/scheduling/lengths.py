"""How long answers turn out to be. Most end well before their `max_tokens`."""

from bisect import bisect_right
from collections import deque
from itertools import accumulate
from typing import NamedTuple

_REMEMBERED = 256
_FIRST_GUESS = 64  # tokens, where there is no source to go by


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
        self._table: tuple[list[float], list[float]] = [], [0.0]  # in order, and their running sums

    def record(self, bounds: Bounds, generated: int, was_cut: bool) -> None:
        """An answer that was cut short would have been longer, and counts as twice its length."""
        if bounds.least >= bounds.most:
            return
        self._recent.append(generated * (1 + was_cut) / (bounds.source or 1))
        self.count += 1
        if self.count < 32 or self.count % 16 == 0:
            ordered = sorted(self._recent)
            self._table = ordered, [0.0, *accumulate(ordered)]

    def tokens_left(self, bounds: Bounds, generated: int = 0) -> float:
        """The mean, over the recent answers that came this far."""
        (ordered, sums), scale = self._table, bounds.source or 1
        first, capped = (bisect_right(ordered, n / scale) for n in (generated, bounds.most))
        if first < len(ordered):
            total = scale * (sums[capped] - sums[first]) + bounds.most * (len(ordered) - capped)
            length = total / (len(ordered) - first)
        else:
            length = max(1.5 * generated, bounds.source or _FIRST_GUESS)
        return max(1, min(max(length, bounds.least), bounds.most) - generated)
