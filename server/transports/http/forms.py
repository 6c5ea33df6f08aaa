"""Reads a multipart form that has one recording."""

import asyncio
import io
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from aiohttp import BodyPartReader, hdrs, web
from aiohttp.http import HttpProcessingError

from octavo.model.errors import quoted
from octavo.server.errors import CallError, invalid
from octavo.server.service.queue import Share
from octavo.server.transports.http.bodies import B, validated
from octavo.server.transports.http.cors import UNLISTED, allowed_origin
from octavo.server.transports.http.exchange import FORM, Exchange
from octavo.server.transports.uploads import UploadPace

_FILE = "file"
_MOST_PARTS, _MOST_TEXT_BYTES = 64, 2**20
_READ_BYTES = 2**18
# aiohttp's reader has no one error for what it cannot parse.
_MALFORMED = ValueError, AssertionError, RuntimeError, KeyError
_BROKEN = HttpProcessingError, web.RequestPayloadError


class _Room:
    """A form's bytes count in a queue. In the intake they would keep other large bodies waiting."""

    def __init__(self, exchange: Exchange) -> None:
        self._queue_of = partial(exchange.service.queue_for_recordings, exchange.call)
        self._queue, self._held = self._queue_of(), Share()
        self._queue.check_size(exchange.request.content_length or 0)

    def take(self, size: int) -> None:
        self._queue.take_bytes(self._held, size)

    def move_to(self, model: str | None) -> None:
        size, self._queue = self.give_back(), self._queue_of(model)
        self.take(size)

    def give_back(self) -> int:
        size = self._held.bytes
        self._queue.give_back(self._held)
        return size


async def receive_form(exchange: Exchange, kind: type[B]) -> B:
    """The call must be routed with no wait after this, as nothing counts its bytes between."""
    request = exchange.request
    if request.content_type != FORM or hdrs.CONTENT_ENCODING in request.headers:
        raise CallError("INVALID_FIELD", f"Send the form uncompressed, as Content-Type: {FORM}")
    _check_origin(request)
    room = _Room(exchange)
    try:
        fields = await _read_fields(exchange, room)
    except ConnectionError as error:
        raise asyncio.CancelledError from error
    except (*_MALFORMED, *_BROKEN) as error:
        raise CallError("INVALID_FIELD", "The form is malformed, or was cut short") from error
    finally:
        exchange.call.size = room.give_back()
    return validated(kind, fields, strict=False)


async def _read_fields(exchange: Exchange, room: _Room) -> dict[str, Any]:
    reader, pace = await exchange.request.multipart(), UploadPace(exchange.client_timeout)
    fields: dict[str, Any] = {}
    for _ in range(_MOST_PARTS):
        if (part := await pace.wait_for(reader.next())) is None:
            return fields
        if not isinstance(part, BodyPartReader) or not part.name:
            raise ValueError("a part has no name")
        name, data = part.name, io.BytesIO()
        while not part.at_eof():
            pace.count(size := data.write(await pace.wait_for(part.read_chunk(_READ_BYTES))))
            room.take(size)
            if name != _FILE and data.tell() > _MOST_TEXT_BYTES:
                raise invalid(_plain(name), f"may have {_MOST_TEXT_BYTES} bytes at most")
        _add_field(fields, name, data.getvalue())
        if name == "model":
            room.move_to(fields[name])
    raise CallError("INVALID_FIELD", f"A form must have fewer than {_MOST_PARTS} parts")


def _add_field(fields: dict[str, Any], name: str, data: bytes) -> None:
    """An empty field counts as left out. One whose name ends in [] may repeat, and is a list."""
    try:
        value = data if name == _FILE else data.decode() or None
    except UnicodeDecodeError:
        raise invalid(_plain(name), f"must be UTF-8 text. A recording goes in {_FILE}.") from None
    if name.endswith("[]") and isinstance(fields.setdefault(name[:-2], []), list):
        fields[name[:-2]] += filter(None, [value])
    elif name.removesuffix("[]") in fields:
        raise invalid(_plain(name), "is given twice")
    else:
        fields[name] = value


def _plain(name: str) -> str:
    return quoted(name)[1:-1]


def _check_origin(request: web.Request) -> None:
    """A browser lets any site's page send a form, and does not ask the server first."""
    if (origin := request.headers.get(hdrs.ORIGIN)) is None or allowed_origin(request):
        return
    if (site := request.headers.get("Sec-Fetch-Site")) == "same-origin":
        return
    with suppress(ValueError):
        if site is None and urlsplit(origin).netloc == request.host:  # it is sent only with TLS
            return
    raise CallError("INVALID_FIELD", UNLISTED)
