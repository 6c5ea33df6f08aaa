"""Turns a file's bytes into mono sound at 16 kHz, with FFmpeg. Only this needs the extra."""

import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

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
_PADDING = bytes(1024)
_MOST_BAD_PACKETS = 2  # in a row. Tags between MP3s that were joined are such, and lose no sound.
_LEAST_GAP = 0.1  # seconds, between one frame's end and the next one's time
_CANCELLED = 0.05  # of the channels' mean power. One live channel among eight keeps 0.125.


class Lengths(NamedTuple):
    """In seconds, without decoding."""

    expected: float
    promised: float  # by its header, or else 0


class Block(NamedTuple):
    samples: Samples
    is_missing: bool = False  # it is silence, in the place of what the file lacks


def read_lengths(data: bytes) -> Lengths:
    """Too long a recording is refused here, unless its header hides that."""
    with _opened(data) as (file, stream):
        if file.format.name == "mp3" and data.endswith(_PADDING):
            # FFmpeg would distrust the header, and count the zeros as sound.
            return read_lengths(data.rstrip(b"\0"))
        stated = float((stream.duration or 0) * (stream.time_base or 0))
        stated = stated or max(0, (file.duration or 0) - (file.start_time or 0)) / av.time_base
        # Without a header, which also gives a start, FFmpeg goes by the first frames' bit rate.
        is_guess = file.format.name in ("mp3", "aac") and not stream.start_time
        if 0 < stated <= MAX_AUDIO_SECONDS:
            # A whole file's length may be that of its video.
            is_promise = (stream.duration or len(file.streams) == 1) and not is_guess
            # FFmpeg has already taken off what a WAV lacks.
            promised = stated * max(1, _stated_bytes(data) / len(data))
            return Lengths(stated, promised if is_promise else 0)
        if not is_guess:
            _check_length(stated)
        ticks, tick = 0, float(stream.time_base or 0)
        for packet in file.demux(stream):
            ticks += packet.duration or 0
            _check_length(ticks * tick)
        return Lengths(ticks * tick, 0)


def decode(data: bytes) -> Generator[Block, None, None]:
    """About a second at a time. It raises where it meets damage, or passes the limit."""
    count = 0
    with _opened(data) as (file, stream):
        stream.codec_context.thread_count = 1
        if stream.codec_context.name == "flac":  # other formats' checksums are often wrong
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
        try:
            for block in _blocks_of(file, stream):
                _check_length((count := count + len(block.samples)) / SAMPLE_RATE)
                if not np.isfinite(block.samples).all():
                    raise _damaged(count, "a sample is not a number")
                yield block
        except av.FFmpegError as error:
            raise _damaged(count, error.strerror) from None


def _blocks_of(file: InputContainer, stream: av.AudioStream) -> Iterator[Block]:
    """Silence fills a late start and any gap, so that subtitles keep a video's time."""
    due, skipped = (file.start_time or 0) / av.time_base, 0.0

    def run_of(frame: av.AudioFrame) -> tuple[float, tuple[int, str, str]]:
        nonlocal due, skipped
        shape = _shape_of(frame)
        gap = 0.0 if frame.time is None else frame.time - due
        skipped += gap * (gap > _LEAST_GAP)
        due += gap * (abs(gap) > _LEAST_GAP) + frame.samples / frame.sample_rate
        return skipped, shape

    filled = 0
    # Files that were joined may also change their rate or their channels on the way.
    for number, ((seconds, _), frames) in enumerate(groupby(_frames_of(file, stream), run_of)):
        _check_length(seconds)
        while (size := min(SAMPLE_RATE, round(seconds * SAMPLE_RATE) - filled)) > 0:
            filled += size
            yield Block(np.zeros(size, np.float32), is_missing=number > 0)
        resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=SAMPLE_RATE, threads=1)
        for frame in frames:
            frame.pts = None
            yield from map(_mixed, resampler.resample(frame))
        yield from map(_mixed, resampler.resample(None))


def _frames_of(file: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    """The last packet may be bad too, as it is in a file that was cut."""
    spared, faults = _MOST_BAD_PACKETS * (file.format.name == "mp3"), list[Exception]()
    for packet in file.demux(stream):
        if packet.size and len(faults) > spared:
            raise faults[0]
        try:
            frames, faults = stream.decode(packet), []
        except av.InvalidDataError as error:
            faults.append(error)
        else:
            yield from frames


def _mixed(frame: av.AudioFrame) -> Block:
    """FFmpeg's own mix would take the channels for surround sound, and leave one out."""
    channels = np.asarray(frame.to_ndarray(), np.float32).reshape(frame.samples, -1).T.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        mean, powers = channels.mean(axis=0), np.square(channels).mean(axis=1)
        has_cancelled = np.square(mean).mean() < _CANCELLED * powers.mean()  # one is inverted
    return Block(channels[powers.argmax()] if has_cancelled else mean)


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
            if not file.streams.audio:
                raise InputError(_FIELD, "has no sound track")
            # The first that is marked as the default, as a player chooses, or else the first.
            stream = max(file.streams.audio, key=lambda s: Disposition.default in s.disposition)
            if not stream.codec_context or stream.codec_context.name not in _CODECS:
                raise InputError(_FIELD, f"has a codec that is not supported. Send {_KNOWN}.")
            yield file, stream
    except (av.FFmpegError, ValueError, OverflowError):
        message = (
            f"is damaged or cut, or is not {_KNOWN}. Convert any other format to one of those."
        )
        raise InputError(_FIELD, message) from None


def _stated_bytes(data: bytes) -> int:
    """By a WAV's header. Any other file is taken to be as long as it is."""
    size = int.from_bytes(data[4:8], "little")
    return 8 + size if data.startswith(b"RIFF") and size < _UNKNOWN_SIZE else len(data)


def _check_length(seconds: float) -> None:
    if seconds > MAX_AUDIO_SECONDS:
        message = f"is longer than the limit of {MAX_AUDIO_SECONDS / 3600:g} hours. Split it."
        raise InputTooLongError(_FIELD, message)


def _damaged(samples: int, cause: object) -> InputError:
    return InputError(_FIELD, f"is damaged after {samples / SAMPLE_RATE:.0f} s: {cause}")
