"""Accepts HTTP connections, and makes room for them when open files run short.

asyncio's own server would log a traceback, and set a timer, for each one that it cannot accept.
"""

import asyncio
import logging
import math
import socket
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from octavo.server.transports.open_files import files_for_connections
from octavo.server.transports.tls import Tls

logger = logging.getLogger(__name__)

_BACKLOG = 2048
_RETRY_SECONDS, _WARNING_SECONDS = 0.1, 60


class Acceptor:
    def __init__(self, listener: socket.socket, tls: Tls | None) -> None:
        self._listener, self._tls = listener, tls
        self._tasks: set[asyncio.Task[None]] = set()
        self._busy: dict[web.RequestHandler, object] = {}  # with the task of its request
        self._warned_at = -math.inf

    def start(self, server: web.Server) -> None:
        self._listener.setblocking(False)
        self._listener.listen(_BACKLOG)
        self._keep(asyncio.create_task(self._accept(server)))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._listener.close()

    @web.middleware
    async def mark_busy(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Until the request's task ends, which is after its reply is written."""
        connection, task = request.protocol, asyncio.current_task()
        assert task

        def unmark(_: object) -> None:
            if self._busy.get(connection) is task:
                del self._busy[connection]

        self._busy[connection] = task
        task.add_done_callback(unmark)
        return await handler(request)

    async def _accept(self, server: web.Server) -> None:
        while True:
            try:
                connection = await self._next(server)
            except ConnectionError:
                continue
            except OSError as error:
                self._make_room(server, str(error.strerror))
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._keep(asyncio.create_task(self._connect(server, connection)))

    async def _next(self, server: web.Server) -> socket.socket:
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            # A new file takes the lowest free number, so all below it are open.
            if connection.fileno() < files_for_connections():
                return connection
            with connection:
                has_room = self._make_room(server, "Few open files are left")
                await asyncio.sleep(0)  # a transport's file is closed in the loop's next turn
                moved = connection.dup()  # to a number that was freed, by us or by a client
                if has_room or moved.fileno() < files_for_connections():
                    return moved
                moved.close()

    async def _connect(self, server: web.Server, connection: socket.socket) -> None:
        with suppress(OSError):  # a failed handshake
            loop = asyncio.get_running_loop()
            context = self._tls.context if self._tls else None
            await loop.connect_accepted_socket(server, connection, ssl=context)

    def _make_room(self, server: web.Server, cause: str) -> bool:
        """Closes the oldest connection that has no call, if there is one."""
        if (now := asyncio.get_running_loop().time()) > self._warned_at + _WARNING_SECONDS:
            self._warned_at = now
            logger.warning("%s, so idle HTTP connections are closed. Raise `ulimit -Hn`.", cause)
        for each in server.connections:
            transport = each.transport
            if transport and each not in self._busy and not transport.get_write_buffer_size():
                transport.abort()
                each.force_close()
                return True
        return False

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
