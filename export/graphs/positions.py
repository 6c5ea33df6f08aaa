"""The tables behind each kind of position."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from octavo.model.spec import Linear, Rotary, Sinusoidal


def rotation_table(rotary: Rotary, length: int, head_size: int) -> NDArray[np.float32]:
    """[position, head size]: cosines and then sines, for channels in `paired_channels`' order."""
    angles = np.outer(np.arange(length, dtype=np.float32), np.array(rotary.frequencies, np.float32))
    amplitude = np.float32(rotary.amplitude)
    still = [(0, 0), (0, head_size // 2 - len(rotary.frequencies))]
    cosines = np.pad(np.cos(angles) * amplitude, still, constant_values=1)
    return np.concatenate([cosines, np.pad(np.sin(angles) * amplitude, still)], axis=1)


def paired_channels(linear: Linear, rotary: Rotary | None, head_size: int) -> Linear:
    """Our rotations turn channel i with i + size / 2. Where only some turn, they are moved there.

    Scores stay the same, as long as queries and keys are both moved.
    """
    if not rotary or (count := len(rotary.frequencies)) == head_size // 2:
        return linear
    still = np.split(np.arange(2 * count, head_size), 2)
    head = np.concatenate([np.arange(count), still[0], np.arange(count, 2 * count), still[1]])
    order = tuple(
        np.arange(linear.weight.shape[0]).reshape(-1, head_size)[:, head].ravel().tolist()
    )
    bias = linear.bias and replace(linear.bias, row_order=order)
    return Linear(replace(linear.weight, row_order=order), bias)


def bias_by_distance(buckets: NDArray[np.float32], reach: int, causal: bool) -> NDArray[np.float32]:
    """T5's [buckets, heads] table as [heads, 2 * reach + 1], by key minus query position."""
    offset = np.arange(-reach, reach + 1)
    count = len(buckets) if causal else len(buckets) // 2  # an encoder has half for each side
    distance = np.maximum(-offset, 0) if causal else np.abs(offset)
    exact = count // 2
    # In fp32, as in training: distances such as 16 lie right on a bucket's edge.
    ratio = np.maximum(distance, exact).astype(np.float32) / exact
    spread = np.log(ratio, dtype=np.float64).astype(np.float32) / math.log(reach / exact)
    far = np.minimum(exact + (spread * (count - exact)).astype(int), count - 1)
    bucket = np.where(distance < exact, distance, far)
    return buckets[bucket if causal else bucket + count * (offset > 0)].T


def sinusoids(kind: Sinusoidal, length: int, width: int) -> NDArray[np.float32]:
    exponents = np.arange(0, width, 2) / (width - 2 * kind.includes_slowest)
    angles = np.outer(kind.first_position + np.arange(length), 10_000.0**-exponents)
    both = np.stack([np.sin(angles), np.cos(angles)], axis=2 if kind.interleaved else 1)
    return both.reshape(length, -1)[:, :width].astype(np.float32)
