"""Advances all of a step's searches at once.

Most tokens are plain: they end nothing, and no one needs to see them. Those are taken in a few
array operations, however many rows there are. A search is woken only for the others.
"""

from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from octavo.engine.scheduling.batch import Batch, Forks, Slots
from octavo.engine.scheduling.plan import Rows
from octavo.engine.search.base import Search
from octavo.engine.search.beams import BeamSearch, cheapest_beams
from octavo.engine.search.selection import Selector
from octavo.engine.step import Choices

FEW_ROWS = 3  # for which waking every search is faster than the arrays
_MOST_BEAMS = 2**10


class Searches:
    """Those that are in the batch."""

    def __init__(self, batch: Batch) -> None:
        self._batch, slots = batch, len(batch.lengths)
        self._by_slot: dict[int, Search] = {}
        self.selector = Selector(batch, self._by_slot)
        self._wake_lengths = np.zeros(slots, np.int32)  # from which it must see each token
        self._shapes = np.zeros(slots, np.int32)  # beams of one shape are ranked together
        self._stop_masks = np.zeros(slots, np.uint64)
        self._signatures: NDArray[np.uint64] | None = None  # see `StopMatcher`
        self.few_rows = FEW_ROWS

    def add(self, search: Search) -> None:
        """It has just joined the batch."""
        self.selector.add(search)
        shape = _shape_of(search)
        for slot in search.group.slots:
            self._by_slot[slot], self._shapes[slot] = search, shape
            self._wake_lengths[slot] = self._stop_masks[slot] = 0

    def remove(self, search: Search) -> None:
        """Before it leaves the batch for good."""
        for slot in search.group.slots:
            del self._by_slot[slot]

    def put_to_sleep(self, search: Search) -> None:
        """After it has advanced, and not ended."""
        job = search.job
        length = 0 if search.sees_every_token else len(job.prompt) + job.decoding.max_tokens - 1
        for slot in search.group.slots:
            self._wake_lengths[slot] = length
        if job.stop and length:
            self._signatures = job.stop.signatures
            self._stop_masks[search.group.slots[0]] = job.stop.mask

    def take_plain_tokens(
        self, rows: Rows, is_awaited: NDArray[np.bool_], choices: Choices, forks: list[Forks]
    ) -> list[tuple[Search, range]]:
        """Returns the searches that must advance themselves, with their rows."""
        slots, is_woken = rows.slots, is_awaited
        if len(slots) > self.few_rows and not rows.has_drafts:
            is_plain = is_awaited & (rows.lengths < self._wake_lengths[slots])
            shapes = self._shapes[slots]
            for shape in set(shapes[is_plain].tolist()) if self._batch.has_beams else (0,):
                (own,) = (is_plain & (shapes == shape)).nonzero()
                if shape:
                    columns, width = divmod(shape, _MOST_BEAMS)
                    own = own.reshape(-1, width)
                    is_plain[self._fork(slots[own], own, choices, columns, forks)] = False
                else:
                    is_plain[self._append(slots[own], own, choices)] = False
            is_woken = is_awaited & ~is_plain
        return self.searches_of(slots, is_woken)

    def searches_of(self, slots: Slots, is_wanted: NDArray[np.bool_]) -> list[tuple[Search, range]]:
        rows, found = is_wanted.nonzero()[0].tolist(), []
        for search, own in groupby(rows, lambda row: self._by_slot[slots.item(row)]):
            first, *others = own
            found.append((search, range(first, first + 1 + len(others))))
        return found

    def _append(self, slots: Slots, rows: Slots, choices: Choices) -> Slots:
        """Returns the rows that it leaves."""
        tokens = choices.tokens[rows, 0]
        may_end = self.selector.is_end(slots, tokens)
        if self._signatures is not None:
            may_end |= (self._signatures[tokens] & self._stop_masks[slots]) != 0
        self._batch.append(slots[~may_end], tokens[~may_end])
        left: Slots = rows[may_end]
        return left

    def _fork(
        self, slots: Slots, rows: Slots, choices: Choices, columns: int, forks: list[Forks]
    ) -> Slots:
        """Likewise, for [searches, beams]."""
        best = cheapest_beams(self._batch, slots, rows, choices, columns)
        is_odd = (self.selector.is_end(slots, best.tokens) | ~np.isfinite(best.costs)).any(axis=1)
        if not is_odd.all():
            forks.append(Forks._make([each[~is_odd].ravel() for each in best]))
        left: Slots = rows[is_odd]
        return left


def _shape_of(search: Search) -> int:
    if isinstance(search, BeamSearch):
        return search.columns * _MOST_BEAMS + search.decoding.num_beams
    return 0
