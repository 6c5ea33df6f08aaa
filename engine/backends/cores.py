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
    return max(1, math.floor(min(len(physical_cores(system)), cpu_quota(system))))


def physical_cores(system: Path = Path("/sys")) -> list[set[int]]:
    """The allowed CPUs of each, in order."""
    cores: dict[str, set[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = read(system / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings or str(cpu), set()).add(cpu)
    return list(cores.values())
