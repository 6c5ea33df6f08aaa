import math

import pytest

from octavo.engine.backends import cgroups

MIB = 2**20
V1 = "5:cpu,cpuacct:/a/b\n4:memory:/a/b\n3:pids:/other\n0::/"


@pytest.fixture
def arrange(tmp_path, monkeypatch):
    def write(membership, files):
        for name, content in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setenv("OCTAVO_CGROUP_ROOT", str(tmp_path))

    return write


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (V1, {"memory.max": MIB}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": MIB, "memory.max": 2 * MIB}),
        ("0::/a/b", {"a/b/memory.max": 2 * MIB, "a/b/memory.high": MIB, "a/c/memory.max": 1}),
        ("0::/pod/a/b", {"a/b/memory.max": MIB}),
        ("0::/../elsewhere", {"memory.max": MIB}),
        (V1, {"memory/a/b/memory.limit_in_bytes": 2**63, "memory/a/memory.limit_in_bytes": MIB}),
        (V1, {"memory/memory.limit_in_bytes": MIB, "memory/other/memory.limit_in_bytes": 1}),
    ],
)
def test_the_lowest_memory_limit_on_the_way_up_holds(arrange, membership, files):
    arrange(membership, files)
    assert cgroups.memory_limit() == MIB


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/cpu.max": "150000 100000"}),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "75000 50000"}),
        (V1, {"cpu/a/b/cpu.cfs_quota_us": 150000, "cpu/a/b/cpu.cfs_period_us": 100000}),
    ],
)
def test_a_nested_cpu_quota_holds(arrange, membership, files):
    arrange(membership, files)
    assert cgroups.cpu_quota() == 1.5


def test_with_no_limit_the_machine_is_the_limit(arrange):
    arrange(V1, {"memory/memory.limit_in_bytes": 2**63 - 4096, "cpu.max": "max 100000"})
    assert 2**28 < cgroups.memory_limit() < 2**50
    assert cgroups.cpu_quota() == math.inf
