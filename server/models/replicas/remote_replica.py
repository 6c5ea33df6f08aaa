"""The server's stand-in for an engine in another process."""

from collections.abc import Callable
from itertools import count
from typing import Any

from octavo.engine.jobs import Caller, Job
from octavo.engine.scheduling.costs import StepCosts
from octavo.engine.scheduling.forecast import Forecast, JobSize
from octavo.engine.scheduling.lengths import AnswerLengths
from octavo.engine.scheduling.shares import Horizon
from octavo.engine.stats import Stats
from octavo.server.models.loading import Order
from octavo.server.models.replicas import messages
from octavo.server.models.replicas.base import AnyJob, Host, Replica, Report
from octavo.server.models.replicas.prefixes import SentPrefixes


class SentJobs:
    """Those that one process has, each under a number."""

    def __init__(self) -> None:
        self.by_number: dict[int, tuple[AnyJob, Caller]] = {}
        self._numbers: dict[AnyJob, int] = {}
        self._next = count()

    def add(self, job: AnyJob, caller: Caller) -> int:
        self._numbers[job] = number = next(self._next)
        self.by_number[number] = job, caller
        return number

    def remove(self, job: AnyJob) -> int | None:
        if (number := self._numbers.pop(job, None)) is not None:
            del self.by_number[number]
        return number

    def clear(self) -> None:
        self.by_number.clear()
        self._numbers.clear()


class RemoteReplica(Replica):
    """Its forecast and its report are copies, which the process sends while it is busy."""

    is_missing: bool = False

    def __init__(self, host: Host, order: Order, jobs: SentJobs, send: Callable[..., None]) -> None:
        super().__init__(host)
        self.order, self._jobs, self._send = order, jobs, send
        self._costs, self._lengths, self._horizon = StepCosts(), AnswerLengths(), Horizon()
        self._earlier = Report(Stats())  # of its processes that have ended, so no counter falls
        self._reports: tuple[Report, ...] = (self._earlier,)

    def open(self, opened: messages.Opened) -> None:
        self.limits, self.pages, budget, cache_bytes = opened
        # After a restart it must take all that it took before, however much of a GPU is free.
        self.order = self.order._replace(cache=self.order.cache._replace(size=cache_bytes))
        self.forecast = Forecast(self.limits, budget, self._costs, self._lengths)
        has_prefixes = self.order.settings.prefix_cache
        self._prefixes = SentPrefixes(self.limits.page_size, budget) if has_prefixes else None
        self.is_missing = False
        if self.opened.done():
            self._earlier = self._earlier._replace(restarts=self._earlier.restarts + 1)
            self._reports = (self._earlier,)
        self.expect(self._horizon)

    def note(self, status: messages.EngineStatus) -> None:
        self._reports = self._earlier, status.report
        self._costs.learned, self.is_missing = status.costs, status.has_failed
        self._lengths.count, self._lengths.table = status.lengths
        if status.report.pages:
            self.forecast.pages = status.report.pages.capacity

    def retire(self) -> None:
        self._earlier = self.report().at_rest()
        self._reports = (self._earlier,)

    def size_of(self, job: AnyJob) -> JobSize:
        if self._prefixes and isinstance(job, Job):
            return JobSize.of(job, *self._prefixes.count_cached(job))
        return JobSize.of(job)

    def expect(self, horizon: Horizon) -> None:
        self._horizon = horizon
        self._send(messages.EXPECT, self.order.number, horizon)

    def submit(self, jobs: list[Any], caller: Caller) -> None:
        flat = {}
        for job in jobs:
            flat[self._jobs.add(job, caller)] = messages.flatten_job(job)
            if self._prefixes and isinstance(job, Job):
                self._prefixes.add(job)
        self._send(messages.SUBMIT, self.order.number, messages.flatten_caller(caller), flat)

    def cancel(self, jobs: list[Any]) -> None:
        numbers = [number for job in jobs if (number := self._jobs.remove(job)) is not None]
        self._send(messages.CANCEL, self.order.number, numbers)

    def report(self) -> Report:
        return Report.total(self._reports)
