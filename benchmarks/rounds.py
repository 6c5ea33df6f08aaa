"""One round of a workload, by one contender, as a rate."""

from collections.abc import Callable

import numpy as np

from benchmarks.contenders import Octavo, Peer
from benchmarks.workloads import Workload

_TRIAL_SECONDS, _P99_SECONDS, _STEP = 12, 2, 1.05


def rounds_of(contender: Octavo | Peer, workload: Workload) -> Callable[[], float]:
    """The contender must be warm."""
    if not workload.is_live:
        return lambda: workload.amount / contender.run()[0]
    rate, random = workload.amount / contender.run()[0], np.random.default_rng(0)

    def holds(rate: float) -> bool:
        arrivals = np.sort(random.uniform(0, _TRIAL_SECONDS, round(rate * _TRIAL_SECONDS)))
        return bool(np.percentile(contender.run_live(arrivals.tolist()), 99) < _P99_SECONDS)

    def highest_rate() -> float:
        """Steps up from its last result while that holds, or down until it does."""
        nonlocal rate
        if holds(rate):
            while holds(rate * _STEP):
                rate *= _STEP
        else:
            while not holds(rate := rate / _STEP):
                pass
        return rate

    return highest_rate
