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
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import cache, partial
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from octavo.engine.base import BaseEngine
from octavo.engine.jobs import Caller, EncodingJob, Update
from octavo.engine.scheduling.shares import Horizon
from octavo.model.bundle import Bundle
from octavo.model.errors import BundleChangedError
from octavo.server.errors import LOAD_FAULTS
from octavo.server.logs import start_logging
from octavo.server.models.heap import collect_seldom, give_back_soon, keep_heap_small
from octavo.server.models.loading import Order
from octavo.server.models.replicas import messages
from octavo.server.models.replicas.base import Report
from octavo.server.models.replicas.engines import Faults, HostedEngines
from octavo.server.models.replicas.messages import EngineStatus, Flat, Loaded, Opened, Start, Status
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

    def __init__(self, bundle: Bundle, is_in_fleet: bool) -> None:
        self._tokenizer = tokenizer = bundle.tokenizer.output
        self._pieces = Pieces(tokenizer, bundle.manifest.vocabulary_size)
        self.grammars = Grammars(bundle, Spelling(tokenizer), is_in_fleet)

    def follow(self, recipe: TextRecipe) -> TextStream:
        return TextStream(self._tokenizer, *recipe, self._pieces)


class _Replicas:
    """A model is known by the number of its version."""

    def __init__(self, connection: _Connection, start: Start) -> None:
        self._connection, self._name, self._is_fleet = connection, start.name, start.host.is_fleet
        self._texts: dict[int, _Text] = {}
        self._page_bytes: dict[int, int] = {}
        self._jobs: dict[int, Any] = {}  # by number. None while its grammar is compiled.
        self._numbers: dict[Any, int] = {}
        self._callers = WeakValueDictionary[int, Caller]()
        self._lock = threading.Lock()  # for those two, and the order of what the thread gets
        self._compiler = start_compiler()
        self._hosted = HostedEngines(start.host, self._deliver, lambda _: _exit(1))
        self._thread = self._hosted.thread
        self.is_leaving = False

    def run(self) -> NoReturn:
        threading.Thread(target=self._report, name="octavo-status", daemon=True).start()
        handlers: dict[int, Callable[..., None]] = {
            messages.SUBMIT: self._submit,
            messages.CANCEL: self._cancel,
            messages.EXPECT: self._expect,
            messages.LOAD: self._load,
            messages.UNLOAD: self._unload,
            messages.RESIZE: self._hosted.resize_cache,
        }
        while True:
            for kind, *order in self._connection.receive():
                handlers[kind](*order)

    def _load(self, orders: Sequence[Order]) -> None:
        self._hosted.load(orders, self._open_bundle, partial(self._tell_loaded, orders))

    def _open_bundle(self, order: Order) -> Bundle:
        if (bundle := Bundle(order.folder)).manifest.digest != order.digest:
            raise BundleChangedError(
                f"{order.folder} is no longer the bundle that the server started with."
            )
        if bundle.manifest.cache:
            self._texts[order.number] = _Text(bundle, self._is_fleet)
            self._page_bytes[order.number] = bundle.manifest.layout.page_bytes
        return bundle

    def _tell_loaded(self, orders: Sequence[Order], faults: Faults) -> None:
        outcomes: dict[int, Opened | str] = {}
        for number in (order.number for order in orders):
            page_bytes = self._page_bytes.pop(number, 0)
            if fault := faults.get(number):
                self._texts.pop(number, None)
                if not isinstance(fault, (*LOAD_FAULTS, MemoryError)):
                    logger.error("A model failed to load", exc_info=fault)
                outcomes[number] = str(fault) or f"{self._name} ran out of memory"
            else:
                engine = self._hosted.engines[number]
                limits, pages = engine.backend.limits, engine.backend.pages
                outcomes[number] = Opened(limits, pages, engine.forecast.pages, pages * page_bytes)
        self._connection.send(Loaded(outcomes, self._status(self._hosted.engines)))

    def _unload(self, model: int) -> None:
        def forget() -> None:
            self._texts.pop(model, None)
            give_back_soon()

        self._hosted.unload(model, forget)

    def _expect(self, model: int, horizon: Horizon) -> None:
        if engine := self._hosted.engines.get(model):
            engine.expect(horizon)

    def _status(self, engines: Mapping[int, BaseEngine[Any]]) -> Status:
        statuses = {}
        for number, engine in engines.items():
            costs, lengths = engine.forecast.costs, engine.forecast.lengths
            learned = costs.learned, (lengths.count, lengths.table)
            statuses[number] = EngineStatus(
                Report.of(engine), *learned, engine in self._thread.failed
            )
        with self._lock:
            calls = {job.caller: number for job, number in self._numbers.items()}
        progress = [(n, messages.flatten_progress(caller.progress)) for caller, n in calls.items()]
        return Status(statuses, progress, self._thread.step_started, self.is_leaving)

    def _submit(self, model: int, flat_caller: Flat, flat_jobs: dict[int, Flat]) -> None:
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

    def _start(self, model: int, caller: Caller, flat_jobs: dict[int, Flat]) -> None:
        jobs: dict[int, Any]
        if text := self._texts.get(model):
            makers = text.follow, cache(text.grammars.compile)
            wanted = ((n, flat) for n, flat in flat_jobs.items() if n in self._jobs)
            jobs = {n: messages.restore_job(flat, caller, *makers) for n, flat in wanted}
        elif model not in self._hosted.engines:  # they were cancelled, and it has been closed since
            return
        else:
            jobs = {n: EncodingJob(f[0], f[1], caller, f[2]) for n, f in flat_jobs.items()}
        with self._lock:
            jobs = {number: job for number, job in jobs.items() if number in self._jobs}
            self._jobs |= jobs
            self._numbers |= {job: number for number, job in jobs.items()}
            if jobs:
                self._thread.submit(self._hosted.engines[model], list(jobs.values()))

    def _cancel(self, model: int, numbers: list[int]) -> None:
        with self._lock:
            jobs = [job for number in numbers if (job := self._jobs.pop(number, None))]
            for job in jobs:
                del self._numbers[job]
            if jobs:
                self._thread.cancel(self._hosted.engines[model], jobs)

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
        """Also says that the process is alive. Idle models are left out of the frequent ones."""
        sent, steps, were_busy = 0.0, dict[int, int](), set[int]()
        while True:
            time.sleep(_BUSY_SECONDS)
            engines, before = self._hosted.engines, steps
            steps = {number: each.forecast.costs.steps for number, each in engines.items()}
            busy = {n for n, each in engines.items() if each.is_busy or steps[n] != before.get(n)}
            if time.monotonic() > sent + _IDLE_SECONDS:
                self._connection.send(self._status(engines))
                sent = time.monotonic()
            elif lately := (busy | were_busy) & engines.keys():
                self._connection.send(self._status({n: engines[n] for n in lately}))
            were_busy = busy


def main() -> None:
    if sys.platform == "linux":  # while it loads, or holds the GIL, it reads no end of file
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    connection = _Connection()
    start: Start = connection.receive()
    if os.getppid() != start.server_pid:  # it ended before there was a signal to send
        _exit(0)
    settings, placement, *_ = start.host
    start_logging(settings.log_format, settings.log_level)
    if placement.cpus:
        os.sched_setaffinity(0, placement.cpus)  # before any thread that computes is made
    collect_seldom()
    keep_heap_small(until=threading.Event())
    replicas = _Replicas(connection, start)
    # A service manager may signal every process at once, and open calls should still drain.
    signal.signal(signal.SIGTERM, lambda *_: setattr(replicas, "is_leaving", True))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    cpus = f", on CPUs {','.join(map(str, sorted(placement.cpus)))}" if placement.cpus else ""
    logger.info("%s is process %d%s", start.name, os.getpid(), cpus)
    replicas.run()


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
