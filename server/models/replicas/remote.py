"""Replicas in a process of their own, as the server sees them. It is started again if it ends."""

import asyncio
import logging
import math
import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from octavo.model.bundle import Bundle
from octavo.server.errors import CallError, StartError
from octavo.server.models.loading import Order
from octavo.server.models.replicas import messages
from octavo.server.models.replicas.base import Host, Replica
from octavo.server.models.replicas.engines import HostSettings
from octavo.server.models.replicas.messages import Flat, Loaded, Start, Status
from octavo.server.models.replicas.remote_replica import RemoteReplica, SentJobs

logger = logging.getLogger(__name__)

PROGRAM = "octavo.server.models.replicas.process"
_MOST_BACKOFF_SECONDS = 30
_PAUSE_SECONDS = 1
_START_SECONDS = 600  # for a restart, which nothing else would notice hanging


class ProcessHost(Host):
    """It has a process for as long as it has a replica."""

    def __init__(self, name: str, host: HostSettings) -> None:
        self._name, self._host, self._settings = name, host, host.settings
        self._replicas: dict[int, RemoteReplica] = {}
        self._asked: set[int] = set()  # those that its present process was told to load
        self._jobs, self._cache_size = SentJobs(), 0
        self._process: subprocess.Popen[bytes] | None = None
        self._writer: asyncio.StreamWriter | None = None  # while the process takes orders
        self._orders: list[Flat] = []
        self._is_up = self._has_been_up = self._is_restart = False
        self._failed_starts, self._cause = 0, ""
        self._heard = self._step_started = self._began = math.inf
        self._start_seconds = self._due_back = self._checked = self._awake_since = 0.0
        self._has_new_replica = asyncio.Event()
        self._keeper = asyncio.create_task(self._keep_running())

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

    def load(self, orders: Sequence[Order], bundles: Mapping[int, Bundle]) -> dict[int, Replica]:
        new = {each.number: RemoteReplica(self, each, self._jobs, self._send) for each in orders}
        self._replicas |= new
        if self._writer:
            self._asked |= new.keys()
            self._send(messages.LOAD, orders)
        self._has_new_replica.set()
        return {**new}

    def unload(self, number: int) -> None:
        if replica := self._replicas.pop(number, None):  # unless it failed to load
            replica.opened.cancel()
            self._asked.discard(number)
            self._send(messages.UNLOAD, number)
        if not self._replicas:
            self._kill()

    def resize_cache(self, size: int) -> None:
        self._cache_size = size
        self._send(messages.RESIZE, size)

    def check(self, is_draining: bool) -> None:
        now, checked = time.monotonic(), self._checked
        self._checked = now
        if now - checked > _PAUSE_SECONDS:  # the server stood still itself, and has heard nothing
            self._awake_since = now
        waited = now - max(self._awake_since, min(self._heard, self._step_started))
        if self._is_up and waited > self._settings.stall_seconds:
            logger.error("%s has stood still for longer than --stall-seconds", self._name)
            self._kill()
        elif self._is_up and self.is_leaving and not (self._jobs.by_number or is_draining):
            self._kill()
        elif self._writer and self._is_restart and now > self._began + _START_SECONDS:
            self._kill("it took too long")

    def close(self) -> bool:
        self._keeper.cancel()
        self._kill()
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self._settings.stall_seconds)
        return True

    def _send(self, *order: Any) -> None:
        """With the others of this turn of the event loop."""
        if not self._orders:
            asyncio.get_running_loop().call_soon(self._flush)
        self._orders.append(order)

    def _flush(self) -> None:
        orders, self._orders = self._orders, []
        if orders and self._writer and not self._writer.is_closing():
            self._writer.write(messages.framed(orders))

    async def _keep_running(self) -> None:
        while True:
            await self._has_new_replica.wait()
            while self._replicas:
                await self._run_process()
                self._lose_jobs()
                pause = self._note_end(await self._reap())
                with suppress(TimeoutError):  # a new version may be what lets it start
                    async with asyncio.timeout(pause):
                        await self._has_new_replica.wait()
            self._failed_starts, self._is_restart = 0, False
            self._has_new_replica.clear()

    async def _run_process(self) -> None:
        self._has_been_up, self._cause, self._began = False, "", time.monotonic()
        self._due_back = self._began + self._start_seconds
        try:
            reader = await self._spawn()
        except OSError as error:
            self._asked, self._cause = {*self._replicas}, str(error)
            self._has_new_replica.clear()
            return
        try:
            while self._replicas:
                self._handle(await _receive(reader))
        except (EOFError, OSError):
            pass
        except Exception:  # what it has sent can no longer be followed
            logger.exception("A message of %s could not be handled", self._name)

    async def _spawn(self) -> asyncio.StreamReader:
        ours, theirs = socket.socketpair()
        with theirs:
            reader, self._writer = await asyncio.open_unix_connection(sock=ours)
            # A group of its own, so that Ctrl-C does not end it while the server drains.
            command = [sys.executable, "-P", "-m", PROGRAM]
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), process_group=0)
        self._writer.write(messages.framed(Start(self._name, os.getpid(), self._host)))
        self._orders, self._asked = [], {*self._replicas}
        self._has_new_replica.clear()
        self._send(messages.RESIZE, self._cache_size)
        self._send(messages.LOAD, [replica.order for replica in self._replicas.values()])
        return reader

    def _note_end(self, ending: str) -> float:
        """Returns the seconds until the next start."""
        for number in [each for each in self._asked if not self._replicas[each].opened.done()]:
            self._refuse(number, self._cause or f"{self._name} {ending} while it loaded")
        if not self._asked:
            return 0
        self._is_restart = True
        if self._has_been_up:
            level = logging.INFO if self.is_leaving else logging.ERROR
            ending = "was asked to end" if self.is_leaving else ending
            logger.log(level, "%s %s, and is started again", self._name, ending)
            return 0
        pause: int = min(2**self._failed_starts - 1, _MOST_BACKOFF_SECONDS)
        self._failed_starts += 1
        self._due_back = time.monotonic() + pause + self._start_seconds
        cause = self._cause or f"it {ending} while it loaded"
        logger.error("%s did not start, and is tried again in %d s: %s", self._name, pause, cause)
        return pause

    def _refuse(self, number: int, cause: str) -> None:
        """For a replica that has never opened."""
        self._asked.discard(number)
        self._replicas.pop(number).opened.set_result(StartError(cause))

    def _lose_jobs(self) -> None:
        self._kill()
        self._due_back = time.monotonic() + self._start_seconds
        self._jobs.clear()
        for replica in self._replicas.values():
            replica.retire()
        if self.listener:
            self.listener.lose(
                self, CallError("WORKER_FAILED", "The replica that had the call ended")
            )

    def _kill(self, cause: str = "") -> None:
        """It keeps nothing that it would have to save."""
        self._is_up, self._cause = False, cause or self._cause
        if self._process:
            self._process.kill()
        if self._writer:
            self._writer.transport.abort()
            self._writer = None

    async def _reap(self) -> str:
        """Says how it ended."""
        status = await asyncio.to_thread(self._process.wait) if self._process else 0
        return f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"

    def _handle(self, message: Loaded | Status | list[Flat]) -> None:
        if isinstance(message, Status):
            self._note(message)
        elif isinstance(message, Loaded):
            self._note_loaded(message)
        elif self.listener:
            updates = []
            for flat in message:
                if found := self._jobs.by_number.get(flat[0]):  # unless it has been cancelled
                    updates.append(update := messages.restore_update(found[0], flat))
                    if update.is_last:
                        self._jobs.remove(update.job)
            self.listener.receive(updates)

    def _note_loaded(self, loaded: Loaded) -> None:
        if not self._writer:  # it has been killed since
            return
        missing = {}
        for number in self._asked & loaded.outcomes.keys():
            replica, outcome = self._replicas[number], loaded.outcomes[number]
            if not isinstance(outcome, str):
                replica.open(outcome)
                if not replica.opened.done():
                    replica.opened.set_result(None)
                self._come_up()
            elif replica.opened.done():
                missing[replica] = outcome
            else:
                self._refuse(number, outcome)
        if not (self._is_up or any(not each.opened.done() for each in self._replicas.values())):
            self._kill(next(iter(missing.values()), ""))
            return
        for replica, cause in missing.items():
            replica.is_missing = True
            logger.error("%s goes on without %s: %s", self._name, replica.order.name, cause)
        self._note(loaded.status)

    def _come_up(self) -> None:
        if not self._has_been_up:
            self._is_up = self._has_been_up = True
            self._is_restart, self._failed_starts = False, 0
            self._start_seconds = time.monotonic() - self._began

    def _note(self, status: Status) -> None:
        self._heard, self._step_started = time.monotonic(), status.step_started
        self.is_leaving = status.is_leaving
        for number, engine in status.engines.items():
            if (replica := self._replicas.get(number)) and replica.opened.done():
                replica.note(engine)
        for number, progress in status.progress:
            if found := self._jobs.by_number.get(number):
                messages.restore_progress(found[1].progress, progress)


async def _receive(reader: asyncio.StreamReader) -> Any:
    (length,) = messages.LENGTH.unpack(await reader.readexactly(messages.LENGTH.size))
    return pickle.loads(await reader.readexactly(length))
