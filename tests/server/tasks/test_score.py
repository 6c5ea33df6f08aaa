"""Scores, and the log-probabilities of an echoed prompt, against transformers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from octavo.engine.jobs import Caller
from octavo.server.errors import CallError
from octavo.server.tasks.score import Score
from support.checkpoints import SMOL, T5_SMALL
from support.models import LocalModel
from support.oracle import oracle
from support.servers import refusal
from support.tiers import slow

SOURCE = "translate English to German: The house is wonderful."
TARGETS = ["Das Haus ist wunderbar.", "Der Hund bellt laut. " * 9, "a"]
LONG = "We walked to the harbour before the shops had opened. " * 12
TOLERANCE = 0.001


def scores(model, prompts, targets):
    jobs = Score(model.served, prompts, targets).prepare(Caller()).jobs
    for job in jobs:
        model.engine.add(job)
    for job in jobs:
        model.outputs(job)
        logprobs = [entry.chosen for entry in model.updates[job].prompt_logprobs]
        yield job.prompt[-len(logprobs) :], logprobs


def expected_logprobs(reference, ids, count):
    return reference.logprobs([], ids[:-1])[range(-count, 0), ids[-count:]]


@pytest.mark.parametrize("name", ["t5", "bart", T5_SMALL])
@torch.no_grad()
def test_a_target_has_the_log_probabilities_of_transformers_labels(checkpoint, bundle, name):
    reference = oracle(checkpoint(name))
    found = scores(LocalModel(bundle(name), rows=16), [SOURCE] * 3, TARGETS)
    for target, (tokens, logprobs) in zip(TARGETS, found, strict=True):
        inputs = reference.tokenizer(SOURCE, text_target=target, return_tensors="pt")
        assert tokens == inputs.labels[0].tolist()
        expected = reference.model(**inputs).logits[0].log_softmax(-1)[range(len(tokens)), tokens]
        np.testing.assert_allclose(logprobs, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("name", ["llama", "gpt2", slow(SMOL)])
def test_a_text_and_a_continuation_have_the_log_probabilities_of_transformers(
    checkpoint, bundle, name
):
    reference, cut = oracle(checkpoint(name)), LONG.index(" harbour", 100)
    ids = reference.tokenizer(LONG[:200]).input_ids
    prompts, targets = [LONG[:200], LONG[:cut]], [None, LONG[cut:200]]
    counts = len(ids) - 1, len(ids) - len(reference.tokenizer(LONG[:cut]).input_ids)
    found = scores(LocalModel(bundle(name), rows=16), prompts, targets)
    for count, (tokens, logprobs) in zip(counts, found, strict=True):
        assert tokens == ids[-count:]
        expected = expected_logprobs(reference, ids, count)
        np.testing.assert_allclose(logprobs, expected, rtol=0, atol=TOLERANCE)


def test_marian_is_not_scored_without_its_target_pieces(bundle):
    with pytest.raises(CallError, match=r"target\.spm"):
        next(scores(LocalModel(bundle("marian")), [SOURCE], ["a"]))


def test_the_right_translation_scores_best_and_as_it_was_generated(client):
    written = client.generate(SOURCE, model="t5", logprobs=True)
    right, wrong, _ = client.score_batch([SOURCE] * 3, targets=TARGETS, model="t5")
    assert right.token_ids == written.token_ids
    assert right.token_logprobs == [entry.logprob for entry in written.logprobs]
    assert right.logprob == pytest.approx(sum(right.token_logprobs))
    assert wrong.logprob < right.logprob < 0


def test_an_answer_to_a_conversation_is_scored(client):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    paris, rome = (
        client.score(messages=messages, target=f"The capital of France is {city}", model="smol")
        for city in ("Paris", "Rome")
    )
    assert paris.token_logprobs[:-1] == rome.token_logprobs[:-1]
    assert paris.logprob > rome.logprob + 3


def test_a_score_is_the_same_alone_from_the_cache_and_under_load(client):
    alone = client.score(LONG, model="tiny")
    assert len(alone.token_ids) > 256

    def busy(number):
        client.generate(LONG[: 40 * number + 1], model="tiny", max_tokens=20, num_beams=2)
        return client.score(LONG, model="tiny")

    with ThreadPoolExecutor(8) as pool:
        assert [*pool.map(busy, range(8))] == [alone] * 8


@pytest.mark.parametrize("options", [{"max_tokens": 0}, {"max_tokens": 3, "num_beams": 2}])
def test_echo_gives_the_prompts_log_probabilities(checkpoint, client, options):
    reference, prompt = oracle(checkpoint("llama")), "Rain is on its way"
    result = client.generate(prompt, model="tiny", echo=True, top_logprobs=2, **options)
    ids = result.prompt_token_ids
    assert ids == reference.tokenizer(prompt).input_ids
    assert len(result.token_ids) == options["max_tokens"]
    rest = client.generate(prompt, model="tiny", **options).text if result.token_ids else ""
    assert result.text == prompt + rest
    expected = reference.logprobs([], ids[:-1])
    for token, entry, row in zip(ids[1:], result.prompt_logprobs, expected, strict=True):
        assert entry.logprob == pytest.approx(row[token], abs=TOLERANCE)
        best = {each: row[each] for each in np.argsort(-row)[:2]}
        assert entry.top == pytest.approx(best, abs=TOLERANCE)


def test_a_target_that_the_model_cannot_write_is_flagged(client):
    (warning,) = client.score(SOURCE, target="Öl", model="t5").warnings
    assert warning.kind == "lost_character"


@pytest.mark.parametrize(
    ("model", "prompt", "target", "reason", "start"),
    [
        ("t5", SOURCE, None, "INVALID_FIELD", "inputs[0].target: is needed"),
        ("smol", "a", None, "INVALID_FIELD", "inputs[0].prompt: has one token"),
        ("smol", "a", "", "INVALID_FIELD", "inputs[0].target: is empty"),
        ("tiny", LONG * 9, None, "INPUT_TOO_LONG", "inputs[0].prompt: has more than 1024"),
        ("tiny", LONG, LONG, "INPUT_TOO_LONG", "inputs[0].target: has more than"),
        ("embed", "a b", None, "UNSUPPORTED_TASK", "model: embed has no task 'score'"),
    ],
    ids=range(6),
)
def test_what_cannot_be_scored_is_refused_by_name(client, model, prompt, target, reason, start):
    _, found, message = refusal(client.score, prompt, target=target, model=model)
    assert (found, message[: len(start)]) == (reason, start)
