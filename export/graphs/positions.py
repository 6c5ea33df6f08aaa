"""The tables behind each kind of position."""

import math

import numpy as np
from numpy.typing import NDArray

from octavo.model.spec import Rotary


def rotation_table(rotary: Rotary, length: int) -> NDArray[np.float32]:
    """[position, head size]: cosines and then sines."""
    angles = np.outer(np.arange(length, dtype=np.float32), np.array(rotary.frequencies, np.float32))
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1)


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


def sinusoids(length: int, width: int, interleaved: bool) -> NDArray[np.float32]:
    angles = np.outer(np.arange(length), 10_000.0 ** (-np.arange(0, width, 2) / width))
    both = np.stack([np.sin(angles), np.cos(angles)], axis=2 if interleaved else 1)
    return both.reshape(length, -1)[:, :width].astype(np.float32)
