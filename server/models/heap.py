"""Has glibc give freed memory back, which it would keep for each thread that once used it."""

import asyncio
import ctypes
import platform
import re
import time
from pathlib import Path

from octavo.engine.backends.cgroups import read

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGE = 4 * 2**20
_CHECK_SECONDS, _TRIM_SECONDS = 1, 30


def anonymous_bytes() -> int:
    """This process's memory that no file backs, or 0 where the system does not say."""
    found = re.search(r"RssAnon:\s*(\d+)", read(Path("/proc/self/status")))
    return 1024 * int(found[1]) if found else 0


async def keep_heap_small() -> None:
    """Runs until it is cancelled."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc, least = ctypes.CDLL(None), 0
    libc.mallopt(_MMAP_THRESHOLD, _LARGE)  # so large blocks go back as they are freed
    libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGE)
    grew_at = 0.0
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        size = anonymous_bytes()
        if size > least + 2 * _LARGE:
            grew_at = time.monotonic()
        # What made it grow is freed only later. A steady load is left alone.
        if time.monotonic() < grew_at + _TRIM_SECONDS:
            await asyncio.to_thread(libc.malloc_trim, 0)
            least = anonymous_bytes()
