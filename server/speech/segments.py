"""Reads a window's answer as segments, and decides where the next window starts.

A timestamp may miss its word by several, so a window that starts at one may lose or repeat words.
Where speech runs on, the next window therefore starts a segment earlier, and is made to write that
segment again. The model then finds its own place, and goes on from the right word.
"""

from collections.abc import Iterator
from typing import NamedTuple

from octavo.model.log_mel import FRAME_RATE, FRAMES_PER_TOKEN
from octavo.server.speech.windows import Window

# In frames.
_DRIFT = FRAME_RATE  # by which a timestamp may miss its sound
_UNHEARD = FRAME_RATE  # of sound beyond that, after the last segment, that is listened to again
_LEAST_ADVANCE, _EARLIEST_OVERLAP = FRAME_RATE // 2, 3 * FRAME_RATE  # they bound the work
_LONG_SOUND = 5 * FRAME_RATE
_DOUBTFUL_TOKENS = 3  # at a window's edge, which may be guesses at a word that it cut


class Stretch(NamedTuple):
    """Its times are frames of its window."""

    start: int
    end: int  # 0 if the model left it open
    tokens: list[int]  # with its timestamps


class Settled(NamedTuple):
    stretches: list[Stretch]
    advance: int  # the frame that the next window starts at
    # Text that the next window's answer must start with. That then replaces the last stretch.
    overlap: tuple[int, ...] = ()


def settle(window: Window, tokens: list[int], first_timestamp: int, most_overlap: int) -> Settled:
    stretches = [*_split(tokens, first_timestamp)]
    if not (closed := [each for each in stretches if each.end]):
        return Settled([Stretch(*window.sounding(0, window.length), tokens)], window.length)
    last, length = closed[-1], window.length
    is_unfinished = not stretches[-1].end
    is_unfinished |= window.sound_between(last.end + _DRIFT, length) > _UNHEARD
    is_at_edge = not window.is_last and last.end > length - _DRIFT
    words = [token for token in last.tokens if token < first_timestamp]
    words = words[:-_DOUBTFUL_TOKENS] if is_at_edge else words
    runs_on = is_at_edge or (is_unfinished and window.sound_between(last.end, last.end + _DRIFT))
    if runs_on and _EARLIEST_OVERLAP <= last.start < length and len(words) <= most_overlap:
        advance = window.pause_near(last.start)
        if not words:
            return Settled(_within(window, closed[:-1], advance), advance)
        held = last._replace(start=advance, end=min(max(last.end, advance + 1), length))
        return Settled([*_within(window, closed[:-1], advance), held], advance, (*words,))
    advance = window.pause_near(max(last.end, _LEAST_ADVANCE)) if is_unfinished else length
    return Settled(_within(window, closed, advance), advance)


def is_sparse(window: Window, stretches: list[Stretch]) -> bool:
    """Whether one has under a token for each second of sound since the last. Speech has three."""
    start = 0
    for each in stretches:
        sound, start = window.sound_between(start, each.end), each.end
        if sound > max(_LONG_SOUND, FRAME_RATE * len(each.tokens)):
            return True
    return False


def _split(tokens: list[int], first_timestamp: int) -> Iterator[Stretch]:
    """The last may be a timestamp alone."""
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
        yield Stretch(start, 0, own)


def _within(window: Window, stretches: list[Stretch], end: int) -> list[Stretch]:
    """Less those that the model made up for a silence, and each with some length before `end`."""
    heard = [s for s in stretches if window.sound_between(s.start - _DRIFT, s.end + _DRIFT)]
    kept: list[Stretch] = []
    for each in reversed(heard):
        first, last = window.sounding(each.start, each.end)  # it may have been timed over a pause
        end = min(each.end, last + _DRIFT, end)
        start = max(0, min(max(each.start, first - _DRIFT), end - FRAMES_PER_TOKEN))
        kept.append(Stretch(start, end, each.tokens))
        end = start
    return kept[::-1]
