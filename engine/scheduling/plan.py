"""A step while it is being put together."""

from collections.abc import Sequence

from octavo.engine.backend import Limits
from octavo.engine.scheduling.groups import SequenceGroup
from octavo.engine.scheduling.page_tables import PageTables
from octavo.engine.step import Packer, PageCopy, Selection, Step


class Plan:
    def __init__(self, limits: Limits, tables: PageTables) -> None:
        self.copies: dict[SequenceGroup, list[PageCopy]] = {}
        self.sources, self.targets, self.cross_attention = Packer(), Packer(), Packer()
        self.choosing: dict[SequenceGroup, range] = {}  # a row per sequence and draft token
        self.admitted: dict[SequenceGroup, int] = {}  # with the tokens that were found in the cache
        self.preempted = 0  # for want of pages
        self._rows: list[int] = []
        self._limits, self._tables = limits, tables

    @property
    def tokens_left(self) -> int:
        return self._limits.step_tokens - len(self.targets.tokens)

    def add_chunk(self, group: SequenceGroup, most: int) -> None:
        # Beams are compared with each other, so their last tokens wait to run in one step.
        self.add_next_tokens(group, (), None if group.uncached <= most else most)

    def add_next_tokens(
        self, group: SequenceGroup, draft: Sequence[int], most: int | None = None
    ) -> None:
        """Adds its uncached tokens, and counts them as cached. With `most`, it chooses none."""
        size, targets, rows = self._limits.page_size, self.targets, self._rows
        first_token, first_row = len(targets.tokens), len(rows)
        chooses = most is None
        for sequence in group.sequences:
            start, end = sequence.cached, len(sequence.tokens)
            if most is not None:
                end = min(end - 1, start + most)
                most -= end - start
                if end == start:
                    continue
            tokens = sequence.tokens[start:end]
            if chooses:
                rows.append(last := len(targets.tokens) + len(tokens) - 1)
                if draft:
                    rows += range(last + 1, last + 1 + len(draft))
                    tokens += draft
            # Pages that a prompt has yet to reach still hold what their last user left.
            pages = sequence.pages if chooses else sequence.pages[: self._limits.pages_for(end)]
            targets.add(tokens, start + len(tokens), pages)
            sequence.cached = end
            if start // size < end // size:
                self._tables.publish(sequence, start // size, end // size)
        if group.source and (added := targets.tokens[first_token:]):
            self.cross_attention.add(added, len(group.source), group.source_pages)
        if chooses:
            self.choosing[group] = range(first_row, len(rows))

    def step(self, selection: Selection) -> Step:
        return Step(
            copies=tuple([copy for copies in self.copies.values() for copy in copies]),
            sources=self.sources.packed(),
            targets=self.targets.packed(),
            cross_attention=self.cross_attention.packed(),
            rows=tuple(self._rows),
            row_ranges=tuple(self.choosing.values()),
            selection=selection,
        )
