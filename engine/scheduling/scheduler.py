"""Chooses the tokens of each step and the pages that they go to.

There is no prefill phase. A sequence counts the tokens that it has and those already in the
cache, and a step spends its budget on the difference, oldest request first.
"""

from array import array
from collections import OrderedDict
from dataclasses import dataclass, field
from hashlib import blake2b

from octavo.engine.scheduling.pool import PagePool
from octavo.engine.step import PageCopy, Step


@dataclass(frozen=True, slots=True)
class Limits:
    page_size: int
    step_tokens: int = 512
    source_tokens: int = 1024  # a longer source is encoded in a run of its own
    rows: int = 256  # sequences running at once; at most step_tokens
    prefix_cache: bool = True
    guess_rows: int = 0  # a step with fewer rows than this fills them with guesses

    def pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_size)


@dataclass(slots=True, eq=False)
class Sequence:
    tokens: list[int]
    pages: list[int] = field(default_factory=list)
    cached: int = 0
    key: bytes = b""  # names the source and every token in the full pages among the cached


@dataclass(slots=True, eq=False)
class Request:
    """Sequences that share a source, and that run and are pre-empted together."""

    sequences: list[Sequence]
    width: int = 1  # the most sequences that it will have
    source: list[int] = field(default_factory=list)
    owner: bytes = b""
    source_pages: list[int] = field(default_factory=list)
    guesses: list[int] = field(default_factory=list)  # to run after its one sequence, in one step


@dataclass(slots=True)
class Plan:
    step: Step = field(default_factory=Step)
    choosing: list[Request] = field(default_factory=list)  # a row per sequence and per guess
    admitted: dict[Request, int] = field(default_factory=dict)  # with tokens found in the cache
    preempted: int = 0


def _extend_key(key: bytes, tokens: list[int]) -> bytes:
    return blake2b(key + array("i", tokens).tobytes(), digest_size=16).digest()


class Scheduler:
    def __init__(self, pool: PagePool, limits: Limits) -> None:
        self.pool = pool
        self.limits = limits
        # Both are in order of arrival, and every running request is older than every waiting one.
        self.running: dict[Request, None] = {}
        self.waiting: OrderedDict[Request, None] = OrderedDict()
        self._rows = 0

    def add(self, request: Request) -> None:
        """Its worst case, with nothing shared, must fit the pool: the oldest then always runs."""
        self.waiting[request] = None

    def remove(self, request: Request) -> None:
        if request in self.running:
            self._stop_running(request)
        else:
            del self.waiting[request]

    def continue_from(self, request: Request, parents: list[int]) -> list[Sequence]:
        """Replaces the request's sequences with a copy of each parent, sharing its pages."""
        unclaimed = dict(enumerate(request.sequences))
        children = []
        for index in parents:
            child = unclaimed.pop(index, None)
            if child is None:
                parent = request.sequences[index]
                child = Sequence(
                    parent.tokens.copy(), parent.pages.copy(), parent.cached, parent.key
                )
                self.pool.share(child.pages)
            children.append(child)
        for sequence in unclaimed.values():
            self.pool.release(sequence.pages)
        request.sequences = children
        return children

    def room_for_guesses(self, request: Request) -> int:
        """They stay within its last page, so a wrong one leaves nothing to undo."""
        (sequence,) = request.sequences
        if self.waiting or sequence.cached + 1 != len(sequence.tokens):
            return 0
        rows = min(self.limits.guess_rows, self.limits.step_tokens) // self._rows
        return min(max(0, rows - 1), -len(sequence.tokens) % self.limits.page_size)

    def confirm_guess(self, request: Request) -> None:
        """Its last token was guessed right, and so is in the cache already."""
        (sequence,), size = request.sequences, self.limits.page_size
        sequence.cached += 1
        if self.limits.prefix_cache and sequence.cached % size == 0:
            self._publish(sequence, sequence.cached // size - 1, sequence.cached // size)

    def schedule(self) -> Plan:
        """Plans a step and counts it as done: if it fails, so must its requests."""
        plan = Plan()
        budget = self.limits.step_tokens
        for request in list(self.running):
            if not budget or request not in self.running or not self._grow(request, plan):
                break
            budget = self._advance(request, budget, plan)
        while budget and self.waiting and not plan.preempted:
            request = next(iter(self.waiting))
            if not self._admit(request, plan):
                break
            budget = self._advance(request, budget, plan)
        return plan

    def _grow(self, request: Request, plan: Plan) -> bool:
        """Gives each sequence a page of its own for its next token, or pre-empts the request."""
        size, copies = self.limits.page_size, []
        for sequence in request.sequences:
            index, filled = divmod(sequence.cached, size)
            is_new = index == len(sequence.pages)
            if not is_new and self.pool.holders(sequence.pages[index]) == 1:
                continue
            while not self.pool.available:
                youngest = next(reversed(self.running))
                self._preempt(youngest, plan)
                if youngest is request:
                    return False
            page = self.pool.take()
            if is_new:
                sequence.pages.append(page)
            else:
                copies.append(PageCopy(sequence.pages[index], page, filled))
                self.pool.release([sequence.pages[index]])
                sequence.pages[index] = page
        plan.step.copies += copies
        return True

    def _advance(self, request: Request, budget: int, plan: Plan) -> int:
        """Adds the request's uncached tokens to the step, and returns the budget that is left."""
        step, size = plan.step, self.limits.page_size
        targets = step.targets
        first = len(targets.tokens)
        # Beams are compared with each other, so their last tokens wait to run in one step.
        uncached = sum([len(s.tokens) - s.cached for s in request.sequences])
        chooses = uncached + len(request.guesses) <= budget
        for sequence in request.sequences:
            start, end = sequence.cached, len(sequence.tokens)
            if not chooses:
                end = min(end - 1, start + budget)
                if end == start:
                    continue
            targets.tokens += sequence.tokens[start:end]
            targets.add(end - start, end, sequence.pages)
            if chooses:
                step.rows.append(len(targets.tokens) - 1)
            budget -= end - start
            sequence.cached = end
            if self.limits.prefix_cache and start // size < end // size:
                self._publish(sequence, start // size, end // size)
        if chooses and request.guesses:
            count = len(request.guesses)
            step.rows += range(len(targets.tokens), len(targets.tokens) + count)
            targets.tokens += request.guesses
            targets.counts[-1] += count
            targets.lengths[-1] += count
            budget -= count
        if request.source and len(targets.tokens) > first:
            step.crossings.add(
                len(targets.tokens) - first, len(request.source), request.source_pages
            )
        if not chooses:
            return 0
        plan.choosing.append(request)
        return budget

    def _publish(self, sequence: Sequence, first: int, end: int) -> None:
        """A layer writes all of a step's keys before it reads any, so this step may share them."""
        size = self.limits.page_size
        for index in range(first, end):
            sequence.key = _extend_key(
                sequence.key, sequence.tokens[index * size : (index + 1) * size]
            )
            self.pool.publish(sequence.key, sequence.pages[index])

    def _admit(self, request: Request, plan: Plan) -> bool:
        """Starts a request if there are rows for it, and pages for every token that it has."""
        limits, sources = self.limits, plan.step.sources
        if self._rows + request.width > limits.rows:
            return False
        source_keys = self._find_cached(request) if limits.prefix_cache else []
        to_encode = [] if request.source_pages else request.source
        missing = [limits.pages_for(len(s.tokens)) - len(s.pages) for s in request.sequences]
        encoded = len(sources.tokens)
        if limits.pages_for(len(to_encode)) + sum(missing) > self.pool.available or (
            encoded and to_encode and encoded + len(to_encode) > limits.source_tokens
        ):
            self._release(request)
            return False

        if to_encode:
            request.source_pages = [
                self.pool.take() for _ in range(limits.pages_for(len(to_encode)))
            ]
            sources.tokens += to_encode
            sources.add(len(to_encode), len(to_encode), request.source_pages)
            for key, page in zip(source_keys, request.source_pages, strict=False):
                self.pool.publish(key, page)
        for sequence, count in zip(request.sequences, missing, strict=True):
            sequence.pages += [self.pool.take() for _ in range(count)]
        del self.waiting[request]
        self.running[request] = None
        self._rows += request.width
        plan.admitted[request] = len(request.source) - len(to_encode) + request.sequences[0].cached
        return True

    def _find_cached(self, request: Request) -> list[bytes]:
        """Attaches the pages that the cache already has, and returns the source's page keys."""
        size = self.limits.page_size
        # Every source token sees the whole source, so it is found whole or not at all.
        root = _extend_key(_extend_key(request.owner, []), request.source)
        source_keys = [root + b"%d" % i for i in range(self.limits.pages_for(len(request.source)))]
        found = [page for key in source_keys if (page := self.pool.find(key)) is not None]
        if len(found) == len(source_keys):
            request.source_pages = found
        else:
            self.pool.release(found)
        for sequence in request.sequences:
            sequence.key = root
            # The last token must run, since its logits are not cached.
            for end in range(size, len(sequence.tokens), size):
                key = _extend_key(sequence.key, sequence.tokens[end - size : end])
                if (page := self.pool.find(key)) is None:
                    break
                sequence.pages.append(page)
                sequence.cached, sequence.key = end, key
        return source_keys

    def _preempt(self, request: Request, plan: Plan) -> None:
        self._stop_running(request)
        self.waiting[request] = None
        self.waiting.move_to_end(request, last=False)
        plan.preempted += 1

    def _stop_running(self, request: Request) -> None:
        del self.running[request]
        self._rows -= request.width
        self._release(request)

    def _release(self, request: Request) -> None:
        for sequence in request.sequences:
            self.pool.release(sequence.pages)
            sequence.pages, sequence.cached = [], 0
        self.pool.release(request.source_pages)
        request.source_pages = []
