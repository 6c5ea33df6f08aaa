"""Notices parallel text whose sides have slipped: long sentences have long translations."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_WINDOW = 100  # pairs
_REACH = 5  # the largest slip that is looked for
_CLEAR_LEAD = 0.55  # in correlation. By chance it varies by about 0.1 in a window.
_UNRELATED = 0.25  # translations reach about 0.9
_LEAST_SPREAD = 0.25  # of the logarithms. Text that is sorted by length has less.


def find_shift(pairs: Sequence[tuple[str, str]]) -> tuple[int, int] | None:
    """The first pair of a window whose sources go with targets so many pairs further on."""
    sources, targets = _log_lengths(pairs)
    own = _windows(sources)
    correlations = np.array(  # [offsets, windows]
        [_correlations(own, _windows(targets, by)) for by in range(-_REACH, _REACH + 1)]
    )
    best = correlations.max(axis=0)
    (slipped,) = np.nonzero(np.minimum(best, best - correlations[_REACH]) > _CLEAR_LEAD)
    if not len(slipped):
        return None
    return _REACH + slipped[0] * _WINDOW, int(correlations[:, slipped[0]].argmax()) - _REACH


def find_unrelated(pairs: Sequence[tuple[str, str]]) -> int | None:
    """The first pair of two windows in a row where the sides' lengths vary, and not together."""
    sources, targets = map(_windows, _log_lengths(pairs))
    varies = np.minimum(sources.std(axis=1), targets.std(axis=1)) > _LEAST_SPREAD
    is_unrelated = varies & (_correlations(sources, targets) < _UNRELATED)
    (found,) = np.nonzero(is_unrelated[:-1] & is_unrelated[1:])
    return _REACH + found[0] * _WINDOW if len(found) else None


def _log_lengths(pairs: Sequence[tuple[str, str]]) -> Floats:
    lengths: Floats = np.log([[len(source), len(target)] for source, target in pairs])
    return lengths.T


def _windows(lengths: Floats, offset: int = 0) -> Floats:
    count, first = max(0, len(lengths) - 2 * _REACH) // _WINDOW, _REACH + offset
    return lengths[first : first + count * _WINDOW].reshape(count, _WINDOW)


def _correlations(first: Floats, second: Floats) -> Floats:
    first, second = (each - each.mean(axis=1, keepdims=True) for each in (first, second))
    found: Floats = (first * second).mean(axis=1) / (first.std(axis=1) * second.std(axis=1) + 1e-9)
    return found
