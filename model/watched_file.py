"""A file that stays open, and that notices when its content may no longer be what was hashed."""

import ctypes
import os
import select
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from octavo.model.digests import file_digest
from octavo.model.errors import BundleChangedError

_IN_MODIFY = 2
_CLOCK_TICK = 0.02  # file times advance in steps of up to half of this, or else of whole seconds


class _Stamp(NamedTuple):
    """A write changes the times before the content, and nobody can set `changed` back."""

    size: int
    modified: int
    changed: int


class WatchedFile:
    """Any thread may check it. It is the open file: a rename or a removal leaves it as it is.

    A chmod, a link, a removal and a touch change the times as a write does. To tell them apart the
    file is hashed again, and inotify reports a write that has been undone by then.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_unreadable = ctypes.c_bool()  # for whoever maps it to set, in a signal handler
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._writes = _watch_writes(self.fileno())
        if self._writes is not None:
            weakref.finalize(self, os.close, self._writes)
        self._hashing = threading.Lock()
        self._fault = ""
        self._verified = self._stamp()
        self.size, self.digest = self._verified.size, self._hash(self._verified)

    def fileno(self) -> int:
        return self._file.fileno()

    def check(self) -> None:
        """Raises if a change is known. It leaves a doubt to another thread, and so never waits."""
        if self._is_in_doubt() and not self._hashing.locked():
            threading.Thread(target=self._settle_doubt, name="octavo-digest", daemon=True).start()

    def confirm(self) -> None:
        """Raises unless all that was read of it so far is right. A doubt makes it wait."""
        if self._is_in_doubt():
            self._settle_doubt()
            self._raise_any_fault()

    def _is_in_doubt(self) -> bool:
        self._raise_any_fault()
        try:
            stamp = self._stamp()
            if stamp != self._verified and self._was_written(stamp):
                self._fault = "was written to"
        except OSError as error:
            self._fault = f"became unreadable ({error.strerror})"
        self._raise_any_fault()
        return stamp != self._verified

    def _settle_doubt(self) -> None:
        with self._hashing:
            try:
                if self._fault or (stamp := self._stamp()) == self._verified:
                    return
                if self._hash(stamp) == self.digest and not self._was_written(stamp):
                    self._verified = stamp
                else:
                    self._fault = "was written to"
            except OSError as error:
                self._fault = f"became unreadable ({error.strerror})"

    def _raise_any_fault(self) -> None:
        if self._fault or self.is_unreadable:
            raise BundleChangedError(
                f"{self.path} {self._fault or 'was cut short or became unreadable'} while it was "
                "in use. Serve a whole bundle again. To replace one that is served, write a new "
                "folder and rename it."
            )

    def _stamp(self) -> _Stamp:
        status = os.fstat(self.fileno())
        return _Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def _was_written(self, stamp: _Stamp) -> bool:
        if stamp.size != self._verified.size:
            return True
        if self._writes is None:  # then a touch cannot be told from a write that was undone
            return stamp.modified != self._verified.modified
        events = select.poll()
        events.register(self._writes, select.POLLIN)
        return bool(events.poll(0))  # they are never read, so the answer stays

    def _hash(self, stamp: _Stamp) -> str:
        """Any write that this misses leaves another stamp."""
        tick = _CLOCK_TICK if stamp.changed % 10**9 else 2
        time.sleep(min(tick, max(0, stamp.changed / 1e9 + tick - time.time())))
        with suppress(OSError):  # it takes the inode's lock, and so waits for a write under way
            self._file.seek(0, os.SEEK_DATA)
        return file_digest(self._file)


def _watch_writes(file: int) -> int | None:
    """A descriptor that is readable after any write. None where the system has none to give."""
    libc = ctypes.CDLL(None)
    events: int = libc.inotify_init1(os.O_CLOEXEC)
    if events < 0:
        return None
    if libc.inotify_add_watch(events, b"/proc/self/fd/%d" % file, _IN_MODIFY) < 0:
        os.close(events)
        return None
    return events
