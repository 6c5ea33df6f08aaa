"""LinearV2's numbers: how a matrix becomes weights of eight or four bits.

Each group of 64 inputs is multiplied by the Hadamard matrix, in the activations and in the weights
alike. That leaves the product as it is, and spreads an outlier over its group.

A group's largest activation becomes PEAK, as does a channel's largest weight, unless the layer is
bounded. Then channels 0 and 1 of each four are one set of a group, and channels 2 and 3 the other.
A set of activations is no longer than SET_LENGTH, and one of weights than _WEIGHT_SET_LENGTH. With
what rounding adds, their product stays under 2**15. The sizes of two neighbouring activations also
add up to no more than PEAK, past which AVX2's multiply would saturate. AVX2 can then add in 16
bits, at twice the speed, and still give the sums of any other instruction set. That costs most of a
bit of precision.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backends.cores import usable_cores

Result = TypeVar("Result")
Floats = NDArray[np.float32]
Format = Literal["full range", "bounded", "int4"]

PANEL = 64  # output channels stored together
GROUP = 64  # input channels that are rotated together, and share a scale
INT8_OFFSET, INT4_OFFSET = 128, 8  # weights are stored unsigned, as VNNI wants one of its operands
PEAK, SET_LENGTH, _WEIGHT_SET_LENGTH = 127.0, 157.0, 201
HADAMARD: Floats = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6)

# Whole numbers up to this add up exactly in fp32, so every BLAS gives the same rotation.
_GRID = 2**17
_TINY = np.float32(1e-30)
# What a block's largest weight may become. Past 8 it is clipped, and the others get finer steps.
_PEAK_LEVELS = (7.0, 7.5, 8.0, 8.5, 9.0, 9.6)


class Quantized(NamedTuple):
    weight: NDArray[np.uint8]  # [panels, inputs / 4, 64, 4]; in int4, [panels, inputs / 8, 64, 4]
    scales: Floats  # [channels]
    group_scales: NDArray[np.float16] | None = None  # [panels, groups, 64], in int4


def quantize(matrix: Floats, form: Format, factors: Floats | float = 1) -> Quantized:
    """`matrix` is arranged, as [channels, inputs]. Each input's weights are times its factor."""
    one_panel = (
        _int4_panel if form == "int4" else partial(_int8_panel, is_bounded=form == "bounded")
    )
    panels = by_panel(lambda panel: one_panel(*_rotated(panel * factors)), matrix)
    weights, scales, group_scales = zip(*panels, strict=True)
    return Quantized(
        np.stack(weights),
        np.concatenate(scales),
        np.stack(group_scales) if form == "int4" else None,
    )


def by_panel(work: Callable[[Floats], Result], matrix: Floats) -> list[Result]:
    """On every core. A panel's temporaries stay in the cache."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(work, np.split(matrix, range(PANEL, len(matrix), PANEL))))


def int4_scales(blocks: Floats, importance: Floats | None = None) -> Floats:
    """For each block (axis 0), the scale that leaves the least squared error, weighted so."""
    most, least = blocks.max(axis=0), blocks.min(axis=0)
    peaks = np.where(most > -least, most, least)  # it takes the negative side, which has 8 levels
    units = np.divide(blocks, np.where(peaks == 0, 1, -peaks), dtype=np.float32)
    weighted = units if importance is None else units * importance
    best, best_fit = np.full_like(peaks, 1 / 8), np.zeros_like(peaks)
    for level in _PEAK_LEVELS:
        whole = _int4_levels(units * np.float32(level))
        overlap = (whole * weighted).sum(axis=0)
        whole *= whole
        scale = overlap / (
            (whole if importance is None else whole * importance).sum(axis=0) + _TINY
        )
        best = np.where(scale * overlap > best_fit, scale, best)  # least squares, given the levels
        best_fit = np.maximum(scale * overlap, best_fit)
    scales: Floats = best * -peaks
    return scales


def _int4_levels(steps: Floats) -> Floats:
    """Rounds in place."""
    return np.clip(np.rint(steps, out=steps), -INT4_OFFSET, INT4_OFFSET - 1, out=steps)


def in_steps_of(blocks: Floats, scales: NDArray[np.float16]) -> NDArray[np.uint8]:
    """Each weight's four bits, for a scale as it is stored."""
    divisors = np.where(scales == 0, np.inf, scales).astype(np.float32)
    return (_int4_levels(blocks / divisors) + INT4_OFFSET).astype(np.uint8)


def in_one_byte(low: NDArray[np.uint8], high: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return low | high << np.uint8(4)


def _rotated(panel: Floats) -> tuple[Floats, Floats]:
    """Whole numbers as [place in the group, groups, channels], and what 1 is worth in a channel."""
    units = np.maximum(np.abs(panel).max(axis=1), _TINY) / _GRID
    whole = np.rint(panel / units[:, None])
    if padding := -panel.shape[1] % GROUP:
        whole = np.pad(whole, [(0, 0), (0, padding)])
    groups = whole.reshape(PANEL, -1, GROUP).transpose(1, 2, 0)
    rotated = np.empty((GROUP, len(groups), PANEL), np.float32)
    # A product for each group, which is too small for BLAS to start threads of its own.
    np.matmul(HADAMARD, groups, out=rotated.swapaxes(0, 1))
    return rotated, units / GROUP  # rotating both sides multiplies by 64


def _int8_panel(rotated: Floats, units: Floats, is_bounded: bool) -> Quantized:
    steps = np.maximum(np.abs(rotated).max(axis=0).max(axis=0) / PEAK, 1)
    if is_bounded:
        squares = (rotated * rotated).reshape(GROUP // 4, 2, 2, -1, PANEL)
        longest = np.sqrt(squares.sum(axis=0).sum(axis=1).max(axis=(0, 1)))
        steps = np.maximum(steps, longest / _WEIGHT_SET_LENGTH)
    whole = (np.rint(rotated / steps) + INT8_OFFSET).astype(np.uint8)
    return Quantized(_words(whole), steps * units)


def _int4_panel(rotated: Floats, units: Floats) -> Quantized:
    scales = int4_scales(rotated)
    largest = np.maximum(np.abs(scales).max(axis=0), 1)
    shares = (scales / largest).astype(np.float16)
    # A byte's low half is one of four inputs, and its high half is one of the next four.
    halves = in_steps_of(rotated / largest, shares).reshape(-1, 2, 4, *scales.shape)
    both = in_one_byte(halves[:, 0], halves[:, 1]).reshape(-1, *scales.shape)
    return Quantized(_words(both), largest * units, shares)


def _words(values: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """[place in the group, groups, channels] to [groups * places / 4, channels, 4]."""
    fours = values.reshape(-1, 4, *values.shape[1:]).transpose(1, 2, 0, 3)
    return np.stack(tuple(fours), axis=-1).reshape(-1, PANEL, 4)
