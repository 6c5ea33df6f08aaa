"""The engine of a model that generates. A step is planned, submitted, collected and recorded."""

import logging
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import islice

from octavo.engine.backend import Backend
from octavo.engine.base import BaseEngine
from octavo.engine.jobs import ConstraintError, Job, Output, Update
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.scheduling.groups import SequenceGroup
from octavo.engine.scheduling.lengths import Bounds
from octavo.engine.scheduling.page_tables import PageTables
from octavo.engine.scheduling.plan import Plan
from octavo.engine.scheduling.pool import PagePool
from octavo.engine.scheduling.scheduler import Scheduler
from octavo.engine.search.base import Search, SelectionBuilder
from octavo.engine.search.beams import BeamSearch
from octavo.engine.search.single import SingleSearch
from octavo.engine.stats import PageCounts
from octavo.engine.step import Choices, Step, StepResult

logger = logging.getLogger(__name__)


class Engine(BaseEngine[Job]):
    """Its backend's cache is already reserved."""

    def __init__(
        self,
        backend: Backend,
        *,
        prefix_cache: bool = True,
        speculative_decoding: bool = True,
        page_budget: int | None = None,
    ) -> None:
        super().__init__(backend)
        self.pool = PagePool(backend.pages, page_budget)
        self.forecast = replace(self.forecast, pages=self.pool.budget)
        self.scheduler = Scheduler(
            PageTables(self.pool, backend.limits, prefix_cache), self.forecast
        )
        self.shares = self.scheduler.shares
        self._speculates = speculative_decoding
        self._by_job: dict[Job, Search] = {}
        self._by_group: dict[SequenceGroup, Search] = {}
        self._streams: dict[Job, SingleSearch] = {}
        self._choosing: list[Search] = []  # for each row range of the submitted step

    @property
    def jobs(self) -> Collection[Job]:
        return self._by_job

    @property
    def running_count(self) -> int:
        return len(self.scheduler.running)

    @property
    def running(self) -> Collection[Job]:
        return [self._by_group[group].job for group in self.scheduler.running]

    @property
    def stream_count(self) -> int:
        return len(self._streams)

    @property
    def page_counts(self) -> PageCounts:
        pool = self.pool
        return PageCounts(pool.budget, pool.held, pool.idle)

    def size_of(self, job: Job) -> JobSize:
        decoding, source = job.decoding, len(job.source)
        may_end = decoding.end_tokens or job.stop or job.constraint
        least = max(1, decoding.min_tokens) if may_end else decoding.max_tokens
        answer = Bounds(min(least, decoding.max_tokens), decoding.max_tokens, source)
        cached = self.scheduler.tables.count_cached(job.caller.owner, job.source, job.prompt)
        return JobSize(source, len(job.prompt), decoding.num_beams, answer, *cached)

    def add(self, job: Job) -> None:
        assert job.worst_case_pages(self.backend.limits) <= self.pool.size
        super().add(job)
        search: Search
        if job.decoding.num_beams > 1:
            search = BeamSearch(job, self.size_of(job))
        else:
            search = SingleSearch(job, self.size_of(job))
            if job.streams:
                self._streams[job] = search
        self._by_job[job] = self._by_group[search.group] = search
        self.scheduler.add(search.group)

    def cancel(self, job: Job) -> None:
        if search := self._by_job.get(job):
            # Long answers are the ones that get cut off, and would otherwise never be counted.
            lengths, bounds = self.forecast.lengths, search.group.size.answer
            if search.generated > lengths.mean(bounds):
                lengths.record(bounds, search.generated, was_cut=True)
            self._remove(search)

    def report_streams(self, count: int) -> list[Update[Job]]:
        due = list(islice(self._streams.values(), count))
        for search in due:
            self._streams[search.job] = self._streams.pop(search.job)
        return [self._update(search, [search.report()]) for search in due if search.has_news]

    def fail_running(self, error: Exception) -> list[Update[Job]]:
        self.pool.forget()  # the step may have left any of its pages half written
        return super().fail_running(error)

    def _plan(self, now: float) -> Step:
        drafts = self._draft()
        plan = self.scheduler.schedule(drafts, now)
        self._count(plan, now)
        selection = SelectionBuilder()
        self._choosing = [self._by_group[group] for group in plan.choosing]
        for search in self._choosing:
            is_back = search.group in plan.admitted  # it was pre-empted after it made its draft
            search.describe(selection, [] if is_back else drafts.get(search.group, []))
        return plan.step(selection.build())

    def _draft(self) -> dict[SequenceGroup, list[int]]:
        if not self._speculates or len(self._by_job) >= self.backend.limits.speculation_rows:
            return {}
        return {group: search.draft(self.scheduler) for group, search in self._by_group.items()}

    def _record(self, step: Step, result: StepResult) -> None:
        now, stats, choices = self.clock(), self.stats, result.choices
        overflowed = {
            row for row, logprobs in enumerate(choices.logprobs) if math.isnan(logprobs[0])
        }
        searches, self._choosing = self._choosing, []
        previous_times = []
        recorded, before = 0, sum([search.generated for search in searches])
        for search, rows in zip(searches, step.row_ranges, strict=True):
            if search.job not in self._by_job:  # it was cancelled while the step ran
                continue
            recorded += 1
            if search.generated:
                previous_times.append(search.last_token_time)
            else:
                search.first_token_time = now
                stats.first_token_seconds.observe(now - search.job.caller.arrival)
            search.last_token_time = now
            if overflowed and not overflowed.isdisjoint(rows):
                self._drop_overflowed(search)
            else:
                self._advance(search, step, rows, choices)
        gained = sum([search.generated for search in searches]) - before
        stats.output_tokens += gained
        stats.token_gap_seconds.observe(0, max(0, gained - recorded))  # accepted draft tokens
        for previous, times in Counter(previous_times).items():
            stats.token_gap_seconds.observe(now - previous, times)

    def _advance(self, search: Search, step: Step, rows: range, choices: Choices) -> None:
        before = search.generated
        try:
            outputs = search.advance(step, rows, choices, self.scheduler)
        except Exception as error:  # the step itself went well, so its other requests go on
            if not isinstance(error, ConstraintError):
                logger.exception("A request failed")
            self._fail([search.job], error)
            return
        search.job.caller.progress.output_tokens += search.generated - before
        if outputs is not None:
            self._updates.append(self._update(search, outputs))
            was_cut = outputs[0].finish_reason == "length"
            self.forecast.lengths.record(search.group.size.answer, search.generated, was_cut)
            self._remove(search)
        elif search.generated == 1 and (stream := self._streams.get(search.job)):
            self._updates.append(self._update(stream, [stream.report()]))

    def _remove(self, search: Search) -> None:
        del self._by_job[search.job], self._by_group[search.group]
        self._streams.pop(search.job, None)
        self.scheduler.remove(search.group)

    def _drop_overflowed(self, search: Search) -> None:
        """What it left in its pages must not be found as a prefix."""
        self.pool.forget()
        self._fail([search.job], FloatingPointError("The model overflowed"))

    def _count(self, plan: Plan, now: float) -> None:
        stats = self.stats
        stats.preemptions += plan.preempted
        stats.step_tokens.observe(len(plan.sources.tokens) + len(plan.targets.tokens))
        for group, cached_tokens in plan.admitted.items():
            search = self._by_group[group]
            if search.cached_tokens is None:  # not one that returns from pre-emption
                search.cached_tokens, search.started = cached_tokens, now
                stats.queue_seconds.observe(now - search.job.caller.arrival)
                stats.input_tokens += search.job.input_tokens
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
