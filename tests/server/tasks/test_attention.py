import asyncio
import os
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import torch

from octavo.engine.backend import Limits
from octavo.engine.jobs import Caller
from octavo.model.bundle import Bundle
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.attention import Attend, MapChoice
from octavo.server.tasks.task import Lease
from support.checkpoints import MINILM, OTHER_FAMILIES, T5_SMALL
from support.oracle import Oracle
from support.servers import refusal, wait_until

TEXT = "The ferry to Bergen left at noon."
PROMPT = "translate English to German: The house is wonderful."


def maps_of(folder):
    """With no engine, since a CUDA bundle's maps need no GPU."""
    bundle = Bundle(folder)
    model = ServedModel("m", bundle, Limits(), 0, "auto")
    target = "Die Fähre fuhr mittags." if "cross" in bundle.manifest.attention else None
    task = Attend(model, TEXT, target, MapChoice())

    async def ask():
        task.prepare(Caller())
        await task.run(Mock(Lease))
        return task.finish()

    try:
        return asyncio.run(ask())
    finally:
        model.attention_maps.stop()


@torch.no_grad()
def distance_from_transformers(checkpoint, found):
    model = Oracle(checkpoint).model
    for part in model.modules():  # T5's stacks have configs of their own
        if hasattr(part, "config"):
            part.config._attn_implementation = "eager"
    source, target = (torch.tensor([[token.id for token in side]]) for side in found[:2])
    if found.encoder_tokens and found.decoder_tokens:
        output = model(source, decoder_input_ids=target, output_attentions=True)
        expected = {kind: output[f"{kind}_attentions"] for kind in ("encoder", "decoder", "cross")}
    else:
        kind, ids = ("encoder", source) if found.encoder_tokens else ("decoder", target)
        output = model(ids, output_attentions=True)
        expected = {kind: output.get("attentions") or output.encoder_attentions}
    assert len(found.maps) == sum(len(layer[0]) for kind in expected.values() for layer in kind)
    return max(
        np.abs(weights - expected[kind][layer][0, head].numpy()).max()
        for kind, layer, head, weights in found.maps
    )


@pytest.mark.parametrize("name", [T5_SMALL, MINILM, "t5-v1.1", "llama3", *OTHER_FAMILIES])
def test_fp32_gives_the_weights_of_transformers(checkpoint, bundle, name):
    assert distance_from_transformers(checkpoint(name), maps_of(bundle(name))) < 2e-5


@pytest.mark.parametrize("name", ["t5", "gpt2", "bert"])
@pytest.mark.parametrize(("precision", "most"), [("int8", 0.1), ("fp16", 1e-3), ("bf16", 1e-2)])
def test_other_precisions_come_close(checkpoint, bundle, name, precision, most):
    assert distance_from_transformers(checkpoint(name), maps_of(bundle(name, precision))) < most


def test_an_encoder_decoder_attends_over_its_own_answer(client):
    found = client.attention(PROMPT, model="t5", kinds=["cross"], layers=[-2], heads=[3, 0])
    assert [(m.kind, m.layer, m.head) for m in found.maps] == [("cross", 4, 0), ("cross", 4, 3)]
    assert "".join(token.text for token in found.encoder_tokens) == PROMPT + "</s>"
    assert "".join(token.text for token in found.decoder_tokens) == "<pad> Das Haus ist wunderbar."
    everything = client.attention(PROMPT, model="t5", target="Das Haus ist wunderbar.")
    (same,) = (m for m in everything.maps if (m.kind, m.layer, m.head) == ("cross", 4, 3))
    np.testing.assert_array_equal(found.maps[1].weights, same.weights)
    np.testing.assert_allclose(same.weights.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "prompt", "options", "phrase"),
    [
        ("t5", TEXT, {"layers": [6]}, "layers: encoder attention has 0 to 5, and not 6"),
        ("t5", TEXT, {"heads": [-9]}, "heads: "),
        ("smol", TEXT, {"kinds": ["cross"]}, "kinds: the model has no 'cross', but decoder"),
        ("smol", TEXT, {"target": "x"}, "target: applies to encoder-decoders"),
        ("smol", TEXT * 20, {}, "the limit is 2097152. Choose fewer layers"),
        ("smol", TEXT * 100, {"layers": [0]}, "prompt: has more than 512 tokens. Shorten it."),
        ("t5", TEXT, {"target": TEXT * 100}, "target: has more than 511 tokens"),
        ("smol", "", {}, "prompt: is empty"),
    ],
)
def test_what_cannot_be_given_is_refused_by_name(client, model, prompt, options, phrase):
    status, _, message = refusal(client.attention, prompt, model=model, **options)
    assert status == "INVALID_ARGUMENT" and phrase in message


def workers(server, folder):
    children = psutil.Process(server.process.pid).children()
    alive = (child for child in children if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in alive if f"{folder}/attention.onnx" in child.cmdline()]


def test_maps_take_no_step_of_the_engine_and_yield_the_cpu(server, client, bundle):
    steps = server.metric("step_tokens_count", model="tiny")
    first = client.attention(TEXT, model="tiny")
    (worker,) = workers(server, bundle("llama"))
    assert os.getpriority(os.PRIO_PROCESS, worker.pid) == 19
    assert server.metric("step_tokens_count", model="tiny") == steps

    worker.suspend()  # so that the next call outlasts its deadline
    assert refusal(client.attention, TEXT, model="tiny", timeout=0.5)[0] == "DEADLINE_EXCEEDED"
    wait_until(lambda: not workers(server, bundle("llama")))
    again = client.attention(TEXT, model="tiny")
    np.testing.assert_array_equal(again.maps[-1].weights, first.maps[-1].weights)
