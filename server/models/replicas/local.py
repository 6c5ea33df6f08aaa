"""Replicas on a thread of the server's own process."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from octavo.engine.backends.cpu.crowding import share_cores
from octavo.engine.base import BaseEngine
from octavo.engine.jobs import Caller, Update
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.scheduling.shares import Horizon
from octavo.engine.thread import EngineThread
from octavo.server.errors import CallError, engine_down
from octavo.server.models.replicas.base import AnyJob, Host, Replica, Report

logger = logging.getLogger(__name__)


class ThreadHost(Host):
    def __init__(
        self,
        load: Callable[[], Mapping[str, BaseEngine[Any]]],
        stall_seconds: float,
        shares_cores: bool,
    ) -> None:
        self._load, self._stall_seconds, self._shares_cores = load, stall_seconds, shares_cores
        self._was_up, self._is_closed = True, threading.Event()

    async def start(self) -> None:
        loop, self._engines = asyncio.get_running_loop(), await asyncio.to_thread(self._load)
        self.thread = EngineThread(
            list(self._engines.values()),
            lambda updates: loop.call_soon_threadsafe(self._receive, updates),
            lambda failure: loop.call_soon_threadsafe(self._give_up, failure),
        )
        self.replicas = {name: _LocalReplica(self, each) for name, each in self._engines.items()}
        self.thread.start()
        if self._shares_cores:
            share_cores(until=self._is_closed)

    @property
    def is_up(self) -> bool:
        step_seconds = time.monotonic() - self.thread.step_started
        return not self.failure and step_seconds < self._stall_seconds

    def refusal(self) -> CallError:
        return engine_down()

    def check(self, is_draining: bool) -> None:
        was_up, self._was_up = self._was_up, self.is_up
        if was_up and not self._was_up and not self.failure:
            logger.error("A step has run for longer than --stall-seconds, so /health now fails")

    def close(self) -> bool:
        self._is_closed.set()
        if not hasattr(self, "thread"):  # it never started
            return True
        has_stopped = self.thread.stop(self._stall_seconds)
        for engine in self._engines.values() if has_stopped else ():
            engine.backend.close()
        return has_stopped

    def _receive(self, updates: list[Update[Any]]) -> None:
        if self.listener:
            self.listener.receive(updates)

    def _give_up(self, failure: Exception) -> None:
        self.failure = failure
        if self.listener:
            self.listener.lose(self, engine_down())


class _LocalReplica(Replica):
    """It is its model's only one, so a job's own caller is the one that counts."""

    def __init__(self, host: ThreadHost, engine: BaseEngine[Any]) -> None:
        self.host, self._thread, self._engine = host, host.thread, engine
        self.forecast = engine.forecast
        self.limits, self.pages = engine.backend.limits, engine.backend.pages

    def size_of(self, job: AnyJob) -> JobSize:
        return self._engine.size_of(job)

    def expect(self, horizon: Horizon) -> None:
        self._engine.expect(horizon)

    def submit(self, jobs: list[Any], caller: Caller) -> None:
        self._thread.submit(self._engine, jobs)

    def cancel(self, jobs: list[Any]) -> None:
        self._thread.cancel(self._engine, jobs)

    def report(self) -> Report:
        return Report.of(self._engine)
