"""The CUDA graphs and the real CUDA backend, computed in fp32 on the CPU."""

import logging
import shutil

import numpy as np
import onnx_ir as ir
import pytest
from safetensors.numpy import load_file, save_file

from octavo.engine.backends.cuda import batches, graph
from octavo.engine.backends.cuda.modes import MODES, STANDARD
from octavo.engine.backends.opening import open_backend
from octavo.engine.jobs import Decoding, Job
from octavo.export.bundle import write_bundle
from octavo.export.plan import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.model.bundle import Bundle
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import BundleError, CheckpointError
from octavo.model.manifest import read_manifest
from support.checkpoints import ENCODERS, GENERATORS, MASKED, SENTENCE_MODELS, SMOL, T5_SMALL
from support.emulation import StrictGpu
from support.models import LocalEncoder, LocalModel
from support.tiers import slow, slow_except

PROMPTS = ["Rain is", "a", "We walked to the harbour before the shops had opened. " * 5]
OPTIONS = [
    {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2},
    {"num_beams": 3, "min_tokens": 9},
    {"temperature": 0.8, "top_k": 4, "top_p": 0.9, "seed": 1},
]
BIASED = {"frequency_penalty": 0.7, "logit_bias": {9: 2.5}, "repetition_penalty": 1.2}
UNFUSABLE = {"t5-v1.1", "t5-v1.1-4", "llama-sharded-bf16"}


def crowd(model):
    """Requests join while others decode, and their number is never a replay size."""
    jobs = []
    for prompt in PROMPTS:
        jobs += [model.add(prompt, max_tokens=14, logprobs=True, **options) for options in OPTIONS]
        model.step(2)
    jobs.append(model.add("Rain is", logprobs=True, regex="[a-f]{3} [x-z]"))
    jobs.append(model.add("a", max_tokens=9, **BIASED))
    outputs = [model.outputs(job)[0] for job in jobs]
    model.add("a", max_tokens=9)  # which decodes while the long prompt's answer is scored
    model.step()
    decoding = Decoding(1, scored_tokens=len(answer := outputs[6].tokens))
    model.engine.add(scoring := Job(jobs[6].prompt + answer, decoding, jobs[6].source))
    model.outputs(scoring)
    entries = [entry for each in outputs for entry in each.logprobs]
    entries += model.updates[scoring].prompt_logprobs
    return [each.tokens for each in outputs], [entry.chosen for entry in entries]


def reported_mode(backend):
    return backend.statistics()["gpu_fused_graphs"], backend.statistics()["gpu_graph_replay"]


def assert_same(actual, expected):
    assert actual[0] == expected[0]
    np.testing.assert_allclose(actual[1], expected[1], atol=5e-3)  # rotary tables are 16 bits wide


@pytest.mark.parametrize("name", slow_except(GENERATORS, "t5", "llama"))
def test_every_mode_gives_the_tokens_of_the_cpu(bundle, name):
    expected, folder = crowd(LocalModel(bundle(name))), bundle(name, "fp16")
    assert (folder / "decoder.fused.onnx").exists() == (name not in UNFUSABLE)
    for mode in MODES:
        if not (mode.fused and name in UNFUSABLE):
            gpu = StrictGpu()
            assert_same(crowd(LocalModel(folder, 200, gpu=gpu, mode=mode)), expected)
            assert (gpu.replays > 5) == mode.replays


@pytest.mark.parametrize("name", [slow("t5-int4"), "llama-int4"])
def test_int4_loses_nothing_of_weights_that_four_bits_hold(bundle, name):
    expected, folder = crowd(LocalModel(bundle(name))), bundle(name, "int4", "cuda")
    operators = [node.op_type for node in ir.load(folder / "decoder.fused.onnx").graph]
    assert operators.count("MatMulNBits") >= 6
    for mode in MODES:
        assert_same(crowd(LocalModel(folder, 200, gpu=StrictGpu(), mode=mode)), expected)


@pytest.mark.parametrize("name", [slow("t5"), "llama"])
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_step_may_be_cut_into_runs(bundle, monkeypatch, name, mode):
    monkeypatch.setattr(batches, "PROMPT_KEYS", 600)
    monkeypatch.setattr(batches, "GATHERED_KEYS", 4096)
    monkeypatch.setattr(batches, "PADDED_TOKENS", 64)
    monkeypatch.setattr(graph, "_MOST_CAPTURES", 3)
    gpu = StrictGpu()
    gpu.has_flash_attention = False
    model = LocalModel(bundle(name, "fp16"), 200, gpu=gpu, mode=mode, step_tokens=100, rows=100)
    assert_same(crowd(model), crowd(LocalModel(bundle(name))))


@pytest.mark.parametrize("name", ["t5", slow("llama")])
def test_bf16_passes_its_probe_with_its_own_rounding(bundle, name):
    folder, gpu = bundle(name, "bf16"), StrictGpu(rounds=True)
    manifest = read_manifest(folder)
    assert read_manifest(bundle(name, "fp16")).divergence < manifest.divergence < 0.005
    assert reported_mode(open_backend(Bundle(folder), gpu)) == (True, True)


class FaultyGpu(StrictGpu):
    """Skips the runs that `is_faulty` picks, by their inputs' shapes and whether they replay."""

    def __init__(self, is_faulty):
        super().__init__()
        self._is_faulty, self._replaying = is_faulty, False

    def run(self, session, binding):
        shapes = {name: place[3] for name, place in binding.on_device.items()} | binding.on_host
        if not self._is_faulty(shapes, self._replaying):
            super().run(session, binding)

    def replay(self, captured):
        self._replaying = True
        super().replay(captured)
        self._replaying = False


@pytest.mark.parametrize(
    ("is_faulty", "mode"),
    [
        (lambda inputs, replaying: replaying, MODES[1]),
        (lambda inputs, replaying: "bounds" in inputs, STANDARD),
        (lambda inputs, replaying: True, None),
    ],
)
def test_graphs_that_fail_the_probe_give_way_to_the_next(bundle, caplog, is_faulty, mode):
    folder, gpu = bundle("llama", "fp16"), FaultyGpu(is_faulty)
    arguments = Bundle(folder), gpu
    if mode:
        assert reported_mode(open_backend(*arguments)) == (mode.fused, mode.replays)
        assert caplog.record_tuples[-1][1:] == (logging.WARNING, f"llama uses {mode}")
    else:
        with pytest.raises(BundleError, match=r"(?s)does not run on this GPU.*failed its probe"):
            open_backend(*arguments)
        assert not gpu._memory


@pytest.mark.parametrize("name", ["t5", "llama"])
@pytest.mark.parametrize(
    ("is_faulty", "phrase"),
    [
        (lambda inputs, _: inputs.get("tokens", [0])[0] > 16, "a batch of prompts"),
        (lambda inputs, _: "from" in inputs, "a copied page"),
        (lambda inputs, _: "banned" in inputs, "the choice of tokens"),
        (lambda inputs, _: "uniform" in inputs, "sampling"),
    ],
)
def test_a_gpu_that_passes_the_probe_alone_does_not_serve(bundle, name, is_faulty, phrase):
    with pytest.raises(BundleError, match=f"failed the test of {phrase}"):
        open_backend(Bundle(bundle(name, "fp16")), FaultyGpu(is_faulty))


@pytest.mark.slow
@pytest.mark.parametrize("name", [T5_SMALL, "google/flan-t5-base", SMOL])
def test_no_tensor_of_a_real_model_leaves_the_range_of_fp16(checkpoint, tmp_path, name):
    write_bundle(Checkpoint(checkpoint(name)), tmp_path / "cuda", "fp16", Customization(name))
    gpu = StrictGpu()
    model = LocalModel(tmp_path / "cuda", 64, gpu=gpu)  # the standard graphs hide no tensor
    texts = [
        *PROMPTS,
        "translate English to German: It costs £7.45!",
        "1, 2, 3,\n\n" * 9,
        "🦒 鬱 한글",
    ]
    for job in [model.add(text, max_tokens=6) for text in texts]:
        model.outputs(job)
    assert 100 < gpu.peak < float(np.finfo(np.float16).max) / 2  # export keeps the other half spare


def test_a_model_that_overflows_fp16_is_exported_as_bf16(checkpoint, tmp_path, caplog):
    folder = shutil.copytree(checkpoint("t5"), tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    for name, scale in (("wi", 2**15), ("wo", 2**-15)):
        key = f"decoder.block.0.layer.2.DenseReluDense.{name}.weight"
        tensors[key] = tensors[key] * np.float32(scale)
    save_file(tensors, folder / "model.safetensors")

    def export(precision):
        return export_checked(
            Checkpoint(folder), tmp_path / precision, precision, Customization("m"), "cuda"
        )

    assert export("auto").manifest.precision == "bf16"
    assert "At fp16 the model overflows, so the bundle is bf16" in caplog.text
    with pytest.raises(CheckpointError, match="At fp16 the model overflows"):
        export("fp16")


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_request_that_overflows_fails_alone_and_spoils_no_later_one(bundle, mode):
    gpu = StrictGpu()
    model = LocalModel(bundle("t5", "fp16"), 200, gpu=gpu, mode=mode)
    cache = max(gpu._memory.values(), key=len).view(np.float32).reshape(4, 201, -1)
    spoiled = model.add("other", max_tokens=9)
    model.step()
    cache[:, 0] = np.inf  # its source
    neighbours = [model.add(prompt, max_tokens=5) for prompt in PROMPTS]
    expected = [LocalModel(bundle("t5")).generate(prompt, max_tokens=5) for prompt in PROMPTS]
    assert list(map(model.tokens, neighbours)) == expected
    assert isinstance(model.updates[spoiled].error, FloatingPointError)
    for job in [model.add(f"{n} other", max_tokens=2, ignore_eos=True) for n in range(30)]:
        assert len(model.tokens(job)) == 2
    assert np.isfinite(cache).all()


@pytest.mark.parametrize("mode", MODES[1:], ids=str)
def test_a_prompt_that_overflows_and_is_cancelled_spoils_no_later_one(bundle, mode):
    gpu = StrictGpu()
    model = LocalModel(bundle("llama", "fp16"), 1, gpu=gpu, mode=mode, step_tokens=20, rows=20)
    cancelled = model.add(PROMPTS[2][:99], max_tokens=1)
    model.step()
    for _, shape, address in model.backend._cache.tensors.values():
        gpu.upload(address, np.full(shape[1:], np.inf, np.float32))
    model.engine.cancel(cancelled)
    expected = LocalModel(bundle("llama")).generate("a", max_tokens=5)
    assert model.generate("a", max_tokens=5) == expected


def test_a_prompt_in_chunks_reads_no_page_that_it_has_yet_to_start(bundle):
    gpu = StrictGpu()
    model = LocalModel(bundle("llama", "fp16"), 2, gpu=gpu, mode=STANDARD, step_tokens=99, rows=9)
    length = model.backend.limits.page_size + 8
    spoiled, clean = (Job([token] * length, Decoding(max_tokens=3)) for token in (7, 8))
    model.engine.add(spoiled)
    model.step(3)
    for _, shape, address in model.backend._cache.tensors.values():
        gpu.upload(address, np.full((2, *shape[1:]), np.inf, np.float32))
    model.engine.add(clean)
    assert len(model.tokens(clean)) == 3
    assert isinstance(model.updates[spoiled].error, FloatingPointError)


@pytest.mark.parametrize(
    "name", slow_except([*ENCODERS, *SENTENCE_MODELS], "bert", "sentence-mean")
)
@pytest.mark.parametrize("mode", MODES[1:], ids=str)
def test_an_encoder_gives_the_rows_of_the_cpu(bundle, monkeypatch, name, mode):
    monkeypatch.setattr(batches, "PADDED_TOKENS", 256)
    exact = LocalEncoder(bundle(name))
    inputs = exact.inputs([*PROMPTS, ("a pair", "of texts"), ""])
    actual = LocalEncoder(bundle(name, "fp16"), gpu=StrictGpu(), mode=mode).encode(inputs)
    for rows, expected in zip(actual, exact.encode(inputs), strict=True):
        np.testing.assert_allclose(rows, expected, atol=2e-4)


@pytest.mark.parametrize("name", slow_except(MASKED, "xlm-roberta"))
def test_masks_in_several_runs_get_the_logits_of_the_cpu(bundle, monkeypatch, name):
    monkeypatch.setattr(batches, "PADDED_TOKENS", 256)
    exact = LocalEncoder(bundle(name))
    inputs, masks = exact.inputs([*PROMPTS, "end"]), [2, 4, 40, -2]
    masks[-1] += sum(len(given.ids) for given in inputs)
    actual = LocalEncoder(bundle(name, "fp16"), gpu=StrictGpu()).encode(inputs, masks)
    assert [rows.shape for rows in actual] == [(2, 263), (1, 48), (1, 263), (1, 263)]
    for rows, expected in zip(actual, exact.encode(inputs, masks), strict=True):
        np.testing.assert_allclose(rows, expected, atol=2e-4)
