"""Cuts a recording into the windows that a model hears, and leaves its silences out.

Whisper makes words up for silence, and misplaces those that follow a long one. What counts here is
change and not loudness: quiet speech rises and falls, and hiss or hum at any level does not.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from octavo.engine.sources import Audio
from octavo.model.log_mel import (
    FRAME_RATE,
    FRAMES_PER_TOKEN,
    HOP,
    Power,
    Samples,
    log_mel,
    mel_power,
)
from octavo.server.speech.recording import Recording

# Times are in frames.
_BLOCK = 10
_SHORTEST = 3 * _BLOCK  # that shows whether a sound changes
_BANDS = 10  # that the model's are gathered into
_NEAR_BLOCKS = 8
_RISE = 6  # decibels over the quietest block near it, in any band, at which a block has sound
_SILENT_POWER = 1e-8  # of a band: about the last bit of 16
_LONG_SILENCE, _LEAD = FRAME_RATE, 3 * _BLOCK  # at a window's start, and what is kept of one
_CUT_REACH, _SEAM_REACH = 5 * FRAME_RATE, 25
_PAUSE = 25  # longer than a gap within a word
_PAUSE_POWER = 0.003  # of the window's usual sound
_FAINT = 0.02  # the root mean square of a loudest block: 34 dB below full scale


@dataclass(frozen=True, slots=True)
class Window:
    """Its times are frames from its own start."""

    start: int  # in the recording
    length: int
    audio: Audio
    is_faint: bool
    is_last: bool
    _has_sound: NDArray[np.bool_]
    _loudness: NDArray[np.float64]

    def sounding(self, start: int, end: int) -> tuple[int, int]:
        """From the first sound between those to the last, if there is any."""
        frames = start + np.flatnonzero(self._has_sound[start:end])
        return (int(frames[0]), int(frames[-1]) + 1) if len(frames) else (start, end)

    def sound_between(self, start: int, end: int) -> int:
        return int(self._has_sound[max(0, start) : end].sum())

    def pause_near(self, frame: int) -> int:
        """A timestamp may lie just inside a word."""
        first, last = max(1, frame - _SEAM_REACH), min(self.length, frame + _SEAM_REACH)
        return first + int(self._loudness[first:last].argmin()) if first < last else self.length


class Windows:
    def __init__(self, recording: Recording, bands: int, tokens: int) -> None:
        self._recording, self._bands, self._tokens = recording, bands, tokens
        self.size = tokens * FRAMES_PER_TOKEN

    @property
    def silence(self) -> Audio:
        return Audio.of(np.zeros((self.size, self._bands), np.float32), self._tokens)

    def at(self, start: int) -> Window | int | None:
        """The window that starts there, or where to look after a silence, or None at the end."""
        samples = self._recording.read(start * HOP, self.size * HOP + 1)
        is_last, samples = len(samples) <= self.size * HOP, samples[: self.size * HOP]
        if not (length := -(-len(samples) // HOP)):
            return None
        power = mel_power(samples, self._bands, self.size)
        has_sound, loudness = _find_sound(power[:, :length]), _smoothed(power[:, :length])
        if is_last and not start and length < _SHORTEST:  # it may be one word, cut close
            has_sound[:] = power.max() > _SILENT_POWER
        if not has_sound.any():
            return None if is_last else start + length - min(_LEAD, length // 2)
        if (first := int(has_sound.argmax())) > _LONG_SILENCE:
            return start + first - _LEAD
        if not is_last:  # it ends in its latest pause, or else at its quietest moment
            pause = _PAUSE_POWER * np.median(loudness[has_sound])
            earliest = max(length - _CUT_REACH, length // 2, first)
            length -= int(np.maximum(loudness[earliest:], pause)[::-1].argmin())
            power[:, length:] = 0
        audio, is_faint = Audio.of(log_mel(power), self._tokens), _peak_of(samples) < _FAINT
        return Window(
            start, length, audio, is_faint, is_last, has_sound[:length], loudness[:length]
        )


def _peak_of(samples: Samples) -> float:
    size = min(len(samples), _BLOCK * HOP)
    return float(samples[: len(samples) // size * size].reshape(-1, size).std(axis=1).max())


def _find_sound(power: Power) -> NDArray[np.bool_]:
    """For each frame."""
    frames = power.shape[1]
    if frames < _SHORTEST:
        return np.zeros(frames, bool)
    # A median, which a click does not move.
    blocks = np.median(power[:, : frames - frames % _BLOCK].reshape(len(power), -1, _BLOCK), axis=2)
    decibels = 10 * np.log10(blocks + _SILENT_POWER)
    levels = np.stack([each.mean(axis=0) for each in np.array_split(decibels, _BANDS)])
    near = np.pad(levels, [(0, 0), (_NEAR_BLOCKS, _NEAR_BLOCKS)], "edge")
    floors = sliding_window_view(near, 2 * _NEAR_BLOCKS + 1, axis=1).min(axis=2)
    has_sound = (levels - floors > _RISE).any(axis=0)
    return np.pad(has_sound.repeat(_BLOCK), (0, frames % _BLOCK), "edge")


def _smoothed(power: Power) -> NDArray[np.float64]:
    """The power around each frame."""
    near = np.pad(power.sum(axis=0), _PAUSE // 2, "edge")
    smoothed: NDArray[np.float64] = sliding_window_view(near, _PAUSE).mean(axis=1)
    return smoothed
