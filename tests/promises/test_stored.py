"""What users stored with a release opens, whole, and gives the release's answers."""

from functools import partial

import pytest

from support.servers import refusal

from .calling import call_blocking
from .comparing import assert_answers_kept, assert_kept
from .observing import finish_training
from .release import KEY, releases


def test_the_first_release_is_still_recorded():
    assert "f64195f" in [release.name for release in releases()]


@pytest.mark.xdist_group("promises")
@pytest.mark.parametrize("precision", ["fp32", "int8", "fp16"])
def test_bundles_give_the_same_answers(release, serving, precision):
    calls = {name: call for name, call in release.read("answers").items() if precision in name}
    assert_answers_kept(calls, call_blocking(serving.address, KEY, calls))


@pytest.mark.xdist_group("promises")
def test_cuda_bundles_run_the_graphs_that_they_did(serving):
    """A fault in the fused graphs changes no answer, since the server falls back."""
    samples = (each for each in serving.samples() if each.name == "octavo_gpu_fused_graphs")
    fused = {each.labels["model"] for each in samples if each.value}
    assert fused >= {"t5-fp16", "llama-fp16", "embed-fp16"}


def test_a_stopped_run_exports_and_resumes_to_the_same_model(release, tmp_path):
    run = release.read("training")
    release.unpack("training", tmp_path)
    course, answers = finish_training(tmp_path, run["arguments"], run["calls"])
    assert_kept(run["course"], course, tolerance=0.0015)  # losses are printed to three places
    assert_answers_kept(run["calls"], answers)
    assert list(tmp_path.glob("cache/*/octavo.json")), "OCTAVO_CACHE_DIR was not used"


@pytest.mark.xdist_group("promises")
@pytest.mark.parametrize("model", ["llama-fp32", "llama-fp16"])
def test_a_bundle_refuses_by_name_what_its_graphs_lack(serving, model):
    lacking = {"min_p": 0.1, "frequency_penalty": 1, "presence_penalty": 1, "logit_bias": {5: 1}}
    with serving.client(api_key=KEY) as client:
        generate = partial(client.generate, "a", model=model, max_tokens=2, logprobs=True)
        for name, value in (lacking | {"echo": True}).items():
            message = refusal(generate, **{name: value})[2]
            assert message.startswith(f"{name}: ") and "Export the model again" in message
        assert "Export the model again" in refusal(client.score, "a b", model=model)[2]
        harmless = {"min_p": 0, "presence_penalty": 0, "logit_bias": {}, "stop_token_ids": [7]}
        assert generate(target_prefix="b", **harmless).text.startswith("b")
