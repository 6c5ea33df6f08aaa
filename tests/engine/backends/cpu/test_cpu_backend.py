import os
import resource
import shutil

import psutil
import pytest

from octavo.engine.backends.cores import usable_cores
from octavo.engine.backends.cpu.library import supported_kernels
from octavo.model.errors import BundleError
from support.damage import rewrite
from support.models import LocalModel


@pytest.mark.parametrize("name", ["t5", "llama"])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("kernels", ["auto", "off"])
def test_a_step_touches_nothing_of_the_caches_size(bundle, name, precision, kernels):
    folder, process = bundle(name, precision), psutil.Process()
    resident, faults = process.memory_info().rss, resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    model = LocalModel(folder, pages=2**20, kernels=kernels)
    assert min(tensor.nbytes for tensor in model.backend.cache.values()) > 700e6
    model.generate("Beams copy pages too.", num_beams=3, max_tokens=8)
    assert process.memory_info().rss - resident < 100e6
    # Reading an unused page maps it without making it resident.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 25_000


@pytest.mark.parametrize("kernels", supported_kernels())
def test_drafts_fill_the_tile_of_the_kernels_in_use(bundle, kernels):
    limits = LocalModel(bundle("llama"), kernels=kernels).backend.limits
    assert limits.speculation_rows == {"avx512": 6, "avx-vnni": 6, "neon": 5}.get(kernels, 4)


def test_a_stock_runtime_gives_the_same_tokens(bundle):
    for name in ("t5", "llama"):
        models = [LocalModel(bundle(name), kernels=kernels) for kernels in ("auto", "off")]
        for options in ({"num_beams": 3}, {"temperature": 0.8, "seed": 3, "top_k": 9}):
            ours, stock = (model.generate("Rain is", max_tokens=20, **options) for model in models)
            assert ours == stock


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_probe_notices_damaged_weights(bundle, tmp_path, precision):
    folder = shutil.copytree(bundle("llama", precision), tmp_path / "copy")
    model = LocalModel(folder)
    model.backend.probe()
    with (folder / "weights.bin").open("r+b") as file:
        file.seek(-16000, os.SEEK_END)
        file.write(bytes(16000))
    rewrite(folder)
    with pytest.raises(BundleError, match="failed its probe"):
        LocalModel(folder).backend.probe()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"fs/cgroup/cpu.max": "max 100000"}, 64),
        ({"fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({"fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "fs/cgroup/cpu/cpu.cfs_period_us": "100000"}, 64),
        (
            {
                "fs/cgroup/cpu/cpu.cfs_quota_us": "200000",
                "fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            2,
        ),
        (
            {
                f"devices/system/cpu/cpu{n}/topology/thread_siblings_list": str(n // 2)
                for n in range(64)
            },
            32,
        ),
    ],
)
def test_threads_follow_the_quota_and_the_cpuset(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert usable_cores(tmp_path) == expected
