"""Whisper's features: a log-mel spectrogram of 16 kHz sound, with a frame every 10 ms."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
FFT_SIZE, HOP = 400, 160
FRAME_RATE = SAMPLE_RATE // HOP
FRAMES_PER_TOKEN = 2  # of the encoder, and so between one timestamp and the next
_LEAST_POWER = 1e-10
_DECADES = 8  # of power, below a window's peak, that are told apart
_LINEAR_MELS, _LOG_STEP = 15, np.log(6.4) / 27  # Slaney's scale is linear up to 1 kHz

Samples = NDArray[np.float32]
Power = NDArray[np.float64]


def mel_power(samples: Samples, bands: int, frames: int) -> Power:
    """[bands, frames] of the samples, with silence after them."""
    heard = min(frames, (len(samples) + FFT_SIZE) // HOP + 1)
    padded = np.pad(np.pad(samples, (0, frames * HOP - len(samples))), FFT_SIZE // 2, "reflect")
    pieces = sliding_window_view(padded, FFT_SIZE)[::HOP][:heard]
    spectrum = np.fft.rfft(pieces * np.hanning(FFT_SIZE + 1)[:-1])
    by_bin = np.ascontiguousarray((spectrum.real**2 + spectrum.imag**2).T)
    power = np.zeros((bands, frames))
    # Not a matrix product, whose threads would spin beside the engine's.
    for band, (bins, weights) in enumerate(_filters(bands)):
        power[band, :heard] = (by_bin[bins] * weights).sum(axis=0)
    return power


def log_mel(power: Power) -> NDArray[np.float32]:
    """[frames, bands], as the encoder takes them."""
    logs = np.log10(np.maximum(power, max(_LEAST_POWER, power.max() / 10**_DECADES)))
    return np.ascontiguousarray(((logs + 4) / 4).T, np.float32)


@cache
def _filters(bands: int) -> list[tuple[NDArray[np.intp], Power]]:
    """Triangles of equal area: the bins of each, and their weights as a column."""
    highest = _LINEAR_MELS + np.log(SAMPLE_RATE / 2000) / _LOG_STEP
    mels = np.linspace(0, highest, bands + 2)
    above = np.exp(_LOG_STEP * (mels - _LINEAR_MELS))
    corners = 1000 * np.where(mels < _LINEAR_MELS, mels / _LINEAR_MELS, above)
    hertz = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    triangles = (
        np.interp(hertz, (low, middle, high), (0, 2 / (high - low), 0))
        for low, middle, high in sliding_window_view(corners, 3)
    )
    return [(np.flatnonzero(each), each[each > 0, None]) for each in triangles]
