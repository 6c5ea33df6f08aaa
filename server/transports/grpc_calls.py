"""A gRPC call: it reads one request, has it answered, and sends the reply or the failure."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NoReturn
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2

from octavo.proto.v1 import SIZE_HEADER
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.status import DETAILS_TRAILER, status_details
from octavo.server.errors import CallError
from octavo.server.service.calls import ID_HEADER, Call
from octavo.server.service.service import Service
from octavo.server.transports import methods
from octavo.server.transports.client_waits import ClientWaits
from octavo.server.transports.failures import let_go, spread
from octavo.server.transports.gathering import Gathering
from octavo.server.transports.responding import respond
from octavo.server.transports.uploads import UploadPace

Context = grpc.aio.ServicerContext[bytes, bytes]

SERVICE = pb.DESCRIPTOR.services_by_name["InferenceService"].full_name
# A draining server refuses calls for this long, while proxies read its health. Then it sends its
# clients away. Three waits outlast that, so a fourth attempt always goes to another server.
REFUSAL_SECONDS = 1.0
_DRAINING_PUSHBACK_MS = (450, 550)
_PUSHBACK_MS = (50, 250)  # spread, so that refused clients do not return together
_NO_RETRY = -1
_USABLE_SHARE = 0.9  # of a call's remaining time: gRPC rounds a timeout up, and a retry must travel

_details = lru_cache(64)(status_details)  # an overloaded server says the same many times


@dataclass(slots=True)
class _Exchange:
    service: Service
    call: Call
    context: Context
    connection: str
    waits: ClientWaits
    _first_write: asyncio.Future[None] | None = None

    async def receive(self, kind: type[Message]) -> Any:
        if (data := await self._next_message()) is None:
            raise asyncio.CancelledError  # it hung up, or gRPC has refused a message for its size
        self.call.size = len(data)
        return _parse(kind, data)

    async def receive_rest(self, kind: type[Message]) -> AsyncIterator[Any]:
        pace = UploadPace(self.waits.timeout)
        while (data := await pace.wait_for(self._next_message())) is not None:
            pace.count(len(data))
            yield _parse(kind, data)

    async def send(self, reply: Message) -> None:
        write: Awaitable[None] = self.context.write(reply.SerializeToString())
        if not self._first_write:  # it carries the headers, so no status can follow until it ends
            self._first_write = asyncio.ensure_future(write)
            # Reading its error keeps a hang-up out of the log.
            self._first_write.add_done_callback(lambda done: done.cancelled() or done.exception())
            write = asyncio.shield(self._first_write)
        await self._waiting_for_client(write)

    async def fail(self, error: CallError) -> None:
        """A client that has stalled may leave this waiting, so it lets go of the call's data."""
        let_go(error)
        if error.delay:
            await asyncio.sleep(error.delay)
        with suppress(grpc.aio.InternalError):  # the client has hung up
            if self._first_write:
                await self._first_write
            await abort(self.context, error, self.call)

    async def _next_message(self) -> bytes | None:
        given = self.call.headers.get(SIZE_HEADER, "")
        stated = int(given[:18]) if given.isdecimal() else None
        with suppress(EOFError):
            return await self.service.intake.messages.read(self.connection, stated, self._read)
        return None

    async def _read(self) -> bytes:
        data = await self._waiting_for_client(self.context.read())
        if not isinstance(data, bytes):
            raise EOFError
        return data

    async def _waiting_for_client(self, transfer: Awaitable[Any]) -> Any:
        try:
            return await self.waits.within_timeout(transfer)
        except grpc.aio.InternalError as error:  # how a hang-up ends a blocked write
            raise asyncio.CancelledError from error


def _parse(kind: type[Message], data: bytes) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError as error:
        raise CallError(
            "INVALID_FIELD", f"The message is no {kind.__name__}, or its text is not UTF-8"
        ) from error


def add_methods(server: grpc.aio.Server, service: Service, client_timeout: float) -> None:
    """Every method is registered as a stream of bytes, which is the same on the wire.

    So a key is checked before the request is read, and a reply that the client does not take
    still counts against the queue.
    """

    gathering, waits = Gathering(), ClientWaits(client_timeout)

    def handler(name: str) -> "grpc.RpcMethodHandler[bytes, bytes]":
        kind = getattr(pb, f"{name}Request")

        async def answer(exchange: _Exchange) -> None:
            with service.serving(exchange.call):
                if turn := gathering.turn(exchange.call.arrival, service.open_calls):
                    await turn
                rest = partial(exchange.receive_rest, kind)
                await respond(service, exchange.call, exchange.receive(kind), exchange.send, rest)

        async def handle(_: object, context: Context) -> None:
            timeout, peer = context.time_remaining(), context.peer()
            call = Call.arriving(name, headers_of(context), timeout, _host_of(peer))
            exchange = _Exchange(service, call, context, peer, waits)
            context.set_trailing_metadata(((ID_HEADER, call.id),))
            try:
                await answer(exchange)
            except CallError as error:
                await exchange.fail(error)
            except asyncio.CancelledError as error:
                let_go(error)
                raise

        return grpc.stream_stream_rpc_method_handler(handle)

    handlers = {name: handler(name) for name in (*methods.METHODS, methods.LIST_MODELS)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])


def headers_of(context: Context) -> dict[str, str]:
    pairs: Any = context.invocation_metadata()
    return {name: value for name, value in pairs if isinstance(value, str)}


@lru_cache(1024)
def _host_of(peer: str) -> str:
    """From `ipv4:127.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
    return unquote(peer.partition(":")[2].rpartition(":")[0]).strip("[]")


async def abort(context: Context, error: CallError, call: Call | None = None) -> NoReturn:
    code, message = grpc.StatusCode[error.status], str(error)
    details = _details(error.status, error.reason, message, error.field)
    trailers: list[tuple[str, str | bytes]] = [(ID_HEADER, call.id)] if call else []
    if code is grpc.StatusCode.UNAVAILABLE:
        wait = _pushback_ms(error)
        # A client would sleep into its deadline, and its caller would never hear of the refusal.
        if call and wait > 1000 * (call.deadline - time.monotonic()) * _USABLE_SHARE:
            details, wait = details + _retry_info(wait), _NO_RETRY  # joined messages are merged
        trailers.append(("grpc-retry-pushback-ms", str(wait)))
    await context.abort(code, message, (*trailers, (DETAILS_TRAILER, details)))


def _retry_info(milliseconds: int) -> bytes:
    status, info = status_pb2.Status(), error_details_pb2.RetryInfo()
    info.retry_delay.FromMilliseconds(milliseconds)
    status.details.add().Pack(info)
    return bytes(status.SerializeToString())


def _pushback_ms(error: CallError) -> int:
    if error.retry_after is not None:
        return spread(error.retry_after)
    return random.randint(*_DRAINING_PUSHBACK_MS if error.reason == "DRAINING" else _PUSHBACK_MS)
