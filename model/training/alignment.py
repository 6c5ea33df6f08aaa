"""Notices parallel text whose sides have slipped: long sentences have long translations."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_WINDOW = 100  # pairs
_REACH = 5  # the largest slip that is looked for
_CLEAR_LEAD = 0.55  # in correlation. By chance it varies by about 0.1 in a window.


def find_shift(pairs: Sequence[tuple[str, str]]) -> tuple[int, int] | None:
    """The first pair of a window whose sources go with targets so many pairs further on."""
    sources, targets = np.log([[len(source), len(target)] for source, target in pairs]).T
    starts = range(_REACH, len(pairs) - _WINDOW - _REACH, _WINDOW)
    if not starts:
        return None

    def standardized(lengths: NDArray[np.float64], offset: int) -> NDArray[np.float64]:
        first = _REACH + offset
        windows = lengths[first : first + len(starts) * _WINDOW].reshape(-1, _WINDOW)
        centred = windows - windows.mean(axis=1, keepdims=True)
        scaled: NDArray[np.float64] = centred / (centred.std(axis=1, keepdims=True) + 1e-6)
        return scaled

    own = standardized(sources, 0)
    correlations = np.array(  # [offsets, windows]
        [(own * standardized(targets, by)).mean(axis=1) for by in range(-_REACH, _REACH + 1)]
    )
    best = correlations.max(axis=0)
    (slipped,) = np.nonzero(np.minimum(best, best - correlations[_REACH]) > _CLEAR_LEAD)
    if not len(slipped):
        return None
    return starts[slipped[0]], int(correlations[:, slipped[0]].argmax()) - _REACH
