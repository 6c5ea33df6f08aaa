"""What the engine thread needs of an engine, and what every engine does alike."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, Generic

from octavo.engine.backend import Backend
from octavo.engine.jobs import DeadlinePassedError, J, Update
from octavo.engine.scheduling.costs import StepCosts
from octavo.engine.scheduling.forecast import Forecast, JobSize
from octavo.engine.scheduling.lengths import AnswerLengths
from octavo.engine.scheduling.shares import Horizon, Shares
from octavo.engine.stats import PageCounts, Stats
from octavo.engine.step import Step, StepResult


class BaseEngine(ABC, Generic[J]):
    """Belongs to one thread. Others may only read its stats, its counts and its forecast."""

    shares: Shares[Any]

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.stats = Stats()
        self.forecast = Forecast(backend.limits, backend.pages, StepCosts(), AnswerLengths())
        self.clock: Callable[[], float] = time.monotonic
        self._submitted: Step | None = None
        self._collected: Step | None = None
        self._updates: list[Update[J]] = []  # kept here, so that a step that raises loses none
        self._next_deadline = math.inf

    @property
    @abstractmethod
    def jobs(self) -> Collection[J]:
        """Those that have not ended."""

    @property
    @abstractmethod
    def running(self) -> Collection[J]:
        """Those that a failed step takes with it."""

    @property
    def running_count(self) -> int:
        return len(self.running)

    @property
    def is_busy(self) -> bool:
        return bool(self.jobs)

    @property
    def stream_count(self) -> int:
        return 0

    @property
    def page_counts(self) -> PageCounts | None:
        return None

    @property
    def weight(self) -> int:
        """Of its most urgent call, for its share of the time with other engines."""
        return max([flow.rank for flow in self.shares.flows])

    @abstractmethod
    def size_of(self, job: J) -> JobSize:
        """Any thread may ask."""

    def expect(self, horizon: Horizon) -> None:
        """Any thread may say."""
        self.shares.patience, self.shares.closing = horizon

    def add(self, job: J) -> None:
        self._next_deadline = min(self._next_deadline, job.caller.deadline)

    @abstractmethod
    def cancel(self, job: J) -> None:
        """Does nothing if the job has ended."""

    def submit_step(self) -> None:
        """Jobs may be added and cancelled until the step is collected."""
        assert self._submitted is None, "the last step was not collected"
        now = self.clock()
        if now >= self._next_deadline:
            late = [job for job in self.jobs if job.caller.deadline <= now]
            self._fail(late, DeadlinePassedError())
            self._next_deadline = min((job.caller.deadline for job in self.jobs), default=math.inf)
        if self.jobs:
            step = self._next_step(now)
            self.backend.submit(step)
            self._submitted = step

    def plan_ahead(self) -> None:
        """While a step runs, does what it can of planning the next. No answer depends on it."""

    def collect_step(self, is_next: bool = False) -> list[Update[J]]:
        """Returns what cannot wait: the jobs that ended, and each stream's first token.

        If its own step `is_next`, it may record this one only once that is submitted.
        """
        step, self._submitted = self._submitted, None
        if step is not None:
            self._record(self.backend.collect(), may_wait=is_next)
        self._collected = step
        return self.take_updates()

    def time_step(self, seconds: float, elapsed: float) -> None:
        """What the last collected step took, alone and with the wait for its turn."""
        step, self._collected = self._collected, None
        if step is not None:
            self.forecast.costs.observe(step, seconds, elapsed, self.clock())

    def step(self) -> list[Update[J]]:
        self.submit_step()
        return self.collect_step()

    def report_streams(self, count: int) -> list[Update[J]]:
        """The new tokens of the `count` streams that have waited longest to report."""
        return []

    def fail_running(self, error: Exception) -> list[Update[J]]:
        """Ends the jobs of a step that raised."""
        self.stats.failed_steps += 1
        self._fail(self.running, error)
        return self.take_updates()

    def fail_all(self, error: Exception) -> list[Update[J]]:
        self._fail(list(self.jobs), error)
        return self.take_updates()

    @abstractmethod
    def _next_step(self, now: float) -> Step: ...

    @abstractmethod
    def _record(self, result: StepResult, may_wait: bool) -> None: ...

    def _fail(self, jobs: Collection[J], error: Exception) -> None:
        for job in jobs:
            self.cancel(job)
            self._updates.append(Update(job, error=error))

    def take_updates(self) -> list[Update[J]]:
        updates, self._updates = self._updates, []
        return updates
