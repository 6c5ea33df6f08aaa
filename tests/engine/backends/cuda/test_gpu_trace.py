"""What ONNX Runtime's real CUDA provider does with our graphs, over stand-in libraries."""

from functools import cache

import pytest

from gpu_trace import tracing
from gpu_trace.tracing import CAPABILITIES, MODELS, observe, precisions_on
from support.checkpoints import OTHER_FAMILIES, SENTENCE_MODELS, WHISPERS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("trace")]
# In a greedy decode step, with selection. Lower them when a change does.
LAUNCHES = {
    ("llama-1b", "fp16"): 281,
    ("llama-1b", "bf16"): 221,
    ("llama-1b", "int4"): 281,
    ("t5-base", "int4"): 361,
    ("t5-base", "fp16"): 361,
    ("t5-base", "bf16"): 293,
}
T4_LAUNCHES = LAUNCHES | {
    ("llama-1b", "fp16"): 297,
    ("llama-1b", "int4"): 297,
}  # its attention takes two a layer
SAMPLING_LAUNCHES = 81
WIDENING_LAUNCHES = {
    ("llama-1b", "int4"): 64,
    ("t5-base", "int4"): 72,
}  # one a matrix, at many rows


@cache
def steps_on(capability):
    cases = [(model, precision) for model in MODELS for precision in precisions_on(capability)]
    folders = [tracing.bundle(*case) for case in cases]
    return dict(zip(cases, observe("steps", folders, capability), strict=True))


def grids(step, kernel):
    return [size for name, sizes in step["kernels"].items() if kernel in name for size in sizes]


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_a_decode_step_is_replayed_whole_and_waits_once(capability):
    for case, steps in steps_on(capability).items():
        for name in ("greedy at 1", "greedy at 256", "sampled at 256", "one grammar among 256"):
            counts = steps[name]["counts"]
            most = (T4_LAUNCHES if capability == 75 else LAUNCHES)[case]
            most += WIDENING_LAUNCHES.get(case, 0) * ("256" in name)
            assert 100 < counts["launch"] <= most + SAMPLING_LAUNCHES * ("sampled" in name), case
            assert [counts[what] for what in ("upload", "download", "wait")] == [2, 1, 1], case
            assert not counts["launch outside a replay"] + counts.get("allocation", 0), case
        assert steps["a prompt of 128"]["counts"]["wait"] == 1
        assert steps["scoring 128"]["counts"]["wait"] == 1


def test_penalties_and_bans_are_replayed_and_upload_at_most_8_bytes_a_token():
    steps = steps_on(80)["llama-1b", "fp16"]
    plain, edited = steps["greedy at 256"], steps["penalized at 256"]
    assert 0 < edited["counts"]["launch"] - plain["counts"]["launch"] <= 12
    assert (edited["counts"]["launch outside a replay"], edited["counts"]["wait"]) == (0, 1)
    assert 0 < edited["bytes"]["upload"] - plain["bytes"]["upload"] <= 256 * 25 * 8


def test_biases_are_replayed():
    steps = steps_on(80)["llama-1b", "fp16"]
    plain, biased = (steps[name]["counts"] for name in ("greedy at 256", "biased at 256"))
    assert 0 < biased["launch"] - plain["launch"] <= 12
    assert (biased["launch outside a replay"], biased["wait"]) == (0, 1)


@pytest.mark.parametrize(("model", "layers"), [("llama-1b", 16), ("t5-base", 12)])
def test_beams_leave_only_their_page_copies_outside_the_replay(model, layers):
    counts = steps_on(80)[model, "fp16"]["4 beams at 64"]["counts"]
    assert 0 < counts["launch outside a replay"] <= 6 * layers + 4


def test_a_long_context_is_split_over_many_blocks():
    steps = steps_on(80)["llama-1b", "fp16"]
    short, long = (
        grids(steps[s], "flash_fwd") for s in ("greedy at 1", "greedy after 7,000 tokens")
    )
    assert max(long) >= 3 * max(short)


def test_t5_writes_its_keys_with_a_thread_for_each_head():
    threads = 256 * 12
    assert set(grids(steps_on(80)["t5-base", "fp16"]["greedy at 256"], "ScatterND")) == {
        threads // 256
    }


def test_a_grammar_uploads_bits_for_its_own_row_alone():
    steps = steps_on(80)["llama-1b", "fp16"]
    plain, masked = (
        steps[s]["bytes"]["upload"] for s in ("greedy at 256", "one grammar among 256")
    )
    assert 0 < masked - plain < 3 * 128_256 // 8


def test_an_odd_vocabulary_has_an_aligned_head(bundle):
    (steps,) = observe("steps", [bundle("gpt2", "fp16")])
    assert grids(steps["greedy at 1"], "cublasGemmEx")[-1] == 264  # for 262 tokens


def test_timestamps_are_replayed_with_the_rest_of_a_step():
    folders = [tracing.speech_bundle(each) for each in precisions_on(80)]
    for steps in observe("speech_steps", folders):
        for name in ("greedy at 1", "sampled at 64"):
            counts = steps[name]["counts"]
            assert [counts[what] for what in ("upload", "download", "wait")] == [2, 1, 1]
            assert not counts["launch outside a replay"] + counts.get("allocation", 0)
        assert steps["a window"]["counts"]["wait"] == 1


def test_a_long_context_starts_on_a_t4():
    (started,) = observe("start", [tracing.bundle("llama-1b", "fp16")], 75)
    assert started["replays"]
    assert started["bytes"] < 6e9  # its real widths add 3 GB, and the card has 16


def test_cudnn_is_kept_from_planning_inside_a_request(bundle):
    assert observe("start", [bundle("llama", "fp16")], 90)[0]["cudnn_attention"] == "0"


def test_large_copies_pass_through_the_staging_memory_whole():
    assert observe("round_trip", ["."]) == [[True, True]]


def test_no_other_mode_is_tried_in_a_poisoned_context(bundle):
    (error,) = observe("poisoned_start", [bundle("llama", "fp16")])
    assert "left CUDA unusable" in error
    assert "standard graphs" not in error


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_the_cuda_provider_takes_every_node_and_captures_decode_steps(bundle, precision):
    """Its own schemas and input checks run, and its own placement."""
    names = "t5", "llama", *OTHER_FAMILIES, *SENTENCE_MODELS, *WHISPERS
    reports = observe("modes", [bundle(name, precision) for name in names])
    for name, modes in zip(names, reports, strict=True):
        for mode, report in modes.items():
            assert report["on_cpu"] == [], (name, mode)
            if decode := report.get("decode"):  # an encoder-only model has none
                assert report["largest_copy"] < report["cache_tensor_bytes"], (name, mode)
                assert [decode[what] for what in ("upload", "download", "wait")] == [2, 1, 1]
                assert (decode["launch outside a replay"] == 0) == ("with replay" in mode)
