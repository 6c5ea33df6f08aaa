"""Writes segments as subtitles."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from octavo.server.documents.subtitles import escape_cue

FORMATS = "srt", "vtt"


class Timed(Protocol):
    @property
    def start(self) -> float: ...

    @property
    def end(self) -> float: ...

    @property
    def text(self) -> str: ...


def write_subtitles(segments: Iterable[Timed], kind: str) -> Iterator[str]:
    """A cue for each segment, as it comes."""
    if kind == "vtt":
        yield "WEBVTT\n\n"
    for number, segment in enumerate(segments, 1):
        times = " --> ".join(_clock(each, kind) for each in (segment.start, segment.end))
        name = f"{number}\n" if kind == "srt" else ""
        yield f"{name}{times}\n{escape_cue(' '.join(segment.text.split()), kind)}\n\n"


def _clock(seconds: float, kind: str) -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    point = "," if kind == "srt" else "."
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"
