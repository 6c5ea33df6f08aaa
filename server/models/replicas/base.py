"""What the event loop knows of an engine, wherever that runs."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

from octavo.engine.backend import Limits
from octavo.engine.base import BaseEngine
from octavo.engine.jobs import Caller, EncodingJob, Job, Update
from octavo.engine.scheduling.forecast import Forecast, JobSize
from octavo.engine.scheduling.shares import Horizon
from octavo.engine.stats import PageCounts, Stats
from octavo.model.bundle import Bundle
from octavo.server.errors import CallError, engine_down
from octavo.server.models.loading import Order

AnyJob = Job | EncodingJob


class Report(NamedTuple):
    """For the metrics."""

    stats: Stats
    running: int = 0
    waiting: int = 0
    pages: PageCounts | None = None
    statistics: Mapping[str, float] = {}  # of the backend
    restarts: int = 0

    @classmethod
    def of(cls, engine: BaseEngine[Any]) -> "Report":
        running, statistics = engine.running_count, engine.backend.statistics()
        waiting = max(0, len(engine.jobs) - running)
        return cls(engine.stats, running, waiting, engine.page_counts, statistics)

    @classmethod
    def total(cls, reports: Sequence["Report"]) -> "Report":
        """Every figure is summed, those of the backends too."""
        stats, running, waiting, pages, by_backend, restarts = zip(*reports, strict=True)
        statistics: dict[str, float] = defaultdict(float)
        for name, value in chain.from_iterable(each.items() for each in by_backend):
            statistics[name] += value
        counts = [*map(sum, zip(*filter(None, pages), strict=True))]
        all_pages = PageCounts(*counts) if counts else None
        jobs = sum(running), sum(waiting)
        return cls(sum(stats, Stats()), *jobs, all_pages, dict(statistics), sum(restarts))

    def at_rest(self) -> "Report":
        """Only its counters, for an engine that has gone."""
        seconds = {name: each for name, each in self.statistics.items() if name.endswith("seconds")}
        no_pages = self.pages and PageCounts(0, 0, 0, 0)
        return self._replace(running=0, waiting=0, pages=no_pages, statistics=seconds)


class Replica(ABC):
    """One engine of one model. Any thread may ask for its report."""

    # These three are known once it has opened.
    forecast: Forecast
    limits: Limits
    pages: int  # the most that a job may need

    def __init__(self, host: "Host") -> None:
        self.host = host
        self.opened = asyncio.Future[Exception | None]()  # with its fault, if it did not

    @property
    @abstractmethod
    def is_missing(self) -> bool:
        """Its host goes on without it."""

    @property
    def is_up(self) -> bool:
        return self.host.is_up and not self.is_missing

    @property
    def is_lost(self) -> bool:
        return self.host.is_lost or self.is_missing

    def refusal(self) -> CallError:
        """For a call that comes while it is not up."""
        return engine_down() if self.is_missing else self.host.refusal()

    @abstractmethod
    def size_of(self, job: AnyJob) -> JobSize: ...

    @abstractmethod
    def expect(self, horizon: Horizon) -> None: ...

    @abstractmethod
    def submit(self, jobs: list[Any], caller: Caller) -> None:
        """What the jobs have had is counted in this caller's progress."""

    @abstractmethod
    def cancel(self, jobs: list[Any]) -> None: ...

    @abstractmethod
    def report(self) -> Report: ...


class Listener(Protocol):
    def receive(self, updates: list[Update[Any]]) -> None: ...

    def lose(self, host: "Host", error: CallError) -> None:
        """No job that it has will end in any other way."""


class Host(ABC):
    """A thread or a process, in which one replica of each of its models takes turns."""

    listener: Listener | None = None  # until there is one, it has no job
    is_leaving = False  # it ends the jobs that it has, and should get no others
    failure: Exception | None = None  # for which the server must end

    @property
    @abstractmethod
    def is_up(self) -> bool: ...

    @property
    def is_lost(self) -> bool:
        """It is down, and not expected back."""
        return not self.is_up

    @property
    def is_stuck(self) -> bool:
        """It is down, and only a restart of the server would replace it."""
        return False

    @abstractmethod
    def refusal(self) -> CallError:
        """For a call that it cannot take."""

    @abstractmethod
    def load(self, orders: Sequence[Order], bundles: Mapping[int, Bundle]) -> dict[int, Replica]:
        """By the orders' numbers. Each must be unloaded, whether or not it opens."""

    @abstractmethod
    def unload(self, number: int) -> None:
        """For a replica that has no job."""

    @abstractmethod
    def resize_cache(self, size: int) -> None:
        """The bytes that its models share, unless they have a size of their own."""

    @abstractmethod
    def check(self, is_draining: bool) -> None:
        """To be called several times a second."""

    @abstractmethod
    def close(self) -> bool:
        """False if a step is stuck, and holds a thread of this process."""
