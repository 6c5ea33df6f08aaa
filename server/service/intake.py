"""The bytes of requests that are being received, and have yet to reach a model's queue.

A large request waits for room, unread, and its sender is held back by flow control. An HTTP body
can be paused at any byte. A gRPC message cannot, so it needs all of its room before it is read.
"""

import asyncio
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from octavo.proto.v1 import MAX_MESSAGE_BYTES, SMALL_MESSAGE_BYTES

_WATCH_SECONDS = 0.1
_FLOWING_BYTES = 2**20  # by which memory grows in that time, while large messages do arrive


class Intake:
    def __init__(self, capacity: int) -> None:
        self.bodies = Bodies(capacity // 2)
        self.messages = Messages(capacity // 2)


@dataclass(eq=False, slots=True)
class Room:
    """What one request holds."""

    size: int = 0


class Bodies:
    """Counts bytes as they come, so a client that only announces a body holds nothing.

    Once it is full, one body at a time runs on to its end, or the parts would wait for ever.
    """

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._finishing: Room | None = None
        self._has_changed = asyncio.Event()

    @contextmanager
    def receiving(self) -> Iterator[Room]:
        room = Room()
        try:
            yield room
        finally:
            self._free += room.size
            if self._finishing is room:
                self._finishing = None
            self._has_changed.set()

    async def add(self, room: Room, size: int) -> None:
        """Counts a part that has come, and returns when the next may be read."""
        room.size += size
        self._free -= size
        while room.size > SMALL_MESSAGE_BYTES and self._free < 0:
            self._finishing = self._finishing or room
            if self._finishing is room:
                return
            self._has_changed.clear()
            await self._has_changed.wait()


class Messages:
    """gRPC shows neither a message's size nor its progress, until it has the whole of it.

    So one whose sender gives no size is taken to be of the largest. Most such are small, and three
    rules keep them moving: the newest goes first, a backlog that proves small is read ever more at
    a time, and a read loses its room when nothing is arriving.
    """

    def __init__(self, capacity: int, memory: Callable[[], int] | None = None) -> None:
        self._capacity = max(capacity, MAX_MESSAGE_BYTES)
        self._memory = memory or _resident_bytes
        self._used = self._extra = 0
        self._reading: dict[Room, None] = {}  # oldest first, as are those that wait
        self._waiting: dict[Room, asyncio.Future[None]] = {}
        self._watch: asyncio.TimerHandle | None = None
        self._has_delivered = False  # a large message, since the watch was set

    async def enter(self, size: int | None) -> Room:
        """Returns when the message may be read. `leave` must follow."""
        room = Room(MAX_MESSAGE_BYTES if size is None else min(size, MAX_MESSAGE_BYTES))
        if room.size <= SMALL_MESSAGE_BYTES:
            return room
        self._waiting[room] = turn = asyncio.get_running_loop().create_future()
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            self.leave(room, None)
            raise
        return room

    def leave(self, room: Room, size: int | None) -> None:
        """With the message's real size, if it came."""
        if size is not None and size > SMALL_MESSAGE_BYTES:
            self._has_delivered, self._extra = True, 0
        elif size is not None and room is next(iter(self._reading), None):
            self._extra += room.size  # it has overtaken no read that may be large
        self._waiting.pop(room, None)
        self._release(room)

    def _release(self, room: Room) -> None:
        if room in self._reading:
            del self._reading[room]
            self._used -= room.size
        self._admit()

    def _admit(self) -> None:
        while self._waiting:
            room = next(reversed(self._waiting))
            if self._used + room.size > self._capacity + self._extra:
                self._keep_watch()
                return
            if not (turn := self._waiting.pop(room)).cancelled():
                self._reading[room] = None
                self._used += room.size
                turn.set_result(None)
        self._extra = 0

    def _keep_watch(self) -> None:
        if not self._watch:
            self._has_delivered = False
            loop = asyncio.get_running_loop()
            self._watch = loop.call_later(_WATCH_SECONDS, self._pass_over_stalled, self._memory())

    def _pass_over_stalled(self, memory: int) -> None:
        """The read goes on, uncounted, until it ends or --client-timeout does."""
        self._watch = None
        is_flowing = self._has_delivered or self._memory() - memory > _FLOWING_BYTES
        if self._waiting and self._reading and not is_flowing:
            self._release(next(iter(self._reading)))
        self._admit()


def _resident_bytes() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    return 0
