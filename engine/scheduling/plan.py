"""A step while it is being put together.

It may be planned and laid out while the step before it runs. Only the tokens that this one chooses
are left, to be filled in when it is packed.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from octavo.engine.backend import Limits
from octavo.engine.scheduling.batch import NO_SLOTS, Batch, Slots
from octavo.engine.scheduling.groups import SequenceGroup
from octavo.engine.scheduling.page_tables import PageTables
from octavo.engine.step import NO_COPIES, NO_INTS, Ints, Packed, Packer, Selection, Step, ints


class Rows(NamedTuple):
    """For each row of a step: its sequence, and the tokens that its choice will follow."""

    slots: Slots = NO_SLOTS
    lengths: Ints = NO_INTS
    has_drafts: bool = False  # then a sequence has a row for each token of its draft as well


class ScoredChunk(NamedTuple):
    """A part of a prompt, each of whose tokens is given to the row of the token before it."""

    group: SequenceGroup
    start: int  # in the prompt
    tokens: list[int]
    first_row: int  # as a place among the chunks' tokens


class Plan:
    def __init__(self, limits: Limits, tables: PageTables, batch: Batch) -> None:
        self.sources = Packer()
        self.admitted: dict[SequenceGroup, int] = {}  # with the tokens that were found in the cache
        self.joined: dict[SequenceGroup, list[int]] = {}  # with their last tokens' places in chunks
        self.scored: list[ScoredChunk] = []
        self.scored_rows = 0
        # With those: for each of the step's rows, its given token. `rows` are the ones with -1.
        self.given = NO_INTS
        self.preempted = 0  # for want of pages
        self._decoding = self._awaiting = NO_SLOTS
        self._step = Step()
        self.rows = Rows()
        self._drafts: Mapping[SequenceGroup, list[int]] = {}
        self._chunks, self._cross_attention = Packer(), Packer()
        self._limits, self._tables, self._batch = limits, tables, batch
        self.tokens_left = limits.step_tokens

    @property
    def is_empty(self) -> bool:
        return self.tokens_left == self._limits.step_tokens

    def decode(self, slots: Slots, drafts: Mapping[SequenceGroup, list[int]]) -> None:
        """A draft runs in the same step as the last token of its group's one sequence."""
        self._decoding, self._drafts = slots, drafts
        self.tokens_left -= len(slots) + sum(map(len, drafts.values()))

    def add_chunk(self, group: SequenceGroup, most: int) -> None:
        """Adds at most so many of its uncached tokens, and counts them as cached.

        They run even if the group ends first, since others in the step may share their pages.
        """
        size, chunks = self._limits.page_size, self._chunks
        first_token, last_tokens = len(chunks.tokens), []
        if group.first_unscored:
            self._score(group, group.first_unscored, most)
        # Beams are compared with each other, so their last tokens wait to run in one step.
        chooses = group.uncached <= most
        for sequence in group.sequences:
            start, end = sequence.cached, len(sequence.tokens)
            if not chooses:
                end = min(end - 1, start + most)
                most -= end - start
                if end == start:
                    continue
            # Pages that a prompt has yet to reach still hold what their last user left.
            pages = sequence.pages[: self._limits.pages_for(end)]
            chunks.add(sequence.tokens[start:end], end, pages)
            last_tokens.append(len(chunks.tokens) - 1)
            sequence.cached = end
            self._tables.publish(sequence, start // size, end // size)
        added = chunks.tokens[first_token:]
        self.tokens_left -= len(added)
        if group.source and added:
            self._cross_attention.add(added, len(group.source), group.source_pages)
        if chooses:
            self.joined[group] = last_tokens
            self._batch.join(group)

    def _score(self, group: SequenceGroup, first_unscored: int, most: int) -> None:
        (sequence,) = group.sequences
        start = max(sequence.cached + 1, first_unscored)
        if tokens := sequence.tokens[start : sequence.cached + 1 + most]:
            first_row = len(self._chunks.tokens) + start - 1 - sequence.cached
            self.scored.append(ScoredChunk(group, start, tokens, first_row))
            self.scored_rows += len(tokens)

    def lay_out(self) -> None:
        """A group that ends between this and `pack` keeps its rows, and their choice is dropped."""
        batch = self._batch
        slots = self._awaiting = self._decoding = batch.unfinished(self._decoding)
        targets = cross_attention = Packed()
        if len(slots):
            targets = batch.next_tokens(slots, self._drafts)
            if batch.source_lengths[slots[0]]:
                cross_attention = batch.sources_seen(slots, targets)
        rows, lengths = np.arange(len(targets.tokens), dtype=np.int32), targets.lengths
        if self._drafts:
            ends = targets.counts.cumsum(dtype=np.int32)
            slots = slots.repeat(targets.counts)
            lengths = rows + (lengths + 1 - ends).repeat(targets.counts)
        if joined := self.joined.items():
            new = np.array([slot for group, last in joined for slot in group.slots[: len(last)]])
            places = ints(len(rows) + place for _, last in joined for place in last)
            rows, slots = np.concatenate([rows, places]), np.concatenate([slots, new])
            lengths = np.concatenate([lengths, batch.lengths[new]])
            self._awaiting = np.concatenate([self._decoding, batch.slots_of(self.joined)])
        if self.scored:
            rows = self._with_scored(rows, len(targets.tokens))
        if self._chunks.tokens:
            targets = targets.followed_by(self._chunks.packed())
            cross_attention = cross_attention.followed_by(self._cross_attention.packed())
            if len(cross_attention.counts):  # one array, so that both are filled in
                cross_attention = cross_attention._replace(tokens=targets.tokens)
        sources = self.sources.packed()
        self._step = Step(NO_COPIES, sources, NO_INTS, targets, cross_attention, rows)
        self.rows = Rows(slots, lengths, bool(self._drafts))

    def _with_scored(self, rows: Ints, decoded: int) -> Ints:
        """A backend takes rows in the order of their tokens."""
        places = (decoded + c.first_row + n for c in self.scored for n in range(len(c.tokens)))
        tokens = ints(token for chunk in self.scored for token in chunk.tokens)
        every = np.concatenate([rows, ints(places)])
        order = every.argsort()
        self.given = np.concatenate([np.full_like(rows, -1), tokens])[order]
        return every[order]

    @property
    def has_work(self) -> bool:
        """Its groups may all have ended since it was laid out."""
        return bool(self._chunks.tokens or len(self._batch.still_taken(self._awaiting)))

    def fill_in(self) -> None:
        """What has been chosen since it was laid out."""
        batch, slots, targets = self._batch, self._decoding, self._step.targets
        if count := len(slots):
            lengths = targets.lengths[:count]
            targets.tokens[:count] = batch.tokens[slots, lengths - 1]
            if batch.has_beams:
                targets.tables[:count] = batch.page_tables(slots, lengths, targets.tables.shape[1])

    def pack(self, selection: Selection) -> Step:
        batch, (_, *parts, _) = self._batch, self._step
        copies = batch.take_copies(self._decoding) if batch.has_beams else NO_COPIES
        return Step._make([copies, *parts, selection])

    def await_tokens(self) -> None:
        """Once it is submitted, and the step before it is recorded."""
        self._batch.await_tokens(self._batch.still_taken(self._awaiting))
