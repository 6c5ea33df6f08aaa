"""Tunes the garbage collector, and has glibc give back the freed memory that it would keep."""

import ctypes
import gc
import platform
import re
import threading
import time
from pathlib import Path

from octavo.engine.backends.cgroups import read

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGE = 4 * 2**20
_CHECK_SECONDS, _TRIM_SECONDS = 1, 30
_CLOSING_SECONDS = 0.5  # within which an engine has let go of it
_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_YOUNG_OBJECTS = 8000  # at Python's 700, a busy server walks each call's objects several times


def anonymous_bytes() -> int:
    """This process's memory that no file backs, or 0 where the system does not say."""
    found = re.search(r"RssAnon:\s*(\d+)", read(Path("/proc/self/status")))
    return 1024 * int(found[1]) if found else 0


def collect_seldom() -> None:
    """A collection stops every stream. No cycle of what exists now will ever be freed."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)


def give_back_soon() -> None:
    """For when a model has been closed, whose cycles might hold its memory and its files."""

    def give_back() -> None:
        gc.collect()
        if _HAS_GLIBC:
            ctypes.CDLL(None).malloc_trim(0)

    timer = threading.Timer(_CLOSING_SECONDS, give_back)
    timer.daemon = True
    timer.start()


def keep_heap_small(until: threading.Event) -> None:
    """On a thread of its own."""
    if _HAS_GLIBC:
        threading.Thread(target=_trim, args=(until,), name="octavo-heap", daemon=True).start()


def _trim(until: threading.Event) -> None:
    libc, least = ctypes.CDLL(None), 0
    libc.mallopt(_MMAP_THRESHOLD, _LARGE)  # so large blocks go back as they are freed
    libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGE)
    grew_at = 0.0
    while not until.wait(_CHECK_SECONDS):
        size = anonymous_bytes()
        if size > least + 2 * _LARGE:
            grew_at = time.monotonic()
        # What made it grow is freed only later. A steady load is left alone.
        if time.monotonic() < grew_at + _TRIM_SECONDS:
            libc.malloc_trim(0)
            least = anonymous_bytes()
