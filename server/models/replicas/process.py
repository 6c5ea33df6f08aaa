"""A replica's process. Its main thread takes orders, and it ends when the server does."""

import ctypes
import logging
import os
import pickle
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from functools import cache
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from octavo.engine.backends.cpu.crowding import share_cores
from octavo.engine.backends.errors import DeviceError
from octavo.engine.base import BaseEngine
from octavo.engine.jobs import Caller, EncodingJob, Update
from octavo.engine.thread import EngineThread
from octavo.model.bundle import Bundle
from octavo.model.errors import BundleChangedError, BundleError
from octavo.server.errors import StartError
from octavo.server.logs import start_logging
from octavo.server.models.heap import collect_seldom, keep_heap_small
from octavo.server.models.loading import load_engines
from octavo.server.models.replicas import messages
from octavo.server.models.replicas.base import Report
from octavo.server.models.replicas.messages import EngineStatus, Flat, Start, Started, Status
from octavo.server.text.grammars import Grammars, start_compiler
from octavo.server.text.pieces import Pieces
from octavo.server.text.spelling import Spelling
from octavo.server.text.stream import TextRecipe, TextStream

logger = logging.getLogger("octavo.replica")

_BUSY_SECONDS, _IDLE_SECONDS = 0.05, 0.25  # between its statuses
_SET_PARENT_DEATH_SIGNAL = 1  # from prctl.h


class _Connection:
    """One thread receives, and any may send. Either ends the process if the server has gone."""

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=sys.stdin.fileno())
        self._file, self._sending = self._socket.makefile("rb"), threading.Lock()

    def receive(self) -> Any:
        try:
            (length,) = messages.LENGTH.unpack(self._file.read(messages.LENGTH.size))
            return pickle.loads(self._file.read(length))
        except (OSError, struct.error):
            _exit(0)

    def send(self, message: object) -> None:
        data = messages.framed(message)
        try:
            with self._sending:
                self._socket.sendall(data)
        except OSError:
            _exit(0)


class _Text:
    """What a model's jobs need to stop on a string, and to follow a grammar."""

    def __init__(self, bundle: Bundle) -> None:
        self._tokenizer = tokenizer = bundle.tokenizer.output
        self._pieces = Pieces(tokenizer, bundle.manifest.vocabulary_size)
        self.grammars = Grammars(bundle, Spelling(tokenizer))

    def follow(self, recipe: TextRecipe) -> TextStream:
        return TextStream(self._tokenizer, *recipe, self._pieces)


class _Replicas:
    def __init__(
        self,
        connection: _Connection,
        bundles: Mapping[str, Bundle],
        engines: Mapping[str, BaseEngine[Any]],
    ) -> None:
        self._connection, self._engines = connection, engines
        self._texts = {name: _Text(each) for name, each in bundles.items() if each.manifest.cache}
        self._jobs: dict[int, Any] = {}  # by number. None while its grammar is compiled.
        self._numbers: dict[Any, int] = {}
        self._callers = WeakValueDictionary[int, Caller]()
        self._lock = threading.Lock()  # for the first two, and the order of what the thread gets
        self._compiler = start_compiler()
        self._thread = EngineThread(list(engines.values()), self._deliver, lambda _: _exit(1))
        self.is_leaving = False

    def run(self) -> NoReturn:
        self._thread.start()
        threading.Thread(target=self._report, name="octavo-status", daemon=True).start()
        while True:
            for kind, model, *order in self._connection.receive():
                if kind == messages.SUBMIT:
                    self._submit(model, *order)
                elif kind == messages.CANCEL:
                    self._cancel(model, *order)
                elif engine := self._engines.get(model):
                    engine.expect(*order)

    def status(self) -> Status:
        engines = {}
        for name, engine in self._engines.items():
            costs, lengths = engine.forecast.costs, engine.forecast.lengths
            engines[name] = EngineStatus(
                Report.of(engine), costs.learned, (lengths.count, lengths.table)
            )
        with self._lock:
            calls = {job.caller: number for job, number in self._numbers.items()}
        progress = [(n, messages.flatten_progress(caller.progress)) for caller, n in calls.items()]
        return Status(engines, progress, self._thread.step_started, self.is_leaving)

    def _submit(self, model: str, flat_caller: Flat, flat_jobs: dict[int, Flat]) -> None:
        if not (caller := self._callers.get(flat_caller[0])):
            caller = self._callers[flat_caller[0]] = messages.restore_caller(flat_caller)
        with self._lock:
            self._jobs |= dict.fromkeys(flat_jobs)
        if any(flat[-1] for flat in flat_jobs.values()):
            compiling = self._compiler.submit(self._start, model, caller, flat_jobs)
            # The server has compiled the same, so a failure is a fault of this process.
            compiling.add_done_callback(_fail_if_raised)
        else:
            self._start(model, caller, flat_jobs)

    def _start(self, model: str, caller: Caller, flat_jobs: dict[int, Flat]) -> None:
        jobs: dict[int, Any]
        if text := self._texts.get(model):
            makers = text.follow, cache(text.grammars.compile)
            wanted = ((n, flat) for n, flat in flat_jobs.items() if n in self._jobs)
            jobs = {n: messages.restore_job(flat, caller, *makers) for n, flat in wanted}
        else:
            jobs = {n: EncodingJob(f[0], f[1], caller, f[2]) for n, f in flat_jobs.items()}
        with self._lock:
            jobs = {number: job for number, job in jobs.items() if number in self._jobs}
            self._jobs |= jobs
            self._numbers |= {job: number for number, job in jobs.items()}
            self._thread.submit(self._engines[model], list(jobs.values()))

    def _cancel(self, model: str, numbers: list[int]) -> None:
        with self._lock:
            jobs = [job for number in numbers if (job := self._jobs.pop(number, None))]
            for job in jobs:
                del self._numbers[job]
            self._thread.cancel(self._engines[model], jobs)

    def _deliver(self, updates: list[Update[Any]]) -> None:
        flat = []
        with self._lock:
            for update in updates:
                if (number := self._numbers.get(update.job)) is not None:
                    flat.append(messages.flatten_update(number, update))
                    if update.is_last:
                        del self._jobs[number], self._numbers[update.job]
        self._connection.send(flat)

    def _report(self) -> None:
        """Also says that the process is alive."""
        sent, was_busy, steps = 0.0, False, 0
        while True:
            time.sleep(_BUSY_SECONDS)
            before, steps = steps, sum(e.forecast.costs.steps for e in self._engines.values())
            is_busy = bool(self._jobs) or steps > before
            if is_busy or was_busy or time.monotonic() > sent + _IDLE_SECONDS:
                self._connection.send(self.status())
                sent = time.monotonic()
            was_busy = is_busy


def main() -> None:
    if sys.platform == "linux":  # while it loads, or holds the GIL, it reads no end of file
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    connection = _Connection()
    start: Start = connection.receive()
    if os.getppid() != start.server_pid:  # it ended before there was a signal to send
        _exit(0)
    settings, placement = start.settings, start.placement
    start_logging(settings.log_format, settings.log_level)
    if placement.cpus:
        os.sched_setaffinity(0, placement.cpus)  # before any thread that computes is made
    try:
        bundles = _open_bundles(start)
        engines = load_engines(
            bundles, settings, placement, lambda: start.cache_shares, start.open_backend
        )
    except (BundleError, DeviceError, StartError, OSError, MemoryError) as error:
        connection.send(Started({}, error=str(error) or f"{start.name} ran out of memory"))
        _exit(1)
    replicas = _Replicas(connection, bundles, engines)
    # A service manager may signal every process at once, and open calls should still drain.
    signal.signal(signal.SIGTERM, lambda *_: setattr(replicas, "is_leaving", True))
    collect_seldom()
    never = threading.Event()
    keep_heap_small(until=never)
    if placement.device == "cpu" and not settings.threads:
        share_cores(until=never)
    cpus = f", on CPUs {','.join(map(str, sorted(placement.cpus)))}" if placement.cpus else ""
    logger.info("%s is process %d%s", start.name, os.getpid(), cpus)
    sizes = {n: (e.backend.limits, e.backend.pages, e.forecast.pages) for n, e in engines.items()}
    connection.send(Started(sizes, replicas.status()))
    replicas.run()


def _open_bundles(start: Start) -> dict[str, Bundle]:
    bundles, faults = {}, {}
    for name in start.placement.models:
        folder, digest = start.bundles[name]
        try:
            if (bundle := Bundle(folder)).manifest.digest != digest:
                raise BundleChangedError(
                    f"{folder} is no longer the bundle that the server started with."
                )
            bundles[name] = bundle
        except (BundleError, OSError) as error:
            faults[name] = error
    for name, fault in faults.items():
        if not (start.is_restart and bundles):
            raise fault
        logger.error("%s goes on without %s: %s", start.name, name, fault)
    return bundles


def _fail_if_raised(work: Future[None]) -> None:
    if error := work.exception():
        _fail(error)


def _fail(error: BaseException) -> NoReturn:
    logger.error("A replica failed", exc_info=error)
    _exit(1)


def _exit(status: int) -> NoReturn:
    """A normal exit would wait for a step that is stuck."""
    logging.shutdown()
    os._exit(status)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        _fail(error)
