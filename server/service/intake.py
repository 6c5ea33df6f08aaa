"""The bytes of requests that are being received, and have yet to reach a model's queue.

A large request waits for room, unread, and its sender is held back by flow control. An HTTP body
can be paused at any byte. A gRPC message cannot, so it needs all of its room before it is read.
"""

import asyncio
import mmap
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from octavo.proto.v1 import MAX_MESSAGE_BYTES, SMALL_MESSAGE_BYTES

_WATCH_SECONDS = 0.1
_FLOWING_BYTES = 2**20  # by which memory grows in that time, while large messages do arrive
_REST_SECONDS = 0.02
_KNOWN_CONNECTIONS = 4096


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

    So one whose sender gives no size is taken to be of the largest. Most such are small, and these
    rules keep them moving. First goes one from a connection whose last was small, and then the
    newest. A backlog that proves small is read ever more at a time. And a read loses its room when
    nothing is arriving.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = max(capacity, MAX_MESSAGE_BYTES)
        self._used = self._extra = self._rests = 0
        self._reading: dict[Room, None] = {}  # oldest first, as are the next three
        self._likely_small: dict[Room, asyncio.Future[None]] = {}
        self._others: dict[Room, asyncio.Future[None]] = {}
        self._small_senders: OrderedDict[str, None] = OrderedDict()
        self._is_watching = False
        self._has_delivered = False  # a large message, since the watch began

    async def read(
        self, connection: str, stated: int | None, receive: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        room = Room(MAX_MESSAGE_BYTES if stated is None else min(stated, MAX_MESSAGE_BYTES))
        if room.size <= SMALL_MESSAGE_BYTES:
            return await receive()
        is_likely_small = stated is None and connection in self._small_senders
        self._small_senders.pop(connection, None)  # it vouches for one message only
        line = self._likely_small if is_likely_small else self._others
        try:
            line[room] = turn = asyncio.get_running_loop().create_future()
            self._admit()
            await turn
            data = await receive()
            if len(data) <= SMALL_MESSAGE_BYTES:
                self._note_small(room, connection)
            else:
                self._note_large()
            return data
        finally:
            line.pop(room, None)
            self._release(room)

    def _note_small(self, room: Room, connection: str) -> None:
        if room is next(iter(self._reading), None):  # it has overtaken no read that may be large
            self._extra += room.size
        self._small_senders[connection] = None
        if len(self._small_senders) > _KNOWN_CONNECTIONS:
            self._small_senders.popitem(last=False)

    def _note_large(self) -> None:
        """Copying it holds the loop. A rest follows, as a small call needs many of its turns."""

        def resume() -> None:
            self._rests -= 1
            self._admit()

        self._has_delivered, self._extra = True, 0
        self._rests += 1
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_later, _REST_SECONDS, resume)  # from when it has been parsed

    def _release(self, room: Room) -> None:
        if room in self._reading:
            del self._reading[room]
            self._used -= room.size
        self._admit()

    def _admit(self) -> None:
        while line := self._likely_small or self._others:
            room = next(reversed(line))
            if self._rests or self._used + room.size > self._capacity + self._extra:
                self._watch()
                return
            if not (turn := line.pop(room)).cancelled():
                self._reading[room] = None
                self._used += room.size
                turn.set_result(None)
        self._extra = 0

    def _watch(self) -> None:
        if not self._is_watching:
            self._is_watching, self._has_delivered = True, False
            check = partial(self._pass_over_stalled, _resident_bytes())
            asyncio.get_running_loop().call_later(_WATCH_SECONDS, check)

    def _pass_over_stalled(self, memory: int) -> None:
        """The read goes on, uncounted, until it ends or --client-timeout does."""
        self._is_watching = False
        is_flowing = self._has_delivered or _resident_bytes() - memory > _FLOWING_BYTES
        if (self._likely_small or self._others) and self._reading and not is_flowing:
            self._release(next(iter(self._reading)))
        self._admit()


def _resident_bytes() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    return 0
