"""Fetching from a Hub that is slow, wrong or away."""

import itertools
import shutil

import pytest

from support.checkpoints import edit_json
from support.hub import Hub
from support.servers import assert_fails, octavo
from support.tiers import slow


@pytest.fixture
def hub(checkpoint):
    names = "llama", "sentence-cls", "xlm-roberta"
    with Hub({f"us/{name}": checkpoint(name) for name in names}) as running:
        yield running


@pytest.fixture
def export(hub, tmp_path):
    numbers = itertools.count()

    def run(model, **env):
        env |= {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        out = tmp_path / f"out-{next(numbers)}"
        return octavo("export", model, "-o", out, "--precision", "fp32", env=env)

    return run


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (429, "limiting your requests"),
        (404, "Check the name"),
        (502, "answered 502"),
        ("page", "a proxy's page"),
        slow("stalls", "did not answer in time"),
        ("cut", "a download was cut"),
    ],
)
def test_a_failure_names_its_cause(hub, export, fault, cause):
    hub.fault = fault
    assert_fails(process := export("us/llama", HF_HUB_DOWNLOAD_TIMEOUT="1"), cause)
    assert ("Check the name" in process.stderr) == (fault == 404)


@pytest.mark.parametrize(("fault", "cause"), [slow("silent", "in time"), (429, "429")])
def test_the_cache_takes_over_with_a_warning(hub, export, fault, cause):
    assert export("us/llama").returncode == 0
    hub.fault = fault
    process = export("us/llama")
    assert process.returncode == 0, process.stderr
    assert "Using the cached copy of us/llama" in process.stderr and cause in process.stderr


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config.json", {"model_type": "mamba"}, "Known: bart, bert"),
        ("config.json", {"rope_scaling": {"type": "dynamic"}}, "Known: default"),
        ("generation_config.json", {"typical_p": 0.5}, "typical_p"),
    ],
)
def test_what_is_unsupported_is_refused_before_its_weights_are_fetched(
    hub, export, tmp_path, file, changes, cause
):
    hub.repositories["us/other"] = shutil.copytree(hub.repositories["us/llama"], tmp_path / "other")
    edit_json(tmp_path / "other" / file, **changes)
    assert_fails(export("us/other"), cause)
    assert "config.json" in hub.fetched and "model.safetensors" not in hub.fetched


def test_a_cache_that_may_lack_the_modules_gives_no_other_vectors(export, tmp_path):
    assert "by first pooling" in export("us/sentence-cls").stdout
    assert "by mean pooling" in export("us/xlm-roberta").stdout
    assert export("us/xlm-roberta", HF_HUB_OFFLINE="1").returncode == 0
    cache = tmp_path / "hub" / "models--us--sentence-cls"
    next(cache.glob("snapshots/*/modules.json")).unlink()
    assert_fails(export("us/sentence-cls", HF_HUB_OFFLINE="1"), "modules.json")
    shutil.rmtree(cache / "trees")  # as transformers leaves it
    assert_fails(export("us/sentence-cls", HF_HUB_OFFLINE="1"), "whether it has a modules.json")
    edit_json(next(cache.glob("snapshots/*/config.json")), architectures=None)
    assert_fails(export("us/sentence-cls", HF_HUB_OFFLINE="1"), "whether it has a modules.json")
