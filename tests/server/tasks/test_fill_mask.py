"""Filling masks, with a model that also embeds."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file, save_file

from octavo.engine.backends.probe import fills_of
from octavo.export.plan import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.model.checkpoint import Checkpoint
from support.checkpoints import MASKED
from support.models import LocalEncoder
from support.oracle import oracle
from support.servers import Server, refusal
from support.tiers import slow

TEXT = "Paris is in <mask>, and the ferry left early."


@pytest.mark.parametrize("name", MASKED)
@pytest.mark.parametrize(("precision", "most"), [("fp32", 1e-7), slow("int8", 0.005)])
def test_every_family_predicts_as_transformers_does(checkpoint, bundle, name, precision, most):
    model = LocalEncoder(bundle(name, precision))
    (given,), places = model.inputs([TEXT]), [1, 13, 30]
    expected = oracle(checkpoint(name)).fills(given.ids, places).astype(float)
    difference = expected - fills_of(model.backend, given.ids, places)
    assert (np.exp(expected) * difference**2 / 2).sum(axis=1).max() < most  # near the KL divergence


def test_fills_are_those_of_the_pipeline_on_both_transports(checkpoint, server, client):
    expected = transformers.pipeline("fill-mask", str(checkpoint("xlm-roberta")))(TEXT, top_k=7)
    fills = client.fill_mask(TEXT, top_k=7, model="masked")
    assert [(each.token_id, each.text) for each in fills] == [
        (each["token"], each["token_str"].strip()) for each in expected
    ]
    assert [each.score for each in fills] == pytest.approx([e["score"] for e in expected], abs=1e-5)
    body = {"model": "masked", "text": TEXT.replace("<mask>", "[MASK]")}
    assert server.ask("/api/fill_mask", body)[1]["fills"] == [vars(each) for each in fills[:5]]


@pytest.mark.parametrize("flags", [[], slow(["--replicas=1"])], ids=str)
def test_fills_and_embeddings_share_steps_and_keep_their_bits(bundle, flags):
    texts = [f"{'far ' * number}<mask> away" for number in range(24)]
    with Server(bundle("xlm-roberta", "int8"), *flags) as server, server.client() as client:

        def both(text):
            return client.fill_mask(text), client.embed([text]).tolist()

        alone = [*map(both, texts)]
        with ThreadPoolExecutor(12) as pool:
            assert [*pool.map(both, texts)] == alone


def test_the_head_changes_no_embedding(checkpoint, bundle, tmp_path):
    folder = shutil.copytree(checkpoint("xlm-roberta"), tmp_path / "model")
    tensors = load_file(path := folder / "model.safetensors")
    save_file({name: each for name, each in tensors.items() if "lm_head" not in name}, path)
    export_checked(Checkpoint(folder), tmp_path / "out", "int8", Customization("m"))
    headless, whole = LocalEncoder(tmp_path / "out"), LocalEncoder(bundle("xlm-roberta", "int8"))
    assert headless.manifest.mask_token is None
    inputs = whole.inputs([TEXT])
    np.testing.assert_array_equal(headless.encode(inputs), whole.encode(inputs))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Paris", {}, "text: must have one [MASK] or <mask>, and has 0"),
        ("[MASK] <mask>", {}, "text: must have one [MASK] or <mask>, and has 2"),
        (TEXT * 9, {}, "text: has more than 196 tokens. Shorten it."),
        (TEXT, {"top_k": 0}, "top_k: must be from 1 to 100, not 0"),
        (TEXT, {"model": "embed"}, "model: embed has no task 'fill_mask'"),
    ],
)
def test_a_bad_call_is_refused_by_name(client, text, options, message):
    assert refusal(client.fill_mask, text, **{"model": "masked"} | options)[2].startswith(message)
