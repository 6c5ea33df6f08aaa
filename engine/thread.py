"""The one thread that owns every engine. Work reaches it as messages."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from octavo.engine.base import BaseEngine
from octavo.engine.jobs import J, Update
from octavo.model.errors import BundleChangedError

logger = logging.getLogger(__name__)

# A streamed message costs about 0.1 ms of CPU, so a busy server joins tokens into fewer of them.
_PACE_PER_STREAM = 0.003
_SLOWEST_PACE = 0.05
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
        self._last_report = dict.fromkeys(engines, 0.0)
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
            self._give_up(error)

    def _take_turns(self) -> None:
        while self._read_inbox():
            engine = min((e for e in self._time_used if e.is_busy), key=self._time_used.__getitem__)
            # An idle engine saves up no time, or it would later shut the others out.
            turn = self._time_used[engine]
            self._time_used = {e: max(used, turn) for e, used in self._time_used.items()}
            weight = engine.weight
            self.step_started = started = time.monotonic()
            updates = self._step(engine)
            self.step_started, ended = math.inf, time.monotonic()
            self._time_used[engine] += (ended - started) / weight
            if not engine.backend.is_asynchronous and self._due_share(engine) >= 1:
                updates += self._report(engine, engine.stream_count)
            if updates:
                self._deliver(updates)
            engine.time_step(ended - started, ended - self._last_turn.pop(engine, started))
            if engine.is_busy:
                self._last_turn[engine] = ended

    def _due_share(self, engine: BaseEngine[Any]) -> float:
        """Of the streams, so that each reports once in the pace."""
        pace = min(_SLOWEST_PACE, _PACE_PER_STREAM * max(1, engine.stream_count))
        return min(1, (time.monotonic() - self._last_report[engine]) / pace)

    def _report(self, engine: BaseEngine[Any], count: int) -> list[Update[Any]]:
        self._last_report[engine] = time.monotonic()
        return engine.report_streams(count)

    def _read_inbox(self) -> bool:
        """Handles every message, waiting while there is no work. False means stop."""
        while not self._inbox.empty() or not any(engine.is_busy for engine in self._time_used):
            message = self._inbox.get()
            if message is None:
                return False
            engine, handle, jobs = message
            for job in jobs:
                handle(job)
            if not engine.is_busy:
                self._last_turn.pop(engine, None)
        return True

    def _step(self, engine: BaseEngine[Any]) -> list[Update[Any]]:
        try:
            engine.submit_step()
        except Exception as error:
            return self._recover(engine, error)
        # A few streams in each step, so that the event loop's work hides behind the device's.
        if engine.backend.is_asynchronous:
            count = int(self._due_share(engine) * engine.stream_count)
            if count and (updates := self._report(engine, count)):
                self._deliver(updates)
        try:
            return engine.collect_step()
        except Exception as error:
            return self._recover(engine, error)

    def _recover(self, engine: BaseEngine[Any], error: Exception) -> list[Update[Any]]:
        if isinstance(error, BundleChangedError):  # each later step raises too; other models go on
            return engine.fail_all(error)
        if not engine.running:
            raise error  # no request's leaving would fix it, so it would fail for ever
        logger.error("A step failed", exc_info=error)
        self._deliver(engine.fail_running(error))
        engine.backend.probe()  # no page is held now, so the probe may write to any
        logger.warning("The model passed its probe after the failed step, and serves on")
        return []
