"""The mean and the spread of one linear layer's inputs."""

import numpy as np
from numpy.typing import NDArray

from octavo.export.operators.balancing import InputStatistics

_QUIETEST = 0.1  # of the median row's mean square. A row below that counts as if it were there.


class Moments:
    def __init__(self, norm: str, epsilon: float) -> None:
        self._norm, self._epsilon = norm, epsilon
        self.weight = 0.0
        self._sums = self._squares = np.zeros(1)

    def add(self, inputs: NDArray[np.float32]) -> None:
        """`inputs` is [tokens, channels], before the norm."""
        rows = inputs[np.isfinite(inputs).all(axis=1)].astype(np.float64)
        if self._norm == "layer":
            rows -= rows.mean(axis=1, keepdims=True)
        sizes = (rows * rows).mean(axis=1, keepdims=True)
        if self._norm != "none" and sizes.any():
            rows /= np.sqrt(np.maximum(sizes + self._epsilon, np.finfo(np.float32).tiny))
            weights = np.ones_like(sizes)
        elif sizes.any():
            # A row has scales of its own, so the few that are huge must not count for more.
            weights = 1 / np.maximum(sizes, _QUIETEST * np.median(sizes[sizes > 0]))
        else:
            return
        self.weight += float(weights.sum())
        self._sums = self._sums + (rows * weights).sum(axis=0)
        self._squares = self._squares + (rows * rows * weights).sum(axis=0)

    def statistics(self) -> InputStatistics:
        mean = self._sums / self.weight
        spread = np.sqrt(np.maximum(self._squares / self.weight - mean * mean, 0))
        return InputStatistics(mean.astype(np.float32), spread.astype(np.float32))
