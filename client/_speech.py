"""A recording on its way to the server, and the transcript that comes back."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

from octavo.client._arguments import message_of, misfit
from octavo.client._results import CallWarning, copied, read_warnings
from octavo.proto.v1 import SMALL_MESSAGE_BYTES
from octavo.proto.v1 import inference_pb2 as pb

Audio = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO

RECORDING_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".caf"),
    *(".m4a", ".aac", ".amr", ".webm", ".mp4", ".mkv", ".mov"),
)
_PART_BYTES = SMALL_MESSAGE_BYTES // 2  # so that no message waits to be read


class SpeechArguments(TypedDict, total=False):
    """The fields of `TranscribeRequest`."""

    language: str | None
    translate: bool | None
    prompt: str | None
    timestamps: bool | None
    num_beams: int | None
    temperature: float | None
    fallback: bool | None


@dataclass(frozen=True, kw_only=True)
class Segment:
    """Times are seconds. The last four are of the window that it was heard in."""

    start: float
    end: float
    text: str  # with the space that parts it from the one before
    token_ids: list[int]
    avg_logprob: float
    no_speech_prob: float
    compression_ratio: float
    temperature: float


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """All of it, or from `transcribe_stream`, its next part."""

    text: str
    language: str  # that is spoken. Empty until one is detected.
    segments: list[Segment]
    duration: float  # of the whole recording, in seconds
    position: float  # up to where it has been heard
    model: str
    digest: str
    warnings: list[CallWarning] = field(default_factory=list)


class Upload(Iterator[pb.TranscribeRequest]):
    """A call's messages. What is wrong with an argument is raised before the call starts."""

    def __init__(self, audio: Audio, options: SpeechArguments, **fields: Any) -> None:
        if unknown := options.keys() - SpeechArguments.__annotations__.keys():
            known = ", ".join(SpeechArguments.__annotations__)
            raise TypeError(f"{min(unknown)}: is no option of transcribe. These are: {known}")
        self._first: pb.TranscribeRequest | None = message_of(
            pb.TranscribeRequest, **options, **fields
        )
        self._fault: Exception | None = None
        self._parts = _parts_of(audio)
        self._first.audio = next(self._parts, b"")
        self._size = self._first.ByteSize()

    def __next__(self) -> pb.TranscribeRequest:
        first, self._first = self._first, None
        try:
            return first or pb.TranscribeRequest(audio=next(self._parts))
        except (OSError, ValueError) as error:
            self._fault = error
            raise

    @contextmanager
    def sending(self) -> Iterator[None]:
        """gRPC only cancels a call whose file could not be read. This raises the cause."""
        try:
            yield
        finally:
            if self._fault:
                raise self._fault

    def ByteSize(self) -> int:
        """Of its largest message, as a single request would say."""
        return max(self._size, _PART_BYTES + 8)


def _parts_of(audio: Any) -> Iterator[bytes]:
    if isinstance(audio, str | os.PathLike):
        with Path(audio).open("rb") as file:
            yield from _parts_of(file)
    elif isinstance(audio, bytes | bytearray | memoryview):
        yield from _parts_of(io.BytesIO(audio))
    elif hasattr(audio, "read") and not isinstance(audio, io.TextIOBase):
        while part := audio.read(_PART_BYTES):
            yield part
    else:
        remedy = "Save samples as a WAV file first." if hasattr(audio, "shape") else ""
        raise misfit("audio", "a path, a file's bytes or an open binary file", audio, remedy)


def read_transcript(response: pb.TranscribeResponse) -> Transcript:
    segments = [copied(Segment, each, token_ids=[*each.token_ids]) for each in response.segments]
    return copied(
        Transcript, response, segments=segments, warnings=read_warnings(response.warnings)
    )
