"""One model's engine. A step is schedule, run, record."""

import math
import time
from collections import Counter

from octavo.server.engine.beams import BeamSearch
from octavo.server.engine.jobs import DeadlinePassedError, Job, Output, Update
from octavo.server.engine.pool import PagePool
from octavo.server.engine.scheduler import Limits, Plan, Request, Scheduler
from octavo.server.engine.search import Search, SingleSearch
from octavo.server.engine.stats import Stats
from octavo.server.engine.step import Choices, Runner, Selection


class Engine:
    """Belongs to one thread. Others may only read its stats and call `worst_case_pages`."""

    def __init__(self, runner: Runner, pages: int, limits: Limits) -> None:
        self.stats = Stats()
        self.scheduler = Scheduler(PagePool(pages), limits)
        self._runner = runner
        self._by_job: dict[Job, Search] = {}
        self._by_request: dict[Request, Search] = {}
        self._streams: dict[Job, SingleSearch] = {}
        self._next_deadline = math.inf

    @property
    def is_busy(self) -> bool:
        return bool(self._by_job)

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
        search = BeamSearch(job) if job.decoding.num_beams > 1 else SingleSearch(job)
        if job.streams and isinstance(search, SingleSearch):
            self._streams[job] = search
        self._by_job[job] = self._by_request[search.request] = search
        self._next_deadline = min(self._next_deadline, job.deadline)
        self.scheduler.add(search.request)

    def cancel(self, job: Job) -> None:
        """Does nothing if the job has ended."""
        if search := self._by_job.pop(job, None):
            del self._by_request[search.request]
            self._streams.pop(job, None)
            self.scheduler.remove(search.request)

    def step(self) -> list[Update]:
        """Returns what cannot wait: the jobs that ended, and each stream's first token."""
        started = time.monotonic()
        updates = self._expire(started) if started >= self._next_deadline else []
        plan = self.scheduler.schedule()
        if not plan.step.targets.tokens:
            return updates
        self._count(plan, started)
        selection = Selection()
        searches = [self._by_request[request] for request in plan.choosing]
        for search in searches:
            search.describe(selection)
        return updates + self._record(searches, self._runner.run(plan.step, selection))

    def report_streams(self) -> list[Update]:
        """The tokens that streams have gained since they last reported."""
        return [self._update(s, [s.report()]) for s in self._streams.values() if s.has_news]

    def fail_running(self, error: Exception) -> list[Update]:
        """Ends the jobs of a step that raised. It may have left any of their pages half written."""
        jobs = [self._by_request[request].job for request in self.scheduler.running]
        self.scheduler.pool.forget()
        return self._fail(jobs, error)

    def _record(self, searches: list[Search], choices: Choices) -> list[Update]:
        now, stats = time.monotonic(), self.stats
        updates = []
        previous_times = []
        row = 0
        for search in searches:
            if search.generated:
                previous_times.append(search.last_token_time)
            else:
                stats.first_token_seconds.observe(now - search.job.arrival)
            search.last_token_time = now
            rows = len(search.request.sequences)
            first, row = row, row + rows
            if any(math.isnan(logprobs[0]) for logprobs in choices.logprobs[first:row]):
                updates += self._fail([search.job], FloatingPointError("The model overflowed"))
                continue
            outputs = search.advance(choices, first, self.scheduler)
            if outputs is not None:
                updates.append(self._update(search, outputs))
                self.cancel(search.job)
            elif search.generated == 1 and (stream := self._streams.get(search.job)):
                updates.append(self._update(stream, [stream.report()]))
        stats.output_tokens += len(searches)
        for previous, times in Counter(previous_times).items():
            stats.token_gap_seconds.observe(now - previous, times)
        return updates

    def _count(self, plan: Plan, now: float) -> None:
        stats = self.stats
        stats.steps += 1
        stats.preemptions += plan.preempted
        stats.step_tokens.observe(len(plan.step.sources.tokens) + len(plan.step.targets.tokens))
        for request, cached_tokens in plan.admitted.items():
            search = self._by_request[request]
            if search.cached_tokens is None:  # not one that returns from pre-emption
                search.cached_tokens = cached_tokens
                stats.queue_seconds.observe(now - search.job.arrival)
                stats.input_tokens += len(search.job.source or search.job.prompt)
                stats.prefix_hit_tokens += cached_tokens

    def _expire(self, now: float) -> list[Update]:
        late = [job for job in self._by_job if job.deadline <= now]
        updates = self._fail(late, DeadlinePassedError())
        self._next_deadline = min((job.deadline for job in self._by_job), default=math.inf)
        return updates

    def _fail(self, jobs: list[Job], error: Exception) -> list[Update]:
        for job in jobs:
            self.cancel(job)
        return [Update(job, [], error=error) for job in jobs]

    @staticmethod
    def _update(search: Search, outputs: list[Output]) -> Update:
        return Update(search.job, outputs, search.cached_tokens or 0)
