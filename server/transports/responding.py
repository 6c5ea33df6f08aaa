"""Answers a protobuf request of any method, for the transports that carry those."""

from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any

from google.protobuf.message import Message

from octavo.server.service.calls import Call
from octavo.server.service.service import Service
from octavo.server.transports import methods
from octavo.server.transports.transcribing import transcribe


async def respond(
    service: Service,
    call: Call,
    request: Awaitable[Any],
    send: Callable[[Message], Awaitable[None]],
    rest: Callable[[], AsyncIterable[Any]],
) -> None:
    """`send` gets the one reply, or each chunk of a stream. `rest` gives any later requests."""
    if call.method == methods.TRANSCRIBE:
        await transcribe(service, call, request, rest(), send)
    elif call.method == methods.STREAM:
        await methods.stream(service, call, request, send)
    elif call.method == methods.LIST_MODELS:
        await request
        await send(methods.list_models(service, call))
    else:
        await send(await methods.answer(service, call, request))
