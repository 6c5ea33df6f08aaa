"""The engine of a model that generates. A step is planned, submitted, collected and recorded."""

import logging
import math
from collections.abc import Collection
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backend import Backend
from octavo.engine.base import BaseEngine
from octavo.engine.jobs import ConstraintError, Job, Output, Update
from octavo.engine.scheduling.batch import Forks
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.scheduling.groups import SequenceGroup
from octavo.engine.scheduling.page_tables import PageTables
from octavo.engine.scheduling.plan import Plan, Rows
from octavo.engine.scheduling.pool import PagePool
from octavo.engine.scheduling.scheduler import Scheduler
from octavo.engine.search.base import Search
from octavo.engine.search.beams import BeamSearch
from octavo.engine.search.searches import Searches
from octavo.engine.search.single import SingleSearch
from octavo.engine.stats import PageCounts
from octavo.engine.step import Choices, Selection, Step, StepResult

logger = logging.getLogger(__name__)

_PROGRESS_SECONDS = 0.04  # between counts of what each call has had, which visit every job


class Engine(BaseEngine[Job]):
    """Its backend's cache is already reserved."""

    def __init__(
        self,
        backend: Backend,
        *,
        prefix_cache: bool = True,
        speculative_decoding: bool = True,
    ) -> None:
        super().__init__(backend)
        self.pool = PagePool(backend.pages)
        self.scheduler = Scheduler(
            PageTables(self.pool, backend.limits, prefix_cache), self.forecast
        )
        self.shares = self.scheduler.shares
        self._speculates = speculative_decoding
        self._by_job: dict[Job, Search] = {}
        self._by_group: dict[SequenceGroup, Search] = {}
        self._streams: dict[Job, SingleSearch] = {}
        self._batch = self.scheduler.batch
        self.searches = Searches(self._batch)
        self._rows = Rows()  # of the submitted step
        self._scoring: Plan | None = None  # that step's, if it scores prompts
        self._ahead: Plan | None = None  # which must run, whatever ends first
        self._selection_ahead: Selection | None = None
        self._packed: Plan | None = None  # while it is being submitted
        self._unrecorded: tuple[Choices, float] | None = None  # of `_rows`, with its time
        self._progress_due = self._last_recorded = -math.inf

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
        return PageCounts(pool.budget, pool.held, pool.idle, pool.resident)

    def set_budget(self, pages: int) -> None:
        self.pool.budget = self.forecast.pages = max(1, min(pages, self.pool.size))

    def size_of(self, job: Job) -> JobSize:
        reusable = job.prompt[: -job.decoding.scored_tokens or None]
        cached = self.scheduler.tables.count_cached(job.caller.owner, job.source, reusable)
        return JobSize.of(job, *cached)

    def add(self, job: Job) -> None:
        assert job.worst_case_pages(self.backend.limits) <= self.pool.size
        super().add(job)
        search: Search
        if job.decoding.num_beams > 1:
            search = BeamSearch(job, self.size_of(job), self._batch)
        else:
            search = SingleSearch(job, self.size_of(job), self._batch)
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

    def submit_step(self) -> None:
        super().submit_step()
        plan, self._packed = self._packed, None
        if plan:
            if self._unrecorded:
                self._take_choices(*self._unrecorded)
            self._rows, self._unrecorded = plan.rows, None
            self._scoring = plan if plan.scored else None
            plan.await_tokens()

    def plan_ahead(self) -> None:
        # The tokens that a draft will give are not known, nor is the page that they will reach.
        if self._by_job and not self._ahead and not self._rows.has_drafts:
            self._ahead, selector = self._plan({}, self.clock()), self.searches.selector
            rows = self._ahead.rows
            self._selection_ahead = None if selector.needs_record(rows) else selector.select(rows)

    def fail_running(self, error: Exception) -> list[Update[Job]]:
        updates = super().fail_running(error)
        self._ahead = self._packed = self._unrecorded = None
        self.pool.forget()  # the step may have left any of its pages half written
        return updates

    def _next_step(self, now: float) -> Step:
        plan, selection, self._ahead = self._ahead, self._selection_ahead, None
        if plan and (self._unrecorded or plan.has_work):
            plan.fill_in()
        else:
            plan, selection = self._plan(self._draft(), now), None
        selection = selection or self.searches.selector.select(plan.rows)
        if plan.scored:
            searches = filter(None, (self._by_group.get(chunk.group) for chunk in plan.scored))
            wanted = max((search.decoding.top_logprobs for search in searches), default=0)
            selection = selection.among(plan.given, wanted)
        step, self._packed = plan.pack(selection), plan
        self.stats.step_tokens.observe(len(step.sources.tokens) + len(step.targets.tokens))
        return step

    def _plan(self, drafts: dict[SequenceGroup, list[int]], now: float) -> Plan:
        plan, stats = self.scheduler.schedule(drafts, now), self.stats
        plan.lay_out()
        stats.preemptions += plan.preempted
        for group, cached_tokens in plan.admitted.items():
            search = self._by_group[group]
            if search.cached_tokens is None:  # not one that returns from pre-emption
                if search.job.rereads:
                    cached_tokens = max(0, cached_tokens - len(search.job.source))
                search.cached_tokens, search.started = cached_tokens, now
                stats.queue_seconds.observe(now - search.job.waits_since)
                stats.input_tokens += search.job.input_tokens
                stats.prefix_hit_tokens += cached_tokens
        for group in plan.joined:
            self.searches.add(self._by_group[group])
        if now >= self._progress_due:
            self._progress_due = now + _PROGRESS_SECONDS
            for group in self.scheduler.running:
                self._count_progress(self._by_group[group])
        return plan

    def _draft(self) -> dict[SequenceGroup, list[int]]:
        if not self._speculates or len(self._by_job) >= self.backend.limits.speculation_rows:
            return {}
        return {
            group: draft
            for group, search in self._by_group.items()
            if (room := self.scheduler.room_for_draft(group)) and (draft := search.draft(room))
        }

    def _record(self, result: StepResult, may_wait: bool) -> None:
        now, batch, rows, choices = self.clock(), self._batch, self._rows, result.choices
        if self._scoring:
            choices = self._take_scores(self._scoring, choices)
        is_ready = self._ahead and self._selection_ahead and len(self._ahead.rows.slots)
        if (
            not (may_wait and is_ready)
            or batch.has_beams
            or math.isnan(choices.logprobs[:, 0].sum())
        ):
            self._take_choices(choices, now)
            return
        # The next step needs only the tokens, so the device need not wait for the rest.
        kept = Choices._make([each.copy() for each in choices])
        (own,) = batch.awaits(rows.slots).nonzero()
        batch.tokens[rows.slots[own], rows.lengths[own]] = kept.tokens[own, 0]
        self._unrecorded = kept, now

    def _take_scores(self, plan: Plan, choices: Choices) -> Choices:
        """Returns the rows that are left."""
        scores, end = Choices._make([each[plan.given >= 0] for each in choices]), 0
        for group, start, tokens, _ in plan.scored:
            rows = range(end, end := end + len(tokens))
            if not (search := self._by_group.get(group)):
                continue
            if np.isnan(scores.logprobs[rows, 0]).any():
                self._drop_overflowed([search])
            else:
                search.take_scores(start, rows, scores)
        return Choices._make([each[plan.given < 0] for each in choices])

    def _take_choices(self, choices: Choices, now: float) -> None:
        batch, rows = self._batch, self._rows
        is_awaited = batch.awaits(rows.slots)
        has_overflowed = np.isnan(choices.logprobs[: len(rows.slots), 0])
        if np.count_nonzero(has_overflowed):
            found = self.searches.searches_of(rows.slots, has_overflowed & is_awaited)
            self._drop_overflowed([search for search, _ in found])
            is_awaited &= batch.lengths[rows.slots] > 0
        self._time_tokens(is_awaited, now)
        forks: list[Forks] = []
        for search, own in self.searches.take_plain_tokens(rows, is_awaited, choices, forks):
            self._advance(search, own, choices, forks, now)
        if forks:
            batch.fork(Forks(*map(np.concatenate, zip(*forks, strict=True))))

    def _time_tokens(self, is_awaited: NDArray[np.bool_], now: float) -> None:
        """Counts one for each job. A draft may add more."""
        batch, slots = self._batch, self._rows.slots[is_awaited]
        slots = np.array([*{*slots.tolist()}], np.intp) if self._rows.has_drafts else slots
        firsts = slots[batch.widths[slots] > 0] if batch.has_beams else slots
        self.stats.output_tokens += len(firsts)
        times, last = batch.token_times[firsts], self._last_recorded
        others = times[times != last].tolist()  # most had a token in the last step too
        if len(others) < len(times):
            self.stats.token_gap_seconds.observe(now - last, len(times) - len(others))
        for previous in others:
            if previous < math.inf:
                self.stats.token_gap_seconds.observe(now - previous)
        batch.token_times[firsts] = self._last_recorded = now

    def _advance(
        self, search: Search, rows: range, choices: Choices, forks: list[Forks], now: float
    ) -> None:
        before, stats = search.generated, self.stats
        if not before:
            search.first_token_time = now
            stats.first_token_seconds.observe(now - search.job.waits_since)
        try:
            outputs = search.advance(rows, choices, forks)
        except Exception as error:  # the step itself went well, so its other requests go on
            if not isinstance(error, ConstraintError):
                logger.exception("A request failed")
            self._fail([search.job], error)
            return
        accepted = max(0, search.generated - before - 1) if self._rows.has_drafts else 0
        stats.output_tokens += accepted
        stats.token_gap_seconds.observe(0, accepted)
        if outputs is not None:
            self._updates.append(self._update(search, outputs))
            was_cut = outputs[0].finish_reason == "length"
            self.forecast.lengths.record(search.group.size.answer, before + 1 + accepted, was_cut)
            self._remove(search)
            return
        self.searches.put_to_sleep(search)
        if not before and (stream := self._streams.get(search.job)):
            self._updates.append(self._update(stream, [stream.report()]))

    def _remove(self, search: Search) -> None:
        self._count_progress(search)
        del self._by_job[search.job], self._by_group[search.group]
        self._streams.pop(search.job, None)
        self.searches.remove(search)
        self.scheduler.remove(search.group)

    def _drop_overflowed(self, searches: list[Search]) -> None:
        """What they left in their pages must not be found as a prefix."""
        self._fail([search.job for search in searches], FloatingPointError("The model overflowed"))
        self.pool.forget()

    @staticmethod
    def _count_progress(search: Search) -> None:
        generated = search.generated
        search.job.caller.progress.output_tokens += generated - search.counted_output
        search.counted_output = generated

    @staticmethod
    def _update(search: Search, outputs: list[Output]) -> Update[Job]:
        prompt_logprobs, search.prompt_logprobs = search.prompt_logprobs, []
        return Update(
            search.job,
            outputs,
            search.cached_tokens or 0,
            started=search.started,
            first_token=search.first_token_time,
            prompt_logprobs=prompt_logprobs,
        )
