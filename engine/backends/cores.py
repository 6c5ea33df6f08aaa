"""How many threads this process can keep busy."""

import math
import os
from pathlib import Path


def usable_cores(system: Path = Path("/sys")) -> int:
    """The physical cores that the cpuset allows, capped by the container's CPU quota.

    Kernel threads spin between nodes, so one too many costs far more than one too few.
    """
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = {
        _read(system / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu)
        for cpu in os.sched_getaffinity(0)
    }
    return max(1, math.floor(min(len(cores), _quota(system / "fs/cgroup"))))


def _quota(cgroup: Path) -> float:
    limit = _read(cgroup / "cpu.max").split() or [
        _read(cgroup / "cpu/cpu.cfs_quota_us"),
        _read(cgroup / "cpu/cpu.cfs_period_us"),
    ]
    return int(limit[0]) / int(limit[1]) if limit[0].isdigit() else math.inf


def _read(path: Path) -> str:
    return path.read_text().strip() if path.is_file() else ""
