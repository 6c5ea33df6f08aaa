"""Reads a multipart form that has one recording."""

import asyncio
import io
from collections.abc import Callable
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


async def receive_form(exchange: Exchange, kind: type[B]) -> B:
    """The call must be routed with no wait after this, as nothing counts its bytes between."""
    request, service = exchange.request, exchange.service
    if request.content_type != FORM or hdrs.CONTENT_ENCODING in request.headers:
        raise CallError("INVALID_FIELD", f"Send the form uncompressed, as Content-Type: {FORM}")
    _check_origin(request)
    # Not in the intake, where a long upload would keep every other large body waiting.
    queue, held = service.queue_for_recordings(exchange.call), Share()
    try:
        queue.check_size(request.content_length or 0)
        fields = await _read_fields(exchange, partial(queue.take_bytes, held))
        exchange.call.size = held.bytes
    except ConnectionError as error:
        raise asyncio.CancelledError from error
    except (*_MALFORMED, *_BROKEN) as error:
        raise CallError("INVALID_FIELD", "The form is malformed, or was cut short") from error
    finally:
        queue.give_back(held)
    return validated(kind, fields, strict=False)


async def _read_fields(exchange: Exchange, take_room: Callable[[int], None]) -> dict[str, Any]:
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
            take_room(size)
            if name != _FILE and data.tell() > _MOST_TEXT_BYTES:
                raise invalid(_plain(name), f"may have {_MOST_TEXT_BYTES} bytes at most")
        _add_field(fields, name, data.getvalue())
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
