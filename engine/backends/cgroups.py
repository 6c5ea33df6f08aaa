"""The limits that this process's cgroups put on it, under version 1 or 2."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_quota(system: Path = Path("/sys")) -> float:
    """In cores, and infinite where there is none."""
    quotas = (
        read(group / "cpu.max").split()
        or [read(group / "cpu.cfs_quota_us"), read(group / "cpu.cfs_period_us")]
        for group in _groups("cpu", system)
    )
    return min(
        (int(q[0]) / int(q[1]) for q in quotas if len(q) == 2 and all(map(str.isdigit, q))),
        default=math.inf,
    )


def memory_limit(system: Path = Path("/sys")) -> int:
    """In bytes, and the machine's own memory where no limit is lower."""
    limits = (
        read(group / name)
        for group in _groups("memory", system)
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
    )
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *(int(limit) for limit in limits if limit.isdigit())])


def read(path: Path) -> str:
    """Empty where the kernel has no such file, or does not show it."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""


def _groups(controller: str, system: Path) -> Iterator[Path]:
    """The process's own groups and all above them. Some folders may not exist."""
    root = Path(os.environ.get("OCTAVO_CGROUP_ROOT") or system / "fs/cgroup")
    yield from (root, root / controller)
    for line in read(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount, names = root / controller if controllers else root, Path(path).parts[1:]
        # A container may have its own group mounted as the root, and still see the whole path.
        while names and not os.path.isdir(mount.joinpath(*names)):  # noqa: PTH112  (never raises)
            names = names[1:]
        if ".." not in names:
            yield from (mount.joinpath(*names[: depth + 1]) for depth in range(len(names)))
