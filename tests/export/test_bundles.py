import numpy as np
import onnx
import pytest
import torch
from transformers.models.t5.modeling_t5 import T5Attention

from octavo.export.bundle import write_bundle
from octavo.export.graphs.positions import bias_by_distance
from octavo.export.plan import Customization
from octavo.model.checkpoint import Checkpoint
from support.checkpoints import ENCODERS, GENERATORS, SMOL, T5_SMALL
from support.models import LocalModel
from support.oracle import oracle
from support.tiers import slow_except

# None of these is among the lines that export measures on.
UNSEEN = [
    (
        "The library closes at six, so we returned the books in the morning.",
        "Die Bibliothek schließt um sechs, also gaben wir die Bücher am Morgen zurück.",
    ),
    (
        "My sister has worked as a doctor in a small town for ten years.",
        "Meine Schwester arbeitet seit zehn Jahren als Ärztin in einer kleinen Stadt.",
    ),
    (
        "If the weather is good tomorrow, the children will play in the garden.",
        "Wenn das Wetter morgen gut ist, werden die Kinder im Garten spielen.",
    ),
    (
        "The government wants to build more schools and lower the price of energy.",
        "Die Regierung will mehr Schulen bauen und den Preis für Energie senken.",
    ),
]


def random_input(model, length=150):
    rng = np.random.default_rng(0)
    source = rng.integers(3, 260, length).tolist() if model.manifest.max_source_tokens else []
    return source, rng.integers(3, 260, length).tolist()


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("kernels", ["auto", "off"])
def test_fp32_gives_the_logits_of_transformers(checkpoint, bundle, name, kernels):
    model = LocalModel(bundle(name), kernels=kernels)
    expected = oracle(checkpoint(name)).logprobs(*random_input(model))
    np.testing.assert_allclose(model.logprobs(*random_input(model)), expected, atol=1e-4)


@pytest.mark.parametrize("name", GENERATORS)
def test_int8_stays_close_to_transformers(checkpoint, bundle, name):
    model = LocalModel(bundle(name, "int8"))
    divergence = oracle(checkpoint(name)).divergence(model, *random_input(model))
    assert 0 < divergence.mean() < 0.005


@pytest.mark.parametrize("name", slow_except(GENERATORS, "t5", "llama"))
def test_int4_stays_within_its_gate_on_tokens_that_export_never_saw(checkpoint, bundle, name):
    model = LocalModel(bundle(name, "int4"))
    divergence = oracle(checkpoint(name)).divergence(model, *random_input(model))
    assert 0 < divergence.mean() < 0.3


@pytest.mark.parametrize(
    "name",
    slow_except(
        [*GENERATORS, *ENCODERS, "sentence-mean", "sentence-qwen3"], "t5", "llama", "gpt2", "bert"
    ),
)
@pytest.mark.parametrize("precision", ["fp32", "int8", "int4", "fp16"])
def test_every_graph_passes_the_checker(checkpoint, tmp_path, name, precision):
    write_bundle(Checkpoint(checkpoint(name)), tmp_path / "out", precision, Customization(name))
    graphs = list(tmp_path.glob("out/*.onnx"))
    assert graphs
    for graph in graphs:
        onnx.checker.check_model(graph, full_check=True)


@pytest.mark.parametrize("name", [T5_SMALL, SMOL])
def test_the_real_models_qualify_for_int8(checkpoint, bundle, name):
    model, reference = LocalModel(bundle(name, "auto")), oracle(checkpoint(name))
    assert model.manifest.precision == "int8"
    assert 0 < model.manifest.divergence < 0.02

    def ids(text):
        return reference.tokenizer(text).input_ids

    samples = [
        (ids(f"translate English to German: {english}"), [0, *ids(german)[:-1]])
        if reference.has_encoder
        else ([], ids(english))
        for english, german in UNSEEN
    ]
    divergence = np.concatenate([reference.divergence(model, *sample) for sample in samples])
    assert 0 < divergence.mean() < 0.02


@pytest.mark.parametrize(
    ("buckets", "reach"), [(32, 128), (32, 20), (64, 256), (16, 64), (32, 512)]
)
@pytest.mark.parametrize("causal", [False, True])
def test_every_distance_falls_in_the_bucket_of_transformers(buckets, reach, causal):
    table = bias_by_distance(np.arange(buckets, dtype=np.float32)[:, None], reach, causal)[0]
    distances = torch.arange(-2 * reach, 2 * reach)
    expected = T5Attention._relative_position_bucket(distances, not causal, buckets, reach)
    np.testing.assert_array_equal(table[distances.clamp(-reach, reach) + reach], expected)


@pytest.mark.parametrize("length", [7, 8, 9, 30])
def test_a_window_of_8_is_right_on_both_sides_of_its_edge(checkpoint, bundle, length):
    model = LocalModel(bundle("mistral"))
    expected = oracle(checkpoint("mistral")).logprobs(*random_input(model, length))
    np.testing.assert_allclose(model.logprobs(*random_input(model, length)), expected, atol=1e-4)
