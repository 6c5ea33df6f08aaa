"""Chooses the tokens of each step and the pages that they go to.

Prefill is chunked, and shares its steps with decoding. A sequence counts the tokens that it has and
those already in the cache, and a step spends its budget on the difference, oldest group first.
"""

from array import array
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b

from octavo.engine.backend import Limits
from octavo.engine.scheduling.pool import PagePool
from octavo.engine.step import Packer, PageCopy, Selection, Step


@dataclass(slots=True, eq=False)
class Sequence:
    tokens: list[int]
    pages: list[int] = field(default_factory=list)
    cached: int = 0
    key: bytes = b""  # names the source and every token in the full pages among the cached


@dataclass(slots=True, eq=False)
class SequenceGroup:
    """A job's sequences, which share a source, and run and are pre-empted together."""

    sequences: list[Sequence]
    width: int = 1  # the most sequences that it will have
    source: list[int] = field(default_factory=list)
    owner: bytes = b""
    source_pages: list[int] = field(default_factory=list)


class Plan:
    """A step while it is being put together, and what scheduling it did."""

    def __init__(self) -> None:
        self.copies: list[PageCopy] = []
        self.sources, self.targets, self.cross_attention = Packer(), Packer(), Packer()
        self.rows: list[int] = []
        self.choosing: dict[SequenceGroup, range] = {}  # a row per sequence and draft token
        self.admitted: dict[SequenceGroup, int] = {}  # with the tokens that were found in the cache
        self.preempted = 0

    def step(self, selection: Selection) -> Step:
        return Step(
            copies=tuple(self.copies),
            sources=self.sources.packed(),
            targets=self.targets.packed(),
            cross_attention=self.cross_attention.packed(),
            rows=tuple(self.rows),
            row_ranges=tuple(self.choosing.values()),
            selection=selection,
        )


def _extend_key(key: bytes, tokens: list[int]) -> bytes:
    return blake2b(key + array("i", tokens).tobytes(), digest_size=16).digest()


class Scheduler:
    def __init__(self, pool: PagePool, limits: Limits, prefix_cache: bool) -> None:
        self.pool = pool
        self.limits = limits
        self.prefix_cache = prefix_cache
        # Both are in order of arrival, and every running group is older than every waiting one.
        self.running: dict[SequenceGroup, None] = {}
        self.waiting: OrderedDict[SequenceGroup, None] = OrderedDict()
        self._rows = 0

    def add(self, group: SequenceGroup) -> None:
        """Its worst case, with nothing shared, must fit the pool: the oldest then always runs."""
        self.waiting[group] = None

    def remove(self, group: SequenceGroup) -> None:
        if group in self.running:
            self._stop_running(group)
        else:
            del self.waiting[group]

    def continue_from(self, group: SequenceGroup, parents: list[int]) -> list[Sequence]:
        """Replaces the group's sequences with a copy of each parent, sharing its pages."""
        unclaimed = dict(enumerate(group.sequences))
        children = []
        for index in parents:
            child = unclaimed.pop(index, None)
            if child is None:
                parent = group.sequences[index]
                child = Sequence(
                    parent.tokens.copy(), parent.pages.copy(), parent.cached, parent.key
                )
                self.pool.share(child.pages)
            children.append(child)
        for sequence in unclaimed.values():
            self.pool.release(sequence.pages)
        group.sequences = children
        return children

    def room_for_draft(self, group: SequenceGroup) -> int:
        """A draft stays within its last page, so a wrong token leaves nothing to undo."""
        (sequence,) = group.sequences
        if self.waiting or sequence.cached + 1 != len(sequence.tokens):
            return 0
        rows = min(self.limits.speculation_rows, self.limits.step_tokens) // self._rows
        return min(max(0, rows - 1), -len(sequence.tokens) % self.limits.page_size)

    def accept_draft_token(self, group: SequenceGroup) -> None:
        """Its last token was drafted right, and so is in the cache already."""
        (sequence,), size = group.sequences, self.limits.page_size
        sequence.cached += 1
        if self.prefix_cache and sequence.cached % size == 0:
            self._publish(sequence, sequence.cached // size - 1, sequence.cached // size)

    def schedule(self, drafts: Mapping[SequenceGroup, list[int]]) -> Plan:
        """Plans a step and counts it as done: if it fails, so must its groups.

        A draft runs in the same step as the last token of its group's one sequence.
        """
        plan = Plan()
        budget = self.limits.step_tokens
        for group in list(self.running):
            if not budget or group not in self.running or not self._grow(group, plan):
                break
            budget = self._advance(group, drafts.get(group), budget, plan)
        while budget and self.waiting and not plan.preempted:
            group = next(iter(self.waiting))
            if not self._admit(group, plan):
                break
            budget = self._advance(group, None, budget, plan)
        return plan

    def _grow(self, group: SequenceGroup, plan: Plan) -> bool:
        """Gives each sequence a page of its own for its next token, or pre-empts the group."""
        size, copies = self.limits.page_size, []
        for sequence in group.sequences:
            index, filled = divmod(sequence.cached, size)
            is_new = index == len(sequence.pages)
            if not is_new and self.pool.holders(sequence.pages[index]) == 1:
                continue
            while not self.pool.available:
                youngest = next(reversed(self.running))
                self._preempt(youngest, plan)
                if youngest is group:
                    return False
            page = self.pool.take()
            if is_new:
                sequence.pages.append(page)
            else:
                copies.append(PageCopy(sequence.pages[index], page, filled))
                self.pool.release([sequence.pages[index]])
                sequence.pages[index] = page
        plan.copies += copies
        return True

    def _advance(
        self, group: SequenceGroup, draft: list[int] | None, budget: int, plan: Plan
    ) -> int:
        """Adds the group's uncached tokens to the step, and returns the budget that is left."""
        size, targets, rows = self.limits.page_size, plan.targets, plan.rows
        first_token, first_row = len(targets.tokens), len(rows)
        # Beams are compared with each other, so their last tokens wait to run in one step.
        uncached = sum([len(s.tokens) - s.cached for s in group.sequences])
        chooses = uncached + len(draft or ()) <= budget
        for sequence in group.sequences:
            start, end = sequence.cached, len(sequence.tokens)
            if not chooses:
                end = min(end - 1, start + budget)
                if end == start:
                    continue
            tokens = sequence.tokens[start:end]
            if chooses:
                rows.append(last := len(targets.tokens) + len(tokens) - 1)
                if draft:
                    rows += range(last + 1, last + 1 + len(draft))
                    tokens += draft
            # Pages that a prompt has yet to reach still hold what their last user left.
            pages = sequence.pages if chooses else sequence.pages[: self.limits.pages_for(end)]
            targets.add(tokens, start + len(tokens), pages)
            budget -= len(tokens)
            sequence.cached = end
            if self.prefix_cache and start // size < end // size:
                self._publish(sequence, start // size, end // size)
        if group.source and (added := targets.tokens[first_token:]):
            plan.cross_attention.add(added, len(group.source), group.source_pages)
        if not chooses:
            return 0
        plan.choosing[group] = range(first_row, len(rows))
        return budget

    def _publish(self, sequence: Sequence, first: int, end: int) -> None:
        """A layer writes all of a step's keys before it reads any, so this step may share them."""
        size = self.limits.page_size
        for index in range(first, end):
            sequence.key = _extend_key(
                sequence.key, sequence.tokens[index * size : (index + 1) * size]
            )
            self.pool.publish(sequence.key, sequence.pages[index])

    def _admit(self, group: SequenceGroup, plan: Plan) -> bool:
        """Starts a group if there are rows for it, and pages for every token that it has."""
        limits, sources = self.limits, plan.sources
        if self._rows + group.width > limits.rows:
            return False
        source_keys = self._find_cached(group) if self.prefix_cache else []
        to_encode = [] if group.source_pages else group.source
        missing = [limits.pages_for(len(s.tokens)) - len(s.pages) for s in group.sequences]
        encoded = len(sources.tokens)
        if limits.pages_for(len(to_encode)) + sum(missing) > self.pool.available or (
            encoded and to_encode and encoded + len(to_encode) > limits.source_tokens
        ):
            self._release(group)
            return False

        if to_encode:
            group.source_pages = [self.pool.take() for _ in range(limits.pages_for(len(to_encode)))]
            sources.add(to_encode, len(to_encode), group.source_pages)
            for key, page in zip(source_keys, group.source_pages, strict=False):
                self.pool.publish(key, page)
        for sequence, count in zip(group.sequences, missing, strict=True):
            sequence.pages += [self.pool.take() for _ in range(count)]
        del self.waiting[group]
        self.running[group] = None
        self._rows += group.width
        plan.admitted[group] = len(group.source) - len(to_encode) + group.sequences[0].cached
        return True

    def _find_cached(self, group: SequenceGroup) -> list[bytes]:
        """Attaches the pages that the cache already has, and returns the source's page keys."""
        size = self.limits.page_size
        # Every source token sees the whole source, so it is found whole or not at all.
        root = _extend_key(_extend_key(group.owner, []), group.source)
        source_keys = [root + b"%d" % i for i in range(self.limits.pages_for(len(group.source)))]
        found = [page for key in source_keys if (page := self.pool.find(key)) is not None]
        if len(found) == len(source_keys):
            group.source_pages = found
        else:
            self.pool.release(found)
        for sequence in group.sequences:
            sequence.key = root
            # The last token must run, since its logits are not cached.
            for end in range(size, len(sequence.tokens), size):
                key = _extend_key(sequence.key, sequence.tokens[end - size : end])
                if (page := self.pool.find(key)) is None:
                    break
                sequence.pages.append(page)
                sequence.cached, sequence.key = end, key
        return source_keys

    def _preempt(self, group: SequenceGroup, plan: Plan) -> None:
        self._stop_running(group)
        self.waiting[group] = None
        self.waiting.move_to_end(group, last=False)
        plan.preempted += 1

    def _stop_running(self, group: SequenceGroup) -> None:
        del self.running[group]
        self._rows -= group.width
        self._release(group)

    def _release(self, group: SequenceGroup) -> None:
        for sequence in group.sequences:
            self.pool.release(sequence.pages)
            sequence.pages, sequence.cached = [], 0
        self.pool.release(group.source_pages)
        group.source_pages = []
