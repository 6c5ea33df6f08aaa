"""Replicas on a thread of the server's own process."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from octavo.engine.base import BaseEngine
from octavo.engine.jobs import Caller, Update
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.scheduling.shares import Horizon
from octavo.engine.thread import EngineThread
from octavo.model.bundle import Bundle
from octavo.server.errors import CallError, engine_down
from octavo.server.models.loading import Order
from octavo.server.models.replicas.base import AnyJob, Host, Replica, Report
from octavo.server.models.replicas.engines import Faults, HostedEngines, HostSettings

logger = logging.getLogger(__name__)


class ThreadHost(Host):
    def __init__(self, host: HostSettings) -> None:
        self._loop, self._stall_seconds = asyncio.get_running_loop(), host.settings.stall_seconds
        deliver, give_up = (partial(self._on_loop, each) for each in (self._receive, self._give_up))
        self._hosted = HostedEngines(host, deliver, give_up)
        self._replicas: dict[int, _LocalReplica] = {}
        self._was_up = True

    @property
    def is_up(self) -> bool:
        step_seconds = time.monotonic() - self._hosted.thread.step_started
        return not self.failure and step_seconds < self._stall_seconds

    @property
    def is_stuck(self) -> bool:
        return not self.is_up

    def refusal(self) -> CallError:
        return engine_down()

    def load(self, orders: Sequence[Order], bundles: Mapping[int, Bundle]) -> dict[int, Replica]:
        new = {order.number: _LocalReplica(self, self._hosted.thread) for order in orders}
        self._replicas |= new
        done = partial(self._on_loop, partial(self._note_loaded, new))
        self._hosted.load(orders, lambda order: bundles[order.number], done)
        return {**new}

    def unload(self, number: int) -> None:
        self._replicas.pop(number).opened.cancel()
        self._hosted.unload(number)

    def resize_cache(self, size: int) -> None:
        self._hosted.resize_cache(size)

    def check(self, is_draining: bool) -> None:
        was_up, self._was_up = self._was_up, self.is_up
        if was_up and not self._was_up and not self.failure:
            logger.error("A step has run for longer than --stall-seconds, so /health now fails")

    def close(self) -> bool:
        return self._hosted.stop()

    def _on_loop(self, callback: Any, argument: object) -> None:
        with suppress(RuntimeError):  # a load that was given up may outlast the loop
            self._loop.call_soon_threadsafe(callback, argument)

    def _note_loaded(self, replicas: Mapping[int, "_LocalReplica"], faults: Faults) -> None:
        for number, replica in replicas.items():
            if not replica.opened.cancelled():
                if number not in faults:
                    replica.open(self._hosted.engines[number])
                replica.opened.set_result(faults.get(number))

    def _receive(self, updates: list[Update[Any]]) -> None:
        if self.listener:
            self.listener.receive(updates)

    def _give_up(self, failure: Exception) -> None:
        self.failure = failure
        if self.listener:
            self.listener.lose(self, engine_down())


class _LocalReplica(Replica):
    """It is its model's only one, so a job's own caller is the one that counts."""

    def __init__(self, host: ThreadHost, thread: EngineThread) -> None:
        super().__init__(host)
        self._thread = thread

    def open(self, engine: BaseEngine[Any]) -> None:
        self._engine, self.forecast = engine, engine.forecast
        self.limits, self.pages = engine.backend.limits, engine.backend.pages

    @property
    def is_missing(self) -> bool:
        return self._engine in self._thread.failed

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
