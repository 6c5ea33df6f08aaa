"""The engine of a model that generates. A step is schedule, run, record."""

import logging
import math
import time
from collections import Counter
from collections.abc import Collection

from octavo.engine.base import BaseEngine
from octavo.engine.jobs import ConstraintError, Job, Output, Update
from octavo.engine.scheduling.pool import PagePool
from octavo.engine.scheduling.scheduler import Limits, Plan, Request, Scheduler
from octavo.engine.search.base import Search, SingleSearch
from octavo.engine.search.beams import BeamSearch
from octavo.engine.step import Choices, Runner, Selection

logger = logging.getLogger(__name__)


class Engine(BaseEngine[Job]):
    def __init__(self, runner: Runner, pages: int, limits: Limits) -> None:
        super().__init__()
        self.scheduler = Scheduler(PagePool(pages), limits)
        self._runner = runner
        self._by_job: dict[Job, Search] = {}
        self._by_request: dict[Request, Search] = {}
        self._streams: dict[Job, SingleSearch] = {}

    @property
    def jobs(self) -> Collection[Job]:
        return self._by_job

    @property
    def running_count(self) -> int:
        return len(self.scheduler.running)

    @property
    def running(self) -> Collection[Job]:
        return [self._by_request[request].job for request in self.scheduler.running]

    @property
    def stream_count(self) -> int:
        return len(self._streams)

    def worst_case_pages(self, job: Job) -> int:
        """With nothing shared. A job that needs more than the pool has must not be added."""
        pages_for, decoding = self.scheduler.limits.pages_for, job.decoding
        longest = len(job.prompt) + decoding.max_tokens - 1  # the last token is never run
        return pages_for(len(job.source)) + decoding.num_beams * pages_for(longest)

    def add(self, job: Job) -> None:
        assert self.worst_case_pages(job) <= self.scheduler.pool.size
        super().add(job)
        search = BeamSearch(job) if job.decoding.num_beams > 1 else SingleSearch(job)
        if job.streams and isinstance(search, SingleSearch):
            self._streams[job] = search
        self._by_job[job] = self._by_request[search.request] = search
        self.scheduler.add(search.request)

    def cancel(self, job: Job) -> None:
        if search := self._by_job.pop(job, None):
            del self._by_request[search.request]
            self._streams.pop(job, None)
            self.scheduler.remove(search.request)

    def report_streams(self) -> list[Update[Job]]:
        return [self._update(s, [s.report()]) for s in self._streams.values() if s.has_news]

    def fail_running(self, error: Exception) -> list[Update[Job]]:
        self.scheduler.pool.forget()  # the step may have left any of its pages half written
        return super().fail_running(error)

    def _run_step(self, now: float) -> None:
        guessing = self._guess()
        plan = self.scheduler.schedule()
        self._count(plan, now)
        selection = Selection()
        searches = [self._by_request[request] for request in plan.choosing]
        for search in searches:
            search.describe(selection)
        self._record(searches, self._runner.run(plan.step, selection))
        for request in guessing:
            request.guesses = []

    def _guess(self) -> list[Request]:
        scheduler = self.scheduler
        if len(self._by_job) >= scheduler.limits.guess_rows:
            return []
        for request, search in self._by_request.items():
            if isinstance(search, SingleSearch) and search.generated:
                search.guess(scheduler.room_for_guesses(request))
        return list(self._by_request)

    def _record(self, searches: list[Search], choices: Choices) -> None:
        now, stats = time.monotonic(), self.stats
        overflowed = {
            row for row, logprobs in enumerate(choices.logprobs) if math.isnan(logprobs[0])
        }
        previous_times = []
        end, before = 0, sum([search.generated for search in searches])
        for search in searches:
            if search.generated:
                previous_times.append(search.last_token_time)
            else:
                search.first_token_time = now
                stats.first_token_seconds.observe(now - search.job.arrival)
            search.last_token_time = now
            row, end = end, end + len(search.request.sequences) + len(search.request.guesses)
            if overflowed and overflowed.intersection(range(row, end)):
                self._drop_overflowed(search)
            else:
                self._advance(search, choices, row)
        gained = sum([search.generated for search in searches]) - before
        stats.output_tokens += gained
        stats.token_gap_seconds.observe(0, max(0, gained - len(searches)))  # the right guesses
        for previous, times in Counter(previous_times).items():
            stats.token_gap_seconds.observe(now - previous, times)

    def _advance(self, search: Search, choices: Choices, row: int) -> None:
        try:
            outputs = search.advance(choices, row, self.scheduler)
        except Exception as error:  # the step itself went well, so its other requests go on
            if not isinstance(error, ConstraintError):
                logger.exception("A request failed")
            self._fail([search.job], error)
            return
        if outputs is not None:
            self._updates.append(self._update(search, outputs))
            self.cancel(search.job)
        elif search.generated == 1 and (stream := self._streams.get(search.job)):
            self._updates.append(self._update(stream, [stream.report()]))

    def _drop_overflowed(self, search: Search) -> None:
        """What it left in its pages would spoil their next user, even when masked."""
        request, pool = search.request, self.scheduler.pool
        pages = {*request.source_pages, *(page for s in request.sequences for page in s.pages)}
        pool.forget()
        self._fail([search.job], FloatingPointError("The model overflowed"))
        self._runner.clear([page for page in pages if not pool.holders(page)])

    def _count(self, plan: Plan, now: float) -> None:
        stats = self.stats
        stats.preemptions += plan.preempted
        stats.step_tokens.observe(len(plan.step.sources.tokens) + len(plan.step.targets.tokens))
        for request, cached_tokens in plan.admitted.items():
            search = self._by_request[request]
            if search.cached_tokens is None:  # not one that returns from pre-emption
                search.cached_tokens, search.started = cached_tokens, now
                stats.queue_seconds.observe(now - search.job.arrival)
                stats.input_tokens += len(search.job.source or search.job.prompt)
                stats.prefix_hit_tokens += cached_tokens

    @staticmethod
    def _update(search: Search, outputs: list[Output]) -> Update[Job]:
        return Update(
            search.job,
            outputs,
            search.cached_tokens or 0,
            started=search.started,
            first_token=search.first_token_time,
        )
