"""Turns a file's bytes into mono sound at 16 kHz, with FFmpeg. Only this needs the extra."""

import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from octavo.model.errors import InputError, InputTooLongError
from octavo.model.log_mel import SAMPLE_RATE, Samples
from octavo.server.limits import MAX_AUDIO_CHANNELS, MAX_AUDIO_SECONDS, SAMPLE_RATES

_FIELD = "audio"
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
_MOST_BAD_PACKETS = 2  # in a row. Tags between MP3s that were joined are such, and lose no sound.


class Lengths(NamedTuple):
    """In seconds, without decoding."""

    expected: float
    promised: float  # by its header, or else 0


def read_lengths(data: bytes) -> Lengths:
    """Too long a recording is refused here, unless its header hides that."""
    with _opened(data) as (file, stream):
        stated = float((stream.duration or 0) * (stream.time_base or 0))
        stated = stated or (file.duration or 0) / av.time_base
        # Without a header, which also gives a start, FFmpeg goes by the first frames' bit rate.
        is_guess = file.format.name in ("mp3", "aac") and not stream.start_time
        if 0 < stated <= MAX_AUDIO_SECONDS:
            # A whole file's length may be that of its video.
            is_own = bool(stream.duration) or len(file.streams) == 1
            return Lengths(stated, stated * _times_shorter(data) if is_own and not is_guess else 0)
        if not is_guess:
            _check_length(stated)
        ticks, tick = 0, float(stream.time_base or 0)
        for packet in file.demux(stream):
            ticks += packet.duration or 0
            _check_length(ticks * tick)
        return Lengths(ticks * tick, 0)


def _times_shorter(data: bytes) -> float:
    """Than a WAV's header says. FFmpeg has already taken that off its length."""
    size = int.from_bytes(data[4:8], "little")
    return size / len(data) if data.startswith(b"RIFF") and len(data) < size < _UNKNOWN_SIZE else 1


def decode(data: bytes) -> Generator[Samples, None, None]:
    """About a second at a time. It raises where it meets damage, or passes the limit."""
    count = 0
    with _opened(data) as (file, stream):
        stream.codec_context.thread_count = 1
        if stream.codec_context.name == "flac":  # other formats' checksums are often wrong
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
        try:
            # Files that were joined may change their rate or their channels on the way.
            for _, frames in groupby(_frames_of(file, stream), _shape_of):
                for block in _resampled(frames):
                    _check_length((count := count + len(block)) / SAMPLE_RATE)
                    if not np.isfinite(block).all():
                        raise _damaged(count, "a sample is not a number")
                    yield block
        except av.FFmpegError as error:
            raise _damaged(count, error.strerror) from None


def _frames_of(file: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    spared, bad = _MOST_BAD_PACKETS * (file.format.name == "mp3"), 0
    for packet in file.demux(stream):
        try:
            frames, bad = stream.decode(packet), 0
        except av.InvalidDataError:
            if (bad := bad + 1) > spared:
                raise
        else:
            yield from frames


def _resampled(frames: Iterator[av.AudioFrame]) -> Iterator[Samples]:
    averaging = {"rematrix_maxval": "1"}
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE, SAMPLE_RATE, averaging, threads=1)
    for frame in frames:
        frame.pts = None
        yield from map(_samples_of, resampler.resample(frame))
    yield from map(_samples_of, resampler.resample(None))


def _samples_of(frame: av.AudioFrame) -> Samples:
    return np.asarray(frame.to_ndarray()[0], np.float32)


def _shape_of(frame: av.AudioFrame) -> tuple[int, str, str]:
    (least, most), rate, channels = SAMPLE_RATES, frame.sample_rate, frame.layout.nb_channels
    if not least <= rate <= most or channels > MAX_AUDIO_CHANNELS:
        raise InputError(
            _FIELD,
            f"has {channels} channels at {rate} Hz. It may have {MAX_AUDIO_CHANNELS}, at {least} "
            f"to {most} Hz.",
        )
    return rate, frame.layout.name, frame.format.name


@contextmanager
def _opened(data: bytes) -> Iterator[tuple[InputContainer, av.AudioStream]]:
    if not data:
        raise InputError(_FIELD, "is empty")
    try:
        # Closing the reader frees the bytes, which PyAV's cycles would otherwise keep.
        with (
            io.BytesIO(data) as reader,
            av.open(
                reader, "r", container_options=_ONLY_THESE_BYTES, metadata_errors="ignore"
            ) as file,
        ):
            if not file.streams.audio:
                raise InputError(_FIELD, "has no sound track")
            stream = file.streams.audio[0]
            if not stream.codec_context or stream.codec_context.name not in _CODECS:
                raise InputError(_FIELD, f"has a codec that is not supported. Send {_KNOWN}.")
            yield file, stream
    except (av.FFmpegError, ValueError, OverflowError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(_FIELD, f"is damaged, or is not {_KNOWN}") from None


def _check_length(seconds: float) -> None:
    if seconds > MAX_AUDIO_SECONDS:
        message = f"is longer than the limit of {MAX_AUDIO_SECONDS / 3600:g} hours. Split it."
        raise InputTooLongError(_FIELD, message)


def _damaged(samples: int, cause: object) -> InputError:
    return InputError(_FIELD, f"is damaged after {samples / SAMPLE_RATE:.0f} s: {cause}")
