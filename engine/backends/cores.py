"""How many threads this process can keep busy."""

import math
import os
from pathlib import Path

from octavo.engine.backends.cgroups import cpu_quota, read


def usable_cores(system: Path = Path("/sys")) -> int:
    """The physical cores that the cpuset allows, capped by the lowest CPU quota.

    Kernel threads spin between nodes, so one too many costs far more than one too few.
    """
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = {
        read(system / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu)
        for cpu in os.sched_getaffinity(0)
    }
    return max(1, math.floor(min(len(cores), cpu_quota(system))))
