"""One HTTP call: its body on the way in, and its reply, events or error on the way out."""

import asyncio
import io
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from pydantic import BaseModel
from pydantic_core import to_json

from octavo.proto.v1 import MAX_MESSAGE_BYTES
from octavo.server.errors import CallError
from octavo.server.service.calls import ID_HEADER, Call
from octavo.server.service.intake import Room
from octavo.server.service.service import Service
from octavo.server.transports import within
from octavo.server.transports.failures import spread
from octavo.server.transports.http.bodies import Body, parse

T = TypeVar("T")

JSON, EVENTS, FORM = "application/json", "text/event-stream", "multipart/form-data"
WARNINGS_HEADER = "x-warnings"  # their kinds, for a reply that is not JSON
_SMALL_BYTES = 4096  # so few are converted faster than they reach another thread
_WRITE_BYTES = 2**18  # at a time, so that a reply that is not taken still holds its place


@dataclass(frozen=True)
class Route:
    path: str
    method: str  # the gRPC method that it is counted as
    summary: str
    respond: Callable[["Exchange"], Awaitable[None]]
    reply: type[BaseModel]
    body: type[Body] | None = None  # without one it is a GET
    event: type[BaseModel] | None = None  # of a stream
    names: Mapping[str, str] = field(default_factory=dict)  # its own, for the service's fields
    takes: str = JSON  # the body's media type
    texts: tuple[str, ...] = ()  # the media types that it may give in place of its reply


@dataclass(slots=True)
class Exchange:
    service: Service
    call: Call
    request: web.Request
    client_timeout: float
    response: web.StreamResponse = field(default_factory=web.StreamResponse)
    _is_between_events: bool = False

    async def receive(
        self, kind: type[Body], convert: Callable[[Any], Any] = lambda body: body
    ) -> Any:
        """The call must be routed with no wait after this, as nothing counts its bytes between."""
        # Another site's page may send a form, but not JSON.
        if self.request.content_type != JSON or hdrs.CONTENT_ENCODING in self.request.headers:
            raise CallError("INVALID_FIELD", f"Send the body uncompressed, as Content-Type: {JSON}")
        if (self.request.content_length or 0) > MAX_MESSAGE_BYTES:
            raise _too_large()
        with self.service.intake.bodies.receiving() as room:
            try:
                data = await self._read(room)
            except (web.RequestPayloadError, HttpProcessingError) as error:
                raise CallError("INVALID_FIELD", "The body's chunks are malformed") from error
            self.call.size = len(data)
            return await self.off_loop(len(data), partial(_parse, kind, convert, data))

    async def off_loop(self, size: int, work: Callable[[], T]) -> T:
        """For work that grows with so many bytes."""
        return await self.service.lanes.run("loop" if size < _SMALL_BYTES else "worker", work)

    async def send(self, reply: bytes, kind: str = JSON) -> None:
        self.response.content_length = len(reply)
        await self._write(kind, reply)

    async def send_event(self, data: bytes) -> None:
        await self._write(EVENTS, b"data: " + data + b"\n\n")

    async def fail(self, error: CallError, names: Mapping[str, str]) -> web.StreamResponse:
        if error.delay:
            await asyncio.sleep(error.delay)
        name, bracket, index = (error.field or "").partition("[")
        param = names.get(error.field or "") or (
            names.get(name, name) + ("" if index == "0]" else bracket + index)
            if name in names
            else error.field
        )
        message = f"{param}: {error.detail}" if param else error.detail
        reply = error_reply(error.http_status, message, error.reason, param)
        if error.retry_after is not None:
            wait = spread(error.retry_after)
            reply.headers[hdrs.RETRY_AFTER] = str(math.ceil(wait / 1000))
            reply.headers["retry-after-ms"] = str(wait)
        if not self.response.prepared:
            reply.headers[ID_HEADER] = self.call.id
            return reply
        with suppress(CallError):
            can_tell = self._is_between_events and error.reason != "CLIENT_STALLED"
            if can_tell and isinstance(reply.body, bytes):
                await self.send_event(reply.body)
                return self.response
        if self.request.transport:
            self.request.transport.abort()  # closing would wait for the client to take the rest
        return self.response

    async def _read(self, room: Room) -> bytes:
        content, data, spent = self.request.content, io.BytesIO(), 0.0
        while not content.at_eof():
            if not (part := content.read_nowait()):
                asked = time.monotonic()  # a wait for room is not the client's time
                part = await self._waiting_for_client(content.readany(), spent)
                spent += time.monotonic() - asked
            if data.tell() + len(part) > MAX_MESSAGE_BYTES:
                raise _too_large()
            await self.service.intake.bodies.add(room, data.write(part))
        return data.getvalue()

    async def _write(self, kind: str, data: bytes) -> None:
        async def write() -> None:
            if not self.response.prepared:
                self.response.content_type = kind
                if kind not in (JSON, EVENTS):  # which are UTF-8 by definition
                    self.response.charset = "utf-8"
                    self.response.headers["X-Content-Type-Options"] = "nosniff"
                self.response.headers.update({ID_HEADER: self.call.id, "Cache-Control": "no-store"})
                await self.response.prepare(self.request)
            for start in range(0, len(data), _WRITE_BYTES):
                self._is_between_events = kind == EVENTS and start + _WRITE_BYTES >= len(data)
                await self.response.write(data[start : start + _WRITE_BYTES])

        await self._waiting_for_client(write())

    async def _waiting_for_client(self, transfer: Awaitable[T], spent: float = 0) -> T:
        try:
            return await within(self.client_timeout, transfer, spent)
        except ConnectionError as error:
            raise asyncio.CancelledError from error


def error_reply(status: int, message: str, reason: str, param: str | None = None) -> web.Response:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"error": {"message": message, "type": kind, "param": param, "code": reason}}
    reply = web.Response(status=status, body=to_json(error), content_type=JSON)
    if status == 401:
        reply.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
    if status == 503:
        reply.headers[hdrs.RETRY_AFTER] = "1"
    if reason in ("DRAINING", "CLIENT_STALLED"):
        reply.force_close()  # so that a retry may reach another server
    return reply


def _parse(kind: type[Body], convert: Callable[[Any], T], data: bytes) -> T:
    return convert(parse(kind, data))


def _too_large() -> CallError:
    return CallError(
        "MESSAGE_TOO_LARGE", f"A request may have {MAX_MESSAGE_BYTES} bytes at most. Split it."
    )
