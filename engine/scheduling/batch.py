"""The sequences that are decoding, in arrays that persist from one step to the next."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backend import Limits
from octavo.engine.scheduling.groups import Sequence, SequenceGroup
from octavo.engine.scheduling.page_tables import PageTables
from octavo.engine.step import Ints, Packed, ints

Slots = NDArray[np.intp]
NO_SLOTS: Slots = np.empty(0, np.intp)
_NO_PAGE = -1


class Forks(NamedTuple):
    """The next beams of whole groups. Each continues one of its own group with a token."""

    slots: Slots
    parents: Slots
    tokens: Ints
    costs: NDArray[np.float64]


def largest(values: Ints) -> int:
    """Or 0. For a few values it is five times as fast as `max`."""
    return values.item(values.argmax()) if len(values) else 0


def widened(matrix: NDArray[Any], columns: int, fill: int = 0) -> NDArray[Any]:
    if columns <= matrix.shape[1]:
        return matrix
    wider = np.zeros((len(matrix), max(columns, 2 * matrix.shape[1])), matrix.dtype)
    wider[:, : matrix.shape[1]] = matrix
    if fill:  # zeros take no memory until they are written
        wider[:, matrix.shape[1] :] = fill
    return wider


class Batch:
    """Each array has an entry for each slot. Work for one group is done only now and then.

    A sequence that has all of its tokens cached is in the submitted step, and awaits its next.
    Beams share their full pages, and each has the page that it is filling to itself.
    """

    def __init__(self, tables: PageTables, limits: Limits) -> None:
        self._tables, self._page_size, rows = tables, limits.page_size, limits.rows
        self._groups: dict[int, SequenceGroup] = {}  # by slot, oldest first
        self._free = [*reversed(range(rows))]
        self._slots: Slots | None = None
        self.tokens: Ints = np.zeros((rows, 1), np.int32)
        self.lengths = np.zeros(rows, np.int32)  # of those; 0 in a free slot
        self.cached = np.full(rows, -1, np.int32)
        self.costs, self.token_times = np.zeros(rows), np.zeros(rows)
        self.widths = np.zeros(rows, np.int32)  # of its group in a group's first slot, or else 0
        self.source_lengths = np.zeros(rows, np.int32)  # likewise
        self._pages: Ints = np.zeros((rows, 1), np.int32)
        self._source_pages: Ints = np.zeros((rows, 1), np.int32)
        self._room = np.zeros(rows, np.int32)  # the tokens that its pages hold
        self._copy_from = np.full(rows, _NO_PAGE, np.int32)  # into the page that it is filling
        self._last_cached = np.zeros(rows, np.int32)  # with which it awaits its last token
        self._beam_groups, self._ones = 0, np.ones(rows, np.int32)

    @property
    def slots(self) -> Slots:
        """All that are taken. Here and in every argument, a group's slots stand together."""
        if self._slots is None:
            self._slots = np.fromiter(self._groups, np.intp, len(self._groups))
        return self._slots

    @staticmethod
    def slots_of(groups: Iterable[SequenceGroup]) -> Slots:
        return np.fromiter(chain.from_iterable([group.slots for group in groups]), np.intp)

    @property
    def has_beams(self) -> bool:
        return self._beam_groups > 0

    def awaits(self, slots: Slots) -> NDArray[np.bool_]:
        """For the rows of a step. A job may have been cancelled or pre-empted while it ran."""
        awaits: NDArray[np.bool_] = self.cached[slots] == self.lengths[slots]
        return awaits

    def unfinished(self, slots: Slots) -> Slots:
        """Less those whose last token is being chosen."""
        left: Slots = slots[self.cached[slots] < self._last_cached[slots]]
        return left

    def still_taken(self, slots: Slots) -> Slots:
        taken: Slots = slots[self.lengths[slots] > 0]
        return taken

    def generated(self, group: SequenceGroup) -> int:
        known = self.lengths.item(group.slots[0]) if group.slots else len(group.sequences[0].tokens)
        return known - group.size.prompt

    def tokens_of(self, group: SequenceGroup, start: int, beam: int = 0) -> list[int]:
        if not group.slots:
            return group.sequences[beam].tokens[start:]
        slot = group.slots[beam]
        tokens: list[int] = self.tokens[slot, start : self.lengths.item(slot)].tolist()
        return tokens

    def join(self, group: SequenceGroup) -> None:
        """The end of its prompt is in the step that is being planned."""
        sequences, length = group.sequences, len(group.sequences[0].tokens)
        pages, spare = len(sequences[0].pages), group.pages.copy()
        self.tokens = widened(self.tokens, length + 1)
        self._pages = widened(self._pages, pages + 1)
        self._source_pages = widened(self._source_pages, len(group.source_pages))
        group.slots = [self._free.pop() for _ in range(group.size.width)]
        for beam, slot in enumerate(group.slots):
            sequence = sequences[min(beam, len(sequences) - 1)]
            self._groups[slot] = group
            self.tokens[slot, :length], self._pages[slot, :pages] = sequence.tokens, sequence.pages
            if beam and spare:
                self._pages[slot, pages - 1] = spare.pop()
            self.lengths[slot], self.cached[slot] = length, length - 1
            self.costs[slot] = sequence.cost
            self.widths[slot] = self.source_lengths[slot] = 0
            self._room[slot], self._copy_from[slot] = pages * self._page_size, _NO_PAGE
            self._last_cached[slot] = group.size.prompt + group.size.answer.most - 1
        for sequence in sequences:
            group.pages += sequence.pages
            sequence.pages = []
        first = group.slots[0]
        self.widths[first], self.token_times[first] = group.size.width, group.last_token_time
        self.source_lengths[first] = len(group.source)
        self._source_pages[first, : len(group.source_pages)] = group.source_pages
        self._beam_groups += group.size.width > 1
        self._slots = None

    def leave(self, group: SequenceGroup, will_return: bool) -> None:
        """If it awaits a token, it will choose that one again. It still holds its pages."""
        # No prompt continues a translation, so only the job itself could find those pages.
        if will_return or (self._tables.has_prefix_cache and not group.source):
            beams = group.slots if self.generated(group) else group.slots[:1]
            sequences = [
                Sequence(self.tokens_of(group, 0, beam), self.costs.item(slot))
                for beam, slot in enumerate(beams)
            ]
            full = self.cached.item(beams[0]) // self._page_size
            self._tables.publish_answers(group, sequences, self._pages[beams, :full].tolist())
            group.sequences = sequences
            group.last_token_time = self.token_times.item(beams[0])
        for slot in group.slots:
            del self._groups[slot]
            self.lengths[slot], self.cached[slot], self._copy_from[slot] = 0, -1, _NO_PAGE
        self._free += group.slots
        self._beam_groups -= group.size.width > 1
        group.slots, self._slots = [], None

    def short_of_pages(self, slots: Slots) -> Iterable[SequenceGroup]:
        full = slots[self.cached[slots] >= self._room[slots]]
        full = self.unfinished(full) if len(full) else full
        return dict.fromkeys([self._groups[slot] for slot in full.tolist()])

    def grow(self, group: SequenceGroup, is_alone: bool) -> bool:
        """Gives each of its sequences another page. False if the pages ran out."""
        pool, slots = self._tables.pool, group.slots
        index = self.cached.item(slots[0]) // self._page_size
        if len(slots) > 1:  # beams that have died leave pages behind
            used = set(self._pages[slots, :index].ravel().tolist())
            pool.release([page for page in group.pages if page not in used])
            group.pages = [page for page in group.pages if page in used]
        if not pool.has_room(len(slots), is_alone):
            return False
        self._pages, room = widened(self._pages, index + 2), (index + 1) * self._page_size
        for slot in slots:
            group.pages.append(page := pool.take())
            self._pages[slot, index], self._room[slot] = page, room
        return True

    def take_copies(self, slots: Slots) -> Ints:
        """Of the pages that beams have forked since they last ran."""
        forked = slots[self._copy_from[slots] != _NO_PAGE]
        index, filled = np.divmod(self.cached[forked], self._page_size)
        copies = np.array([self._copy_from[forked], self._pages[forked, index], filled]).T.copy()
        self._copy_from[forked] = _NO_PAGE
        return copies

    def next_tokens(self, slots: Slots, drafts: Mapping[SequenceGroup, list[int]]) -> Packed:
        """Each sequence's last token, and any draft after it. One that is awaited is not right."""
        cached = self.cached[slots]
        if drafts:
            fed = [self._with_draft(slot, drafts) for slot in slots.tolist()]
            tokens, counts = ints(chain.from_iterable(fed)), ints(map(len, fed))
        else:
            tokens, counts = self.tokens[slots, cached], self._ones[: len(slots)]
        lengths = cached + counts
        return Packed(tokens, counts, lengths, self.page_tables(slots, lengths))

    def page_tables(self, slots: Slots, lengths: Ints, widest: int = 0) -> Ints:
        self._pages = widened(self._pages, widest)
        return self._tables_of(self._pages, slots, lengths, widest)

    def sources_seen(self, slots: Slots, targets: Packed) -> Packed:
        """The cross-attention of `next_tokens`."""
        counts = targets.counts
        if self._beam_groups:
            (firsts,) = self.widths[slots].nonzero()
            slots, counts = slots[firsts], np.add.reduceat(counts, firsts, dtype=np.int32)
        lengths = self.source_lengths[slots]
        tables = self._tables_of(self._source_pages, slots, lengths)
        return Packed(targets.tokens, counts, lengths, tables)

    def await_tokens(self, slots: Slots) -> None:
        """Their last tokens are in the step that is being submitted."""
        self.cached[slots] = lengths = self.lengths[slots]
        self.tokens = widened(
            self.tokens, largest(lengths) + self._page_size + 1
        )  # a draft fits too

    def append(self, slots: Slots | int, tokens: Ints | int) -> None:
        lengths = self.lengths[slots]
        self.tokens[slots, lengths] = tokens
        self.cached[slots], self.lengths[slots] = lengths, lengths + 1

    def fork(self, forks: Forks) -> None:
        slots, parents = forks.slots, forks.parents
        lengths = self.lengths[slots]
        index, filled = np.divmod(lengths, self._page_size)
        # One child takes over the page that its parent is filling. The others get the pages of
        # the beams that died, as many in each group, and copy it there.
        children, heirs = np.arange(len(slots)), np.full(len(self.lengths), -1)
        heirs[parents] = children
        is_extra = heirs[parents] != children
        own, inherited = self._pages[slots, index], self._pages[parents, index]
        self._copy_from[slots] = np.where(is_extra & (filled > 0), inherited, _NO_PAGE)
        inherited[is_extra] = own[heirs[slots] < 0]
        longest, moves = largest(lengths), slots != parents
        moved, sources = slots[moves], parents[moves]
        self.tokens[moved, :longest] = self.tokens[sources, :longest]
        width = longest // self._page_size
        self._pages[moved, :width] = self._pages[sources, :width]
        self._pages[slots, index], self.costs[slots] = inherited, forks.costs
        self.append(slots, forks.tokens)

    def _with_draft(self, slot: int, drafts: Mapping[SequenceGroup, list[int]]) -> list[int]:
        draft, length = drafts.get(self._groups[slot], []), self.lengths.item(slot)
        self.tokens = widened(self.tokens, length + len(draft))
        self.tokens[slot, length : length + len(draft)] = draft  # for their rows' bans
        return [self.tokens.item(slot, length - 1), *draft]

    def _tables_of(self, pages: Ints, slots: Slots, lengths: Ints, widest: int = 0) -> Ints:
        needed = -(-largest(lengths) // self._page_size)
        tables = pages[slots, : (widest := max(widest, needed))]
        if widest > 1 and (len(slots) > 1 or widest > needed):
            starts = np.arange(0, widest * self._page_size, self._page_size, dtype=np.int32)
            return np.where(starts < lengths[:, None], tables, tables[:, :1])
        return tables
