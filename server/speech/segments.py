"""Reads a window's answer as segments, and decides where the next window starts."""

from collections.abc import Iterator
from typing import NamedTuple

from octavo.model.log_mel import FRAME_RATE, FRAMES_PER_TOKEN
from octavo.server.speech.windows import Window

_DRIFT = FRAME_RATE  # frames by which a timestamp may miss its sound
_UNHEARD = FRAME_RATE  # of sound beyond that, after the last segment, that is listened to again


class Stretch(NamedTuple):
    """Its times are frames of its window."""

    start: int
    end: int | None  # unless the model left it open
    tokens: list[int]


def split_answer(tokens: list[int], first_timestamp: int) -> Iterator[Stretch]:
    """Each keeps its timestamps among its tokens. The last may be a timestamp alone."""
    start, own = 0, list[int]()
    for token in tokens:
        own.append(token)
        if token >= first_timestamp:
            frame = (token - first_timestamp) * FRAMES_PER_TOKEN
            if min(own) < first_timestamp:
                yield Stretch(start, frame, own)
                own = []
            start = frame
    if own:
        yield Stretch(start, None, own)


def settle(
    window: Window, stretches: list[Stretch]
) -> tuple[list[tuple[int, int, list[int]]], int]:
    """The stretches that stand, within the window, and the frame that the next one starts at."""
    closed = [(start, end, tokens) for start, end, tokens in stretches if end]
    first_sound, last_sound = window.sounding
    if not closed:
        tokens = [token for each in stretches for token in each.tokens]
        return [(first_sound, last_sound, tokens)], window.length
    is_unfinished = stretches[-1].end is None
    if window.cuts_speech and not is_unfinished and len(closed) > 1:  # its last word may be half
        closed, is_unfinished = closed[:-1], True
    seam = closed[-1][1]
    is_unfinished |= window.sound_between(seam + _DRIFT, window.length) > _UNHEARD
    heard = window.pause_near(seam) if is_unfinished else window.length
    kept = [
        (min(start, last_sound - 1, heard - 1), min(end, heard), tokens)
        for start, end, tokens in closed
        if window.sound_between(start - _DRIFT, end + _DRIFT)
    ]
    return kept, heard
