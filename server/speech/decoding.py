"""Turns a file's bytes into mono sound at 16 kHz, with FFmpeg."""

from collections.abc import Generator, Iterator
from itertools import groupby
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from octavo.model.errors import InputError
from octavo.model.log_mel import SAMPLE_RATE, Samples
from octavo.server.limits import MAX_AUDIO_CHANNELS, SAMPLE_RATES
from octavo.server.speech.container import FIELD, check_length, opened

_MOST_BAD_PACKETS = 2  # in a row. Tags between MP3s that were joined are such, and lose no sound.
_LEAST_GAP = 0.1  # seconds, between one frame's end and the next one's time
_CANCELLED = 0.05  # of the channels' mean power. One live channel among eight keeps 0.125.


class Block(NamedTuple):
    samples: Samples
    is_missing: bool = False  # it is silence, in the place of what the file lacks


def decode(data: bytes) -> Generator[Block, None, None]:
    """About a second at a time. It raises where it meets damage, or passes the limit."""
    count = 0
    with opened(data) as (file, stream):
        stream.codec_context.thread_count = 1
        if stream.codec_context.name == "flac":  # other formats' checksums are often wrong
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
        try:
            for block in _blocks_of(file, stream):
                check_length((count := count + len(block.samples)) / SAMPLE_RATE)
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
        check_length(seconds)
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
            FIELD,
            f"has {channels} channels at {rate} Hz. It may have {MAX_AUDIO_CHANNELS}, at {least} "
            f"to {most} Hz.",
        )
    return rate, frame.layout.name, frame.format.name


def _damaged(samples: int, cause: object) -> InputError:
    return InputError(FIELD, f"is damaged after {samples / SAMPLE_RATE:.0f} s: {cause}")
