"""The thread that owns the engines of a process. Work reaches it as messages."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from octavo.engine.base import BaseEngine
from octavo.engine.jobs import EngineFailedError, J, Update
from octavo.engine.shared_cache import SharedCache
from octavo.model.errors import BundleChangedError

logger = logging.getLogger(__name__)

# A streamed message costs about 0.1 ms of CPU, so a busy server joins tokens into fewer of them.
_PACE_PER_STREAM = 0.003
_SLOWEST_PACE = 0.05
# Where that work takes nothing from the model, time is left to deliver a chunk within the same.
_SLOWEST_HIDDEN_PACE = 0.03
_BATCHES_A_PACE = 8  # at most, since the event loop is faster at several chunks at once
# With fewer jobs a step is planned in no time, and planning it early would make a new job wait.
_OVERLAP_JOBS = 16
_NICENESS = 5  # which leaves it a quarter of a core that the loop would take whole

T = TypeVar("T")


def give_way_to_event_loop() -> None:
    """On a single core, calls would otherwise pile up in gRPC, unseen and unrefused."""
    # Only on Linux does niceness apply to the calling thread alone.
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) == 1:
        os.nice(_NICENESS)


class EngineThread:
    """Steps whichever busy engine has had the least time, for the priority of its calls.

    Both callbacks run on this thread: `deliver` at most twice a step, and `give_up` as the thread
    ends for a fault that it cannot recover from. If it `isolates`, a fault of one engine only puts
    that in `failed`.
    """

    def __init__(
        self,
        engines: Sequence[BaseEngine[Any]],
        deliver: Callable[[list[Update[Any]]], object],
        give_up: Callable[[Exception], object],
        isolates: bool = False,
    ) -> None:
        self.step_started = math.inf  # while it is in a step
        self.failed: set[BaseEngine[Any]] = set()
        self.shared_cache = SharedCache()
        self._busy: dict[BaseEngine[Any], None] = {}
        self._time_used, self._turn = dict.fromkeys(engines, 0.0), 0.0
        self._reported = dict.fromkeys(engines, 0.0)  # up to when its streams have
        # What is left to do for the last step, which may wait until the next is under way.
        self._updates: list[Update[Any]] = []
        self._timing: Callable[[], None] | None = None
        self._is_stopping = False
        self._last_turn: dict[BaseEngine[Any], float] = {}  # its end, for those that stayed busy
        self._deliver, self._give_up, self._isolates = deliver, give_up, isolates
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._errands: list[Callable[[], None]] = []  # which wait until no step is under way
        self._thread = threading.Thread(target=self._run, name="octavo-engine", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, stall_seconds: float) -> bool:
        """Waits for the current step, unless it is stuck. Returns whether the thread has ended."""
        self._inbox.put(partial(setattr, self, "_is_stopping", True))
        now = time.monotonic()
        self._thread.join(min(now, self.step_started) + stall_seconds - now)
        return not self._thread.is_alive()

    def submit(self, engine: BaseEngine[J], jobs: list[J]) -> None:
        self._inbox.put(partial(self._add_jobs, engine, jobs))

    def cancel(self, engine: BaseEngine[J], jobs: list[J]) -> None:
        self._inbox.put(partial(self._cancel_jobs, engine, jobs))

    def between_steps(self, work: Callable[[], T], may_stall: bool = False) -> Future[T]:
        """Work that `may_stall` is timed as a step is."""
        result = Future[T]()

        def errand() -> None:
            self.step_started = time.monotonic() if may_stall else math.inf
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)
            self.step_started = math.inf

        self._inbox.put(partial(self._errands.append, errand))
        return result

    def add(self, engine: BaseEngine[Any]) -> None:
        """This and `remove` must be called through `between_steps`."""
        self._time_used[engine] = self._reported[engine] = 0.0

    def remove(self, engine: BaseEngine[Any]) -> None:
        self._set_aside(engine)
        self.failed.discard(engine)
        del self._time_used[engine], self._reported[engine]

    def _run(self) -> None:
        try:
            give_way_to_event_loop()
            self._take_turns()
        except Exception as error:
            logger.exception("The engine failed")
            self._flush()
            self._give_up(error)

    def _take_turns(self) -> None:
        while self._wait_for_work():
            self._take_turn()
        self._flush()

    def _take_turn(self) -> None:
        engine = min(self.shared_cache.divide(self._busy), key=self._time_used.__getitem__)
        self._turn = max(self._turn, self._time_used[engine])
        weight = engine.weight
        if not self._overlaps(engine):
            self._flush()
        self.step_started = started = time.monotonic()
        try:
            self._step(engine)
        except Exception:
            if not self._isolates:
                raise
            self._abandon(engine)
            return
        finally:
            self.step_started = math.inf
        ended = time.monotonic()
        self._time_used[engine] += (ended - started) / weight
        if not engine.backend.is_asynchronous:
            self._report_streams(engine)
        elapsed = ended - self._last_turn.pop(engine, started)
        self._timing = partial(engine.time_step, ended - started, elapsed)
        if not self._overlaps(engine):
            self._flush()
        self.shared_cache.note_step(engine, ended)
        if engine.is_busy:
            self._last_turn[engine] = ended
        else:
            self._busy.pop(engine, None)

    @staticmethod
    def _overlaps(engine: BaseEngine[Any]) -> bool:
        return engine.backend.is_asynchronous and engine.running_count >= _OVERLAP_JOBS

    def _flush(self) -> None:
        if self._updates:
            updates, self._updates = self._updates, []
            self._deliver(updates)
        if self._timing:
            self._timing()
            self._timing = None

    def _report_streams(self, engine: BaseEngine[Any]) -> None:
        """So many that each reports once in the pace."""
        if not (streams := engine.stream_count):
            return
        now, is_hidden = time.monotonic(), engine.backend.is_asynchronous
        pace = min(_SLOWEST_HIDDEN_PACE if is_hidden else _SLOWEST_PACE, _PACE_PER_STREAM * streams)
        count = min(streams, int(streams * (now - self._reported[engine]) / pace))
        if count == streams:
            self._reported[engine] = now
        elif not is_hidden or count < streams / _BATCHES_A_PACE:
            return
        else:
            self._reported[engine] += pace * count / streams
        self._updates += engine.report_streams(count)

    def _wait_for_work(self) -> bool:
        """False means stop."""
        while True:
            self._read_inbox()
            while self._errands:
                self._flush()
                self._errands.pop(0)()
            if self._is_stopping or self._busy:
                return not self._is_stopping
            self._flush()
            self._inbox.get()()

    def _read_inbox(self) -> None:
        while not self._inbox.empty():
            self._inbox.get()()

    def _add_jobs(self, engine: BaseEngine[J], jobs: list[J]) -> None:
        if engine in self.failed or engine not in self._time_used:
            self._updates += [Update(job, error=EngineFailedError()) for job in jobs]
            return
        for job in jobs:
            engine.add(job)
        if engine.is_busy and engine not in self._busy:
            # An idle engine saves up no time, or it would now shut the others out.
            self._time_used[engine] = max(self._time_used[engine], self._turn)
            self._busy[engine] = None

    def _cancel_jobs(self, engine: BaseEngine[J], jobs: list[J]) -> None:
        for job in jobs if engine in self._busy else ():
            engine.cancel(job)
        if not engine.is_busy:
            self._busy.pop(engine, None)
            self._last_turn.pop(engine, None)

    def _abandon(self, engine: BaseEngine[Any]) -> None:
        """Its state may be anything, so none of its methods is trusted to end its jobs."""
        logger.exception("A model's engine failed. The other models go on.")
        self._set_aside(engine)
        self.failed.add(engine)
        self._updates += engine.take_updates()
        self._updates += [Update(job, error=EngineFailedError()) for job in engine.jobs]

    def _set_aside(self, engine: BaseEngine[Any]) -> None:
        self._busy.pop(engine, None)
        self._last_turn.pop(engine, None)
        self.shared_cache.remove(engine)

    def _step(self, engine: BaseEngine[Any]) -> None:
        try:
            engine.submit_step()
        except Exception as error:
            self._recover(engine, error, was_submitted=False)
            return
        if engine.backend.is_asynchronous:  # so the host's work hides behind the device's
            self._updates += engine.take_updates()
            self._report_streams(engine)
            self._flush()
            if self._overlaps(engine):
                self._read_inbox()
                engine.plan_ahead()
        is_next = self._busy.keys() <= {engine}
        try:
            self._updates += engine.collect_step(is_next)
        except Exception as error:
            self._recover(engine, error, was_submitted=True)

    def _recover(self, engine: BaseEngine[Any], error: Exception, was_submitted: bool) -> None:
        if isinstance(error, BundleChangedError):  # each later step raises too; other models go on
            self._updates += engine.fail_all(error)
            return
        if not (was_submitted or engine.running):
            raise error  # no request's leaving would fix it, so it would fail for ever
        logger.error("A step failed", exc_info=error)
        self._updates += engine.fail_running(error)
        self._flush()
        engine.backend.probe()  # no page is held now, so the probe may write to any
        logger.warning("The model passed its probe after the failed step, and serves on")
