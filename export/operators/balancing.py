"""Centres and rescales a linear layer's inputs, so that rounding costs it the least.

The layer's function stays the same, whatever the statistics are. They decide only its noise.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from octavo.export.operators.quantization import Floats, by_panel

# Of the median. An input that was quiet on the calibration text may be loud on another.
_LEAST_SPREAD, _LEAST_WEIGHT = 0.5, 0.25


class InputStatistics(NamedTuple):
    """Of each input channel, after the layer's norm and before that norm's gain."""

    mean: Floats
    spread: Floats

    @classmethod
    def unknown(cls, inputs: int) -> "InputStatistics":
        return cls(np.zeros(inputs, np.float32), np.ones(inputs, np.float32))


Calibration = Mapping[str, InputStatistics]  # by the key of the layer's first weight


class Balanced(NamedTuple):
    """(matrix * factors) @ (x * gain + shift) + bias is the layer's output, less its own bias."""

    gain: Floats
    shift: Floats
    factors: Floats
    bias: Floats


def balance(matrix: Floats, gain: Floats, shift: Floats, inputs: InputStatistics) -> Balanced:
    """Of the layer matrix @ (x * gain + shift).

    An input and its weights get the same size, as in SmoothQuant. Its mean goes through the bias,
    where it meets no rounding.
    """
    centre = inputs.mean * gain + shift
    # With no BLAS, whose sums differ between machines.
    sums = by_panel(lambda rows: ((rows * rows).sum(axis=0), (rows * centre).sum(axis=1)), matrix)
    squares, bias = zip(*sums, strict=True)
    weights = _relative(np.sqrt(sum(squares)) * np.abs(gain), _LEAST_WEIGHT)
    new_gain = np.sqrt(weights / _relative(inputs.spread, _LEAST_SPREAD)) * _signs(len(gain))
    return Balanced(new_gain, -inputs.mean * new_gain, gain / new_gain, np.concatenate(bias))


def importance(gain: Floats, shift: Floats, inputs: InputStatistics) -> Floats:
    """What an error in each input's weights costs, where the inputs are left as they are."""
    sizes = np.sqrt((inputs.mean * gain + shift) ** 2 + (inputs.spread * gain) ** 2)
    return _relative(sizes, _LEAST_SPREAD) ** 2


def _relative(sizes: Floats, least: float) -> Floats:
    typical = np.median(sizes[sizes > 0]) if sizes.any() else np.float32(1)
    relative: Floats = np.maximum(sizes / typical, np.float32(least))
    return relative


def _signs(count: int) -> Floats:
    """Scattered, since the rotation would gather inputs that are all alike into one outlier."""
    noise = np.frombuffer(hashlib.shake_128(b"signs").digest(count), np.uint8)
    return np.where(noise & 1, np.float32(1), np.float32(-1))
