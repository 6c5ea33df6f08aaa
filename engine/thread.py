"""The thread that owns the engines of a process. Work reaches it as messages."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

from octavo.engine.base import BaseEngine
from octavo.engine.jobs import J, Update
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

_Message = tuple[BaseEngine[Any], Callable[[Any], None], list[Any]]


def give_way_to_event_loop() -> None:
    """On a single core, calls would otherwise pile up in gRPC, unseen and unrefused."""
    # Only on Linux does niceness apply to the calling thread alone.
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) == 1:
        os.nice(_NICENESS)


class EngineThread:
    """Steps whichever busy engine has had the least time, for the priority of its calls.

    Both callbacks run on this thread: `deliver` at most twice a step, and `give_up` as the thread
    ends for a fault that it cannot recover from.
    """

    def __init__(
        self,
        engines: Sequence[BaseEngine[Any]],
        deliver: Callable[[list[Update[Any]]], object],
        give_up: Callable[[Exception], object],
    ) -> None:
        self.step_started = math.inf  # while it is in a step
        self._time_used = dict.fromkeys(engines, 0.0)
        self._reported = dict.fromkeys(engines, 0.0)  # up to when its streams have
        # What is left to do for the last step, which may wait until the next is under way.
        self._updates: list[Update[Any]] = []
        self._timing: Callable[[], None] | None = None
        self._is_stopping = False
        self._last_turn: dict[BaseEngine[Any], float] = {}  # its end, for those that stayed busy
        self._deliver, self._give_up = deliver, give_up
        self._inbox: SimpleQueue[_Message | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="octavo-engine", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, stall_seconds: float) -> bool:
        """Waits for the current step, unless it is stuck. Returns whether the thread has ended."""
        self._inbox.put(None)
        now = time.monotonic()
        self._thread.join(min(now, self.step_started) + stall_seconds - now)
        return not self._thread.is_alive()

    def submit(self, engine: BaseEngine[J], jobs: list[J]) -> None:
        self._inbox.put((engine, engine.add, jobs))

    def cancel(self, engine: BaseEngine[J], jobs: list[J]) -> None:
        self._inbox.put((engine, engine.cancel, jobs))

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
            engine = min((e for e in self._time_used if e.is_busy), key=self._time_used.__getitem__)
            # An idle engine saves up no time, or it would later shut the others out.
            turn = self._time_used[engine]
            self._time_used = {e: max(used, turn) for e, used in self._time_used.items()}
            weight = engine.weight
            if not self._overlaps(engine):
                self._flush()
            self.step_started = started = time.monotonic()
            self._step(engine)
            self.step_started, ended = math.inf, time.monotonic()
            self._time_used[engine] += (ended - started) / weight
            if not engine.backend.is_asynchronous:
                self._report_streams(engine)
            elapsed = ended - self._last_turn.pop(engine, started)
            self._timing = partial(engine.time_step, ended - started, elapsed)
            if not self._overlaps(engine):
                self._flush()
            if engine.is_busy:
                self._last_turn[engine] = ended
        self._flush()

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
        self._read_inbox()
        while not (self._is_stopping or any(engine.is_busy for engine in self._time_used)):
            self._flush()
            self._handle(self._inbox.get())
            self._read_inbox()
        return not self._is_stopping

    def _read_inbox(self) -> None:
        while not self._inbox.empty():
            self._handle(self._inbox.get())

    def _handle(self, message: _Message | None) -> None:
        if message is None:
            self._is_stopping = True
            return
        engine, handle, jobs = message
        for job in jobs:
            handle(job)
        if not engine.is_busy:
            self._last_turn.pop(engine, None)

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
        is_next = not any(other.is_busy for other in self._time_used if other is not engine)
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
