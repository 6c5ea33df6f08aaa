"""One round of a workload, by one contender, as a rate."""

from collections.abc import Callable
from itertools import count
from math import log

import numpy as np

from benchmarks.contenders import Octavo, Peer
from benchmarks.workloads import Workload

_TRIAL_SECONDS, _P99_SECONDS, _STEP = 12, 2, 1.05


def rounds_of(contender: Octavo | Peer, workload: Workload) -> Callable[[], float]:
    """The contender must be warm."""
    if not workload.is_live:
        return lambda: workload.amount / contender.run()[0]
    # Bursts decide a p99, so every contender tries the same rates and meets the same arrivals.
    step, numbers = round(log(workload.amount / contender.run()[0], _STEP)), count()

    def holds(number: int, step: int) -> bool:
        requests = round(_STEP**step * _TRIAL_SECONDS)
        arrivals = np.sort(np.random.default_rng(number).uniform(0, _TRIAL_SECONDS, requests))
        return bool(np.percentile(contender.run_live(arrivals.tolist()), 99) < _P99_SECONDS)

    def highest_rate() -> float:
        """Steps up from its last result while that holds, or down until it does."""
        nonlocal step
        number = next(numbers)
        if holds(number, step):
            while holds(number, step + 1):
                step += 1
        else:
            while not holds(number, step := step - 1):
                pass
        return _STEP**step

    return highest_rate
