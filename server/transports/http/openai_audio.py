"""OpenAI's audio routes: transcriptions and translations."""

import math
from functools import partial
from itertools import count
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from pydantic_core import to_json

from octavo.model.language_codes import spoken_name
from octavo.model.log_mel import FRAME_RATE
from octavo.server.errors import CallError, invalid
from octavo.server.speech import subtitles
from octavo.server.tasks.transcribe import Listening, Transcribe, Transcript
from octavo.server.transports.http.exchange import FORM, JSON, WARNINGS_HEADER, Exchange, Route
from octavo.server.transports.http.forms import receive_form
from octavo.server.transports.http.openai_replies import Warned
from octavo.server.transports.http.openai_requests import Empty, OpenAiRequest, only

_NAMES = {"audio": "file", "translate": "model"}
_MEDIA_TYPES = {"text": "text/plain", "srt": "application/x-subrip", "vtt": "text/vtt"}


class AudioRequest(OpenAiRequest):
    file: bytes = Field(description="The recording: WAV, FLAC, MP3, Ogg, M4A or WebM.")
    language: str = Field("", description="What is spoken, such as de. Detected unless given.")
    prompt: str = Field("", description="Text in the style wanted, with the spelling of names.")
    response_format: Literal["json", "text", "srt", "verbose_json", "vtt"] = Field(
        "json", description="verbose_json, srt and vtt have the segments' times."
    )
    temperature: float | None = Field(
        None, description="Of a window's first try. One that fails is tried at higher ones."
    )
    num_beams: int | None = Field(None, description="Searches with this many beams.")
    timestamps: bool = Field(True, description="Without them, each window is one segment.")
    fallback: bool = Field(True, description="Tries a window again while it loops or is unsure.")
    stream: bool = Field(False, description="Sends each window's text as an event.")
    timestamp_granularities: list[Literal["segment"]] | None = Field(
        None, description="Only segment. Words have no times."
    )
    chunking_strategy: Annotated[str | None, only("auto")] = Field(None, description="Only auto.")
    include: Empty = None


class AudioSegment(BaseModel):
    id: int = Field(description="Counts the segments from 0.")
    seek: int = Field(description="Its start, in hundredths of a second.")
    start: float = Field(description="In seconds.")
    end: float = Field(description="In seconds.")
    text: str = Field(description="With the space that parts it from the one before.")
    tokens: list[int] = Field(description="Those of its text and its timestamps.")
    temperature: float = Field(description="Of the try that was kept.")
    avg_logprob: float = Field(description="Of its window's tokens. Below -1 it is a poor guess.")
    compression_ratio: float = Field(description="Of its window's text. Above 2.4 that loops.")
    no_speech_prob: float = Field(description="That its window has no speech, by the model.")


class AudioUsage(BaseModel):
    type: Literal["duration"] = Field(default="duration", description="Says what is counted.")
    seconds: int = Field(description="Of the recording, rounded up.")


class AudioText(Warned):
    text: str = Field(description="All that was said.")
    usage: AudioUsage = Field(description="How much was heard.")


class VerboseAudioText(AudioText):
    """With any response_format but verbose_json, it has only text, usage and warnings."""

    task: Literal["transcribe", "translate"] | None = Field(None, description="By the route.")
    language: str | None = Field(None, description="The text's, such as english.")
    duration: float | None = Field(None, description="Of the recording, in seconds.")
    segments: list[AudioSegment] | None = Field(None, description="The text, with its times.")


class AudioEvent(Warned):
    type: Literal["transcript.text.delta", "transcript.text.done"] = Field(
        description="Says what this is."
    )
    delta: str | None = Field(default=None, description="In a delta, the text that it adds.")
    text: str | None = Field(default=None, description="In the last event, all the text.")
    segments: list[AudioSegment] = Field(description="Those that it adds.")


async def _respond(translates: bool, exchange: Exchange) -> None:
    form = await receive_form(exchange, AudioRequest)
    try:
        await _transcribe(exchange, form, translates)
    except CallError as error:  # not by the route's `names`, which would rename the form's fields
        if error.field not in _NAMES:
            raise
        raise CallError(error.reason, error.detail, _NAMES[error.field]) from error


async def _transcribe(exchange: Exchange, form: AudioRequest, translates: bool) -> None:
    service, call, kind = exchange.service, exchange.call, form.response_format
    model = service.route(call, form.model, Transcribe, form.priority)
    if form.stream and kind not in ("json", "text"):
        raise invalid("stream", f"needs the response_format json or text, and not {kind}")
    listening = Listening(translate=translates, **form.model_dump(include={*Listening._fields}))
    task = partial(Transcribe, model, form.file, listening)
    if form.stream:
        events = _Events(exchange)
        await events.add(await service.run(call, task(events.add), lambda last: last))
        await events.finish()
        return
    reply = await service.run(call, task(), partial(_write, kind, translates))
    if call.warnings:  # which text and subtitles have no place for
        kinds = dict.fromkeys(each.kind for each in call.warnings)
        exchange.response.headers[WARNINGS_HEADER] = ", ".join(kinds)
    await exchange.send(reply, _MEDIA_TYPES.get(kind, JSON))


def _write(kind: str, translates: bool, transcript: Transcript) -> bytes:
    if kind in subtitles.FORMATS:
        return "".join(subtitles.write_subtitles(transcript.segments, kind)).encode()
    if kind == "text":
        return f"{transcript.text}\n".encode()
    usage = AudioUsage(seconds=math.ceil(transcript.duration))
    warnings = [each._asdict() for each in transcript.warnings]
    plain = AudioText(text=transcript.text, usage=usage, warnings=warnings)
    if kind == "json":
        return to_json(plain)
    verbose = VerboseAudioText(
        **dict(plain),
        task="translate" if translates else "transcribe",
        language=spoken_name("en" if translates else transcript.language),
        duration=transcript.duration,
        segments=_segments_of(transcript, count()),
    )
    return to_json(verbose)


def _segments_of(transcript: Transcript, numbers: "count[int]") -> list[AudioSegment]:
    return [
        AudioSegment(
            id=next(numbers),
            seek=round(each.start * FRAME_RATE),
            tokens=each.token_ids,
            **each._asdict(),
        )
        for each in transcript.segments
    ]


class _Events:
    def __init__(self, exchange: Exchange) -> None:
        self._send, self._numbers, self._texts = exchange.send_event, count(), list[str]()

    async def add(self, part: Transcript) -> None:
        if not (part.segments or part.warnings):
            return
        self._texts.append(part.text)
        event = AudioEvent(
            type="transcript.text.delta",
            delta=part.text,
            segments=_segments_of(part, self._numbers),
            warnings=[each._asdict() for each in part.warnings],
        )
        await self._send(to_json(event, exclude_none=True))

    async def finish(self) -> None:
        text = "".join(self._texts)
        event = AudioEvent(type="transcript.text.done", text=text, segments=[])
        await self._send(to_json(event, exclude_none=True))
        await self._send(b"[DONE]")


ROUTES = [
    Route(
        f"/v1/audio/{name}",
        "Transcribe",
        summary,
        partial(_respond, name == "translations"),
        VerboseAudioText,
        AudioRequest,
        AudioEvent,
        takes=FORM,
        texts=(*_MEDIA_TYPES.values(),),
    )
    for name, summary in {
        "transcriptions": "Writes down what a recording says.",
        "translations": "Writes down in English what a recording says.",
    }.items()
]
