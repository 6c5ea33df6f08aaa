"""Opens a file's bytes with FFmpeg, chooses its sound track, and reads how long that is."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from octavo.model.errors import InputError, InputTooLongError
from octavo.server.limits import MAX_AUDIO_SECONDS

FIELD = "audio"
_KNOWN = "WAV, FLAC, MP3, Ogg, M4A or WebM"
# Other formats are playlists and scripts, which name files and URLs. No protocol could open those.
# The codecs' list keeps FFmpeg from decoding a video's frames or a cover to learn their size.
_CODECS = (
    *("aac", "ac3", "eac3", "alac", "amrnb", "amrwb", "flac", "gsm_ms", "mp2", "mp2float", "mp3"),
    *("mp3float", "opus", "speex", "vorbis"),
    *sorted(name for name in av.codecs_available if name.startswith(("pcm_", "adpcm_"))),
)
_ONLY_THESE_BYTES = {
    "format_whitelist": "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,caf,amr",
    "protocol_whitelist": "none",
    "codec_whitelist": ",".join(_CODECS),
}
_UNKNOWN_SIZE = 0x7F00_0000  # a WAV from a pipe has about 2 or 4 GiB in its header
# A first frame with no sound: a name, flags, and by the last of those, a count of frames.
_MP3_HEADER = re.compile(rb"(?:Xing|Info)\0\0\0[\1\3\5\7\x09\x0b\x0d\x0f](.{4})", re.DOTALL)
_LONGEST_MP3_FRAME = 1441  # bytes
_LAST_FRAME_SECONDS = 0.5  # a video's last frame may not say how long it lasts


class Lengths(NamedTuple):
    """In seconds, without decoding."""

    expected: float
    promised: float  # by its header, or else 0


def read_lengths(data: bytes) -> Lengths:
    """Too long a recording is refused here, unless its header hides that."""
    with opened(data) as (file, stream):
        stated = float((stream.duration or 0) * (stream.time_base or 0))
        stated = stated or max(0, (file.duration or 0) - (file.start_time or 0)) / av.time_base
        packets, promised = file.demux(stream), 0.0
        # For these two, FFmpeg may have gone by the first frames' bit rate.
        if file.format.name == "mp3":
            check_length(promised := min(stated, _mp3_header_seconds(data, next(packets))))
        elif file.format.name != "aac":
            check_length(stated)
            if stream.duration or len(file.streams) == 1:
                # FFmpeg has already taken off what a WAV lacks.
                promised = stated * max(1, _stated_bytes(data) / len(data))
            elif stated:
                promised = _promise_of_video(file, stream)
        if 0 < stated <= MAX_AUDIO_SECONDS:
            return Lengths(stated, promised)
        ticks, tick = 0, float(stream.time_base or 0)
        for packet in packets:
            ticks += packet.duration or 0
            check_length(ticks * tick)
        return Lengths(ticks * tick, promised)


@contextmanager
def opened(data: bytes) -> Iterator[tuple[InputContainer, av.AudioStream]]:
    if not data:
        raise InputError(FIELD, "is empty")
    # A recorder that was stopped leaves its header behind its sound. A tag may follow a whole WAV.
    rest = data[(end := _stated_bytes(data)) : end + 4096]
    is_stale = len(rest) == 4096 and b"ID3" not in rest[:16]
    options = _ONLY_THESE_BYTES | ({"ignore_length": "1"} if is_stale else {})
    try:
        # Closing the reader frees the bytes, which PyAV's cycles would otherwise keep.
        with (
            io.BytesIO(data) as reader,
            av.open(reader, "r", container_options=options, metadata_errors="ignore") as file,
        ):
            yield file, _choose_track(file)
    except (av.FFmpegError, ValueError, OverflowError):
        message = (
            f"is damaged or cut, or is not {_KNOWN}. Convert any other format to one of those."
        )
        raise InputError(FIELD, message) from None


def _choose_track(file: InputContainer) -> av.AudioStream:
    """The default, as a player would. No other stands in for it, since that may be a dub."""

    def merits(track: av.AudioStream) -> tuple[bool, bool]:
        is_supported = bool(track.codec_context) and track.codec_context.name in _CODECS
        return Disposition.default in track.disposition, is_supported

    if not (tracks := file.streams.audio):
        raise InputError(FIELD, "has no sound track")
    track = max(tracks, key=merits)
    if not merits(track)[1]:
        codec = f" ({track.codec_context.codec.long_name})" if track.codec_context else ""
        place = f" in sound track {tracks.index(track) + 1}" * (len(tracks) > 1)
        raise InputError(FIELD, f"has a codec that is not supported{codec}{place}. Send {_KNOWN}.")
    return track


def _mp3_header_seconds(data: bytes, first: "av.Packet[av.AudioStream]") -> float:
    """FFmpeg drops this for a guess by size, where tags or padding make the file larger."""
    end = first.pos or 0
    if not (header := _MP3_HEADER.search(data, max(0, end - _LONGEST_MP3_FRAME), end)):
        return 0
    ticks = int.from_bytes(header[1]) * (first.duration or 0) - (first.stream.start_time or 0)
    return float(ticks * (first.time_base or 0))


def _promise_of_video(file: InputContainer, track: av.AudioStream) -> float:
    """Matroska has one length for all its tracks. The file is cut if none of them reaches it."""
    ends = dict.fromkeys(range(len(file.streams)), 0.0)
    for packet in file.demux():
        if packet.pts is not None:
            end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
            ends[packet.stream_index] = max(ends[packet.stream_index], end)
    start = (file.start_time or 0) / av.time_base
    lacking = (file.duration or 0) / av.time_base - max(ends.values())
    return ends[track.index] - start + lacking if lacking > _LAST_FRAME_SECONDS else 0


def _stated_bytes(data: bytes) -> int:
    """By a WAV's header. Any other file is taken to be as long as it is."""
    size = int.from_bytes(data[4:8], "little")
    return 8 + size if data.startswith(b"RIFF") and size < _UNKNOWN_SIZE else len(data)


def check_length(seconds: float) -> None:
    if seconds > MAX_AUDIO_SECONDS:
        message = f"is longer than the limit of {MAX_AUDIO_SECONDS / 3600:g} hours. Split it."
        raise InputTooLongError(FIELD, message)
