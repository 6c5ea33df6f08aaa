"""The limit on open files, of which each connection takes one."""

import os
import resource
from contextlib import suppress

_SPARE = 64  # for worker processes, imports and the like
_ENOUGH = 2**20  # where the hard limit is infinite, which a soft one cannot be
_STANDARD_ERROR = 2


def raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower limit that it does not report
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def files_for_connections() -> int:
    """Connections must leave the rest free, or calls that are open would fail."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _ENOUGH if soft == resource.RLIM_INFINITY else soft - min(_SPARE, soft // 4)


def fill_standard_streams() -> None:
    """Or the event loop's own files would take their numbers, and it aborts on closing those."""
    while (file := os.open(os.devnull, os.O_RDWR)) <= _STANDARD_ERROR:
        os.set_inheritable(file, True)
    os.close(file)
