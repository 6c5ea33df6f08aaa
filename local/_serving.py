"""In a LocalClient's process: loads the models, and takes each call to the service."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from google.protobuf.message import Message

from octavo.export.store import BundleStore
from octavo.local._messages import TIMED_OUT, Event, Failure, Order, Request, send
from octavo.local._wording import without_server
from octavo.proto.v1 import inference_pb2 as pb
from octavo.server.errors import CallError
from octavo.server.logs import exit_at_once
from octavo.server.models.heap import collect_seldom, keep_heap_small
from octavo.server.models.registry import Registry
from octavo.server.models.starting import load_models
from octavo.server.service.access import Access
from octavo.server.service.calls import Call
from octavo.server.service.inputs import InputLimits
from octavo.server.service.service import Service
from octavo.server.settings import Settings
from octavo.server.transports.failures import let_go
from octavo.server.transports.responding import respond

_WATCH_SECONDS = 0.1
# Of one call. So many vectors of 4,096 numbers are half of what one message can hold.
_LIMITS = InputLimits(inputs=2**16, messages=2**20)


async def serve(
    settings: Settings, connection: socket.socket, messages: Iterable[list[Order]], client_pid: int
) -> None:
    """It returns only by raising what kept the models from loading."""
    loop, has_hung_up, store = asyncio.get_running_loop(), asyncio.Event(), BundleStore()

    def listen() -> None:
        for orders in messages:  # none comes before the models have loaded
            loop.call_soon_threadsafe(calls.follow, orders)
        with suppress(RuntimeError):  # the loop is closed if they did not
            loop.call_soon_threadsafe(has_hung_up.set)

    async def wait_for_client_to_go() -> None:
        # A fork of the client may hold the socket open after the client has ended.
        while os.getppid() == client_pid and not hang_up.done():
            await asyncio.wait([hang_up], timeout=_WATCH_SECONDS)

    threading.Thread(target=listen, name="octavo-orders", daemon=True).start()
    hang_up = asyncio.create_task(has_hung_up.wait())
    leaving = asyncio.create_task(wait_for_client_to_go())
    with closing(Registry(settings)) as registry:
        loading = asyncio.create_task(load_models(registry, settings, store))
        await asyncio.wait([loading, leaving], return_when=asyncio.FIRST_COMPLETED)
        if leaving.done():
            store.close()
            exit_at_once(0)
        loading.result()
        service = Service(
            registry, settings, Access(None), report=lambda _: None, input_limits=_LIMITS
        )
        calls = _Calls(service, connection)
        collect_seldom()
        keep_heap_small(until=threading.Event())
        send(connection, None)
        while not leaving.done():
            registry.check(is_draining=False)
            await asyncio.wait([leaving], timeout=_WATCH_SECONDS)
    exit_at_once(0)


class _Calls:
    """The transport. It belongs to the event loop."""

    def __init__(self, service: Service, connection: socket.socket) -> None:
        self._service, self._connection = service, connection
        self._open: dict[int, asyncio.Task[None]] = {}
        self._events: list[Event] = []

    def follow(self, orders: list[Order]) -> None:
        for number, request in orders:
            if request:
                self._open[number] = asyncio.create_task(self._run(number, request))
            elif task := self._open.pop(number, None):
                task.cancel()

    async def _run(self, number: int, request: Request) -> None:
        timeout = None if request.deadline is None else request.deadline - time.monotonic()
        call = Call.arriving(request.method, {}, timeout)
        call.size, ending = len(request.parts[0]), None
        try:
            async with asyncio.timeout(timeout):
                with self._service.serving(call):
                    await self._answer(call, request.parts, partial(self._tell, number))
        except CallError as error:
            ending = Failure(error.status, error.reason, without_server(str(error)), error.field)
            let_go(error)
        except TimeoutError as error:
            ending = TIMED_OUT
            let_go(error)
        except asyncio.CancelledError as error:
            let_go(error)
            raise
        self._open.pop(number, None)
        self._tell(number, ending)

    async def _answer(self, call: Call, parts: list[bytes], tell: Callable[[bytes], None]) -> None:
        async def read() -> Any:
            return getattr(pb, f"{call.method}Request").FromString(parts.pop(0))

        async def read_rest() -> AsyncIterator[Any]:
            while parts:
                yield await read()

        async def reply(message: Message) -> None:
            tell(message.SerializeToString())

        await respond(self._service, call, read(), reply, read_rest)

    def _tell(self, number: int, event: bytes | Failure | None) -> None:
        """With the others of this turn of the event loop."""
        if not self._events:
            asyncio.get_running_loop().call_soon(self._flush)
        self._events.append((number, event))

    def _flush(self) -> None:
        events, self._events = self._events, []
        send(self._connection, events)  # a thread of the client's does nothing but take them
