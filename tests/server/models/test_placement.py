import pytest
from pydantic import ValidationError

from octavo.model.manifest import read_manifest
from octavo.server.errors import StartError
from octavo.server.models import budget, placement
from octavo.server.settings import ModelSettings, Settings

GIB = 2**30


@pytest.fixture
def place(bundle, monkeypatch):
    """On cores of two CPUs each, numbered as Linux does."""

    def on_machine(cores, quota=None, memory=256 * GIB, precision="fp32", **given):
        siblings = [{core, core + cores} for core in range(cores)]
        monkeypatch.setattr(placement, "physical_cores", lambda: siblings)
        monkeypatch.setattr(placement, "usable_cores", lambda: quota or cores)
        monkeypatch.setattr(placement, "memory_limit", lambda: memory)
        manifest, settings = read_manifest(bundle("llama", precision)), Settings(**given)
        usual = placement.usual_replicas([manifest], settings.threads)
        return placement.place(manifest, ModelSettings.of("m", settings), usual, settings.threads)

    return on_machine


@pytest.mark.parametrize(
    ("machine", "threads"),
    [
        ({"cores": 16}, [8, 8]),
        ({"cores": 26}, [8, 9, 9]),
        ({"cores": 64}, [8] * 8),
        ({"cores": 64, "quota": 16}, [8, 8]),
        ({"cores": 64, "memory": 3 * GIB}, [32, 32]),
        ({"cores": 2, "replicas": 2}, [1, 1]),
        ({"cores": 8, "replicas": 2, "threads": 3}, [3, 3]),
    ],
)
def test_each_replica_has_whole_cores_of_its_own(place, machine, threads):
    placements, cores = place(**machine), machine["cores"]
    assert [each.threads for each in placements] == threads
    assert sorted(cpu for each in placements for cpu in each.cpus) == [*range(2 * cores)]
    for each in placements:
        assert each.has_process and each.cpus == {(cpu + cores) % (2 * cores) for cpu in each.cpus}


@pytest.mark.parametrize(
    "machine", [{"cores": 15}, {"cores": 64, "quota": 2}, {"cores": 64, "threads": 64}]
)
def test_a_small_machine_or_a_number_of_threads_keeps_one_process(place, machine):
    (only,) = place(**machine)
    assert not only.has_process and not only.cpus


def test_the_default_leaves_room_for_each_replicas_copy_of_fp32_weights(bundle, place):
    weights = (bundle("llama") / "weights.bin").stat().st_size
    counts = [len(place(64, memory=4 * GIB + weights, precision=each)) for each in ("int8", "fp32")]
    assert counts == [4, 3]


def test_more_replicas_than_cores_share_them(place):
    assert [(each.threads, each.cpus) for each in place(2, replicas=3)] == [(1, set())] * 3


def test_each_gpu_has_a_process_and_cpu_models_stay_apart(place):
    on_gpus, on_cpu = (place(4, precision=p, device="cuda:0,cuda:1") for p in ("fp16", "fp32"))
    assert [(each.device, each.has_process) for each in on_gpus + on_cpu] == [
        ("cuda:0", True),
        ("cuda:1", True),
        ("cpu", False),
    ]
    assert place(4, precision="fp16") == place(4, precision="fp16", device="cuda") == on_gpus[:1]
    with pytest.raises(StartError, match="a GPU has one replica"):
        place(4, precision="fp16", device="cuda", replicas=2)
    with pytest.raises(ValidationError, match="each GPU once"):
        Settings(device="cuda:1,cuda:01")


@pytest.mark.parametrize(
    ("settings", "each", "alone"),
    [
        ({}, 2 * GIB, 2 * GIB),
        ({"kv_cache_size": "4GiB"}, GIB, 4 * GIB),  # one replica took such a request
        ({"kv_cache_size": "4GiB", "replicas": 4}, GIB, GIB),
    ],
)
def test_replicas_share_the_cache(bundle, place, monkeypatch, settings, each, alone):
    monkeypatch.setattr(budget, "memory_limit", lambda: 256 * GIB)
    folder, given = bundle("llama"), Settings(**settings)
    own, placements = ModelSettings.of("m", given), place(32, **settings)
    tenant = budget.Tenant("m", own, folder, read_manifest(folder), placements)
    assert budget.count_budget([tenant], given, 0).shared_cache == each
    assert budget.cache_size(tenant, [tenant], given).size == alone
