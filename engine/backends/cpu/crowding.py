"""Has the kernels use fewer threads while other processes take the cores.

Threads spin as they wait for each other, so one that has lost its core stalls the rest.
"""

import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

from octavo.engine.backends.cgroups import read
from octavo.engine.backends.cpu.library import library_path, limit_threads
from octavo.engine.backends.sessions import start_threads

SAMPLE_SECONDS = 0.2
_RETRY_SECONDS = 8  # others may only be filling cores that they would have to give back
_MOST_OF_A_CORE = 0.7


class Sample(NamedTuple):
    """Running totals, in seconds."""

    time: float
    spare: float  # of the allowed CPUs: all that other processes did not use
    waited: float | None  # by this process's threads, for a CPU


def take_sample(with_waits: bool) -> Sample:
    """The waits take a file for each thread, which is too slow to read while all is well."""
    cpus, now = {f"cpu{cpu}" for cpu in os.sched_getaffinity(0)}, time.monotonic()
    rows = (line.split() for line in read(Path("/proc/stat")).splitlines())
    busy = sum(sum(map(int, row[1:4])) for row in rows if row[0] in cpus)  # user, nice and system
    others = busy / os.sysconf("SC_CLK_TCK") - time.process_time()
    spare = now * len(cpus) - others
    if not with_waits:
        return Sample(now, spare, None)
    threads = (read(task / "schedstat").split() for task in Path("/proc/self/task").iterdir())
    return Sample(now, spare, sum(int(row[1]) for row in threads if row) / 1e9)


class Crowding:
    def __init__(self, threads: int, first: Sample) -> None:
        self._threads = self._width = threads
        self._last, self._retry_at = first, 0.0
        self.is_crowded = False  # if so, the next sample needs its waits

    def width(self, sample: Sample) -> int:
        """The threads to use from now on."""
        last, self._last = self._last, sample
        seconds = sample.time - last.time
        spare = int((sample.spare - last.spare) / seconds + _MOST_OF_A_CORE)
        self.is_crowded = spare < self._threads
        if sample.waited is None or last.waited is None:
            width = self._threads
        elif self._width == self._threads:
            # Both must show: its own threads also wait for each other, and others may give way.
            waiting = int((sample.waited - last.waited) / seconds + 1 - _MOST_OF_A_CORE)
            width, self._retry_at = self._threads - waiting, sample.time + _RETRY_SECONDS
        else:
            width = self._width if sample.time < self._retry_at else self._threads
        self._width = min(self._threads, max(1, width, spare))
        return self._width


def share_cores(until: threading.Event) -> None:
    """Keeps watch on a thread of its own."""

    def watch() -> None:
        crowding = Crowding(threads, take_sample(with_waits=False))
        while not until.wait(SAMPLE_SECONDS):
            width = crowding.width(take_sample(with_waits=crowding.is_crowded))
            limit_threads(width if width < threads else None)

    if (
        (threads := start_threads()) > 1
        and library_path()
        and Path("/proc/self/schedstat").exists()
    ):
        threading.Thread(target=watch, name="octavo-cores", daemon=True).start()
