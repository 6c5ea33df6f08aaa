"""Replicas in a process of their own, as the server sees them. It is started again if it ends."""

import asyncio
import logging
import math
import pickle
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from typing import Any

from octavo.engine.backend import Limits
from octavo.engine.jobs import Caller, Job
from octavo.engine.scheduling.costs import StepCosts
from octavo.engine.scheduling.forecast import Forecast, JobSize
from octavo.engine.scheduling.lengths import AnswerLengths
from octavo.engine.scheduling.shares import Horizon
from octavo.engine.stats import PageCounts, Stats
from octavo.server.errors import CallError, StartError
from octavo.server.models.replicas import messages
from octavo.server.models.replicas.base import AnyJob, Host, Replica, Report
from octavo.server.models.replicas.messages import Flat, Start, Started, Status
from octavo.server.models.replicas.prefixes import SentPrefixes

logger = logging.getLogger(__name__)

PROGRAM = "octavo.server.models.replicas.process"
_MOST_BACKOFF_SECONDS = 30
_PAUSE_SECONDS = 1
_START_SECONDS = 600  # for a restart, which nothing else would notice hanging


class ProcessHost(Host):
    def __init__(self, start: Start) -> None:
        self._start, self._name, self._settings = start, start.name, start.settings
        self._own = {name: _RemoteReplica(self, name) for name in start.placement.models}
        self.replicas = dict(self._own)
        self.jobs: dict[int, tuple[AnyJob, Caller]] = {}
        self.numbers: dict[AnyJob, int] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._orders: list[Flat] = []
        self._is_up, self._failed_starts = False, 0
        self._heard = self._step_started = math.inf
        self._start_seconds = self._due_back = self._checked = self._awake_since = 0.0

    @property
    def is_up(self) -> bool:
        return self._is_up

    @property
    def is_lost(self) -> bool:
        return self._failed_starts > 1  # one may have been killed as it started

    def refusal(self) -> CallError:
        message = "Every replica of the model is starting again. Retry soon."
        return CallError(
            "WORKER_FAILED", message, None, max(0.25, self._due_back - time.monotonic())
        )

    async def start(self) -> None:
        reader = await self._spawn()
        self._start = self._start._replace(is_restart=True)
        self._keeper = asyncio.create_task(self._keep_running(reader))

    def check(self, is_draining: bool) -> None:
        now, checked = time.monotonic(), self._checked
        self._checked = now
        if now - checked > _PAUSE_SECONDS:  # the server stood still itself, and has heard nothing
            self._awake_since = now
        waited = now - max(self._awake_since, min(self._heard, self._step_started))
        if self._is_up and waited > self._settings.stall_seconds:
            logger.error("%s has stood still for longer than --stall-seconds", self._name)
            self._kill()
        elif self._is_up and self.is_leaving and not (self.jobs or is_draining):
            self._kill()

    def close(self) -> bool:
        if self._keeper:
            self._keeper.cancel()
        self._kill()
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self._settings.stall_seconds)
        return True

    def send(self, *order: Any) -> None:
        """With the others of this turn of the event loop."""
        if not self._orders:
            asyncio.get_running_loop().call_soon(self._flush)
        self._orders.append(order)

    def _flush(self) -> None:
        orders, self._orders = self._orders, []
        if self._is_up and self._writer and not self._writer.is_closing():
            self._writer.write(messages.framed(orders))

    async def _spawn(self) -> asyncio.StreamReader:
        began, (ours, theirs) = time.monotonic(), socket.socketpair()
        self._due_back = began + self._start_seconds
        with theirs:
            reader, self._writer = await asyncio.open_unix_connection(sock=ours)
            # A group of its own, so that Ctrl-C does not end it while the server drains.
            command = [sys.executable, "-P", "-m", PROGRAM]
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), process_group=0)
        self._writer.write(messages.framed(self._start))
        try:
            started: Started = await _receive(reader)
        except (EOFError, OSError) as error:
            raise StartError(f"{self._name} {await self._reap()} while it loaded") from error
        if not started.status:
            await self._reap()
            raise StartError(started.error)
        for name, replica in self._own.items():
            replica.is_missing = name not in started.engines
            if not replica.is_missing:
                replica.open(*started.engines[name], self._settings.prefix_cache)
        self._note(started.status)
        self._is_up, self._start_seconds = True, time.monotonic() - began
        return reader

    async def _keep_running(self, reader: asyncio.StreamReader) -> None:
        while True:
            try:
                while True:
                    self._handle(await _receive(reader))
            except (EOFError, OSError):
                pass
            except Exception:  # what it has sent can no longer be followed
                logger.exception("A message of %s could not be handled", self._name)
            self._lose_jobs()
            ending = await self._reap()
            if self.is_leaving:
                logger.info("%s was asked to end, and is started again", self._name)
            else:
                logger.error("%s %s, and is started again", self._name, ending)
            reader = await self._restart()
            self.restarts += 1

    def _lose_jobs(self) -> None:
        self._kill()
        self._due_back = time.monotonic() + self._start_seconds
        self.jobs.clear()
        self.numbers.clear()
        for replica in self._own.values():
            replica.retire()
        if self.listener:
            self.listener.lose(
                self, CallError("WORKER_FAILED", "The replica that had the call ended")
            )

    async def _restart(self) -> asyncio.StreamReader:
        while True:
            try:
                async with asyncio.timeout(_START_SECONDS):
                    reader = await self._spawn()
            except (StartError, OSError) as error:
                await self._reap()
                pause = min(2**self._failed_starts - 1, _MOST_BACKOFF_SECONDS)
                self._failed_starts += 1
                self._due_back = time.monotonic() + pause + self._start_seconds
                cause = str(error) or "it took too long"
                logger.error(
                    "%s did not start, and is tried again in %d s: %s", self._name, pause, cause
                )
                await asyncio.sleep(pause)
            else:
                self._failed_starts = 0
                return reader

    def _kill(self) -> None:
        """It keeps nothing that it would have to save."""
        self._is_up = False
        if self._process:
            self._process.kill()
        if self._writer:
            self._writer.transport.abort()

    async def _reap(self) -> str:
        """Says how it ended."""
        self._kill()
        status = await asyncio.to_thread(self._process.wait) if self._process else 0
        return f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"

    def _handle(self, message: Status | list[Flat]) -> None:
        if isinstance(message, Status):
            self._note(message)
            return
        updates = []
        for flat in message:
            if found := self.jobs.get(flat[0]):  # unless it has been cancelled
                updates.append(update := messages.restore_update(found[0], flat))
                if update.is_last:
                    del self.jobs[self.numbers.pop(update.job)]
        if self.listener:
            self.listener.receive(updates)

    def _note(self, status: Status) -> None:
        self._heard, self._step_started = time.monotonic(), status.step_started
        self.is_leaving = status.is_leaving
        for name, engine in status.engines.items():
            self._own[name].note(engine)
        for number, progress in status.progress:
            if found := self.jobs.get(number):
                messages.restore_progress(found[1].progress, progress)


async def _receive(reader: asyncio.StreamReader) -> Any:
    (length,) = messages.LENGTH.unpack(await reader.readexactly(messages.LENGTH.size))
    return pickle.loads(await reader.readexactly(length))


class _RemoteReplica(Replica):
    """Its forecast and its report are copies, which the process sends while it is busy."""

    _job_numbers = count()

    def __init__(self, host: ProcessHost, model: str) -> None:
        self.host, self._host, self._model = host, host, model
        self._costs, self._lengths, self._horizon = StepCosts(), AnswerLengths(), Horizon()
        self._earlier = Report(Stats())  # of its processes that have ended, so no counter falls
        self._reports: tuple[Report, ...] = (self._earlier,)

    def open(self, limits: Limits, pages: int, budget: int, prefix_cache: bool) -> None:
        self.limits, self.pages = limits, pages
        self.forecast = Forecast(limits, budget, self._costs, self._lengths)
        self._prefixes = SentPrefixes(limits.page_size, budget) if prefix_cache else None
        self.expect(self._horizon)

    def note(self, status: messages.EngineStatus) -> None:
        self._reports = self._earlier, status.report
        self._costs.learned = status.costs
        self._lengths.count, self._lengths.table = status.lengths

    def retire(self) -> None:
        last = self.report()
        seconds = {
            name: last.statistics[name] for name in last.statistics if name.endswith("seconds")
        }
        self._earlier = Report(
            last.stats, pages=last.pages and PageCounts(0, 0, 0), statistics=seconds
        )
        self._reports = (self._earlier,)

    def size_of(self, job: AnyJob) -> JobSize:
        if self._prefixes and isinstance(job, Job):
            return JobSize.of(job, *self._prefixes.count_cached(job))
        return JobSize.of(job)

    def expect(self, horizon: Horizon) -> None:
        self._horizon = horizon
        self._host.send(messages.EXPECT, self._model, horizon)

    def submit(self, jobs: list[Any], caller: Caller) -> None:
        host, flat = self._host, {}
        for job, number in zip(jobs, self._job_numbers, strict=False):
            host.jobs[number], host.numbers[job] = (job, caller), number
            flat[number] = messages.flatten_job(job)
            if self._prefixes and isinstance(job, Job):
                self._prefixes.add(job)
        host.send(messages.SUBMIT, self._model, messages.flatten_caller(caller), flat)

    def cancel(self, jobs: list[Any]) -> None:
        host = self._host
        numbers = [host.numbers.pop(job) for job in jobs if job in host.numbers]
        for number in numbers:
            del host.jobs[number]
        host.send(messages.CANCEL, self._model, numbers)

    def report(self) -> Report:
        return Report.total(self._reports)
