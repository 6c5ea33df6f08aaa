"""Transcribe as a stream both ways: a recording's parts come in, and its segments go out."""

import io
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial

from google.protobuf.message import Message

from octavo.proto.v1 import inference_pb2 as pb
from octavo.server.errors import invalid
from octavo.server.service.calls import Call
from octavo.server.service.service import Service
from octavo.server.tasks.transcribe import Transcribe, Transcript
from octavo.server.transports import messages, methods


async def transcribe(
    service: Service,
    call: Call,
    request: Awaitable[pb.TranscribeRequest],
    rest: AsyncIterable[pb.TranscribeRequest],
    send: Callable[[Message], Awaitable[None]],
) -> None:
    """The call is routed by its first message, so one that cannot run is not made to upload."""

    def write(part: Transcript) -> Message:
        reply = messages.write_transcript(part)
        reply.warnings.extend(messages.write_warnings(part.warnings))
        return methods.completed(reply, call)

    first = await request
    model = service.route(call, first.model, Transcribe, first.priority)
    with io.BytesIO(first.audio) as audio:
        audio.seek(0, io.SEEK_END)
        async for part in rest:
            _check_agrees(part, first)
            service.take_upload(call, audio.write(part.audio))
        task = partial(Transcribe, model, audio.getvalue(), messages.read_listening(first))
    stream_to = (lambda part: send(write(part))) if first.stream else None
    await send(await service.run(call, task(stream_to), write))


def _check_agrees(part: pb.TranscribeRequest, first: pb.TranscribeRequest) -> None:
    for field, value in part.ListFields():
        if field.name != "audio" and value != getattr(first, field.name):
            raise invalid(field.name, "must be set in the first message")
