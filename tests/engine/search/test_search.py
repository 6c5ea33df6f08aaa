"""Each way of decoding gives the tokens of transformers."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import LogitsProcessorList

from octavo.engine.search.selection import repeating_tokens
from support.checkpoints import GENERATORS, SMOL, T5_SMALL
from support.models import LocalModel
from support.oracle import oracle

RENAMED = {"max_tokens": "max_new_tokens", "min_tokens": "min_new_tokens"}
PROMPTS = [
    "The ticket costs £7.45.",
    "Rain is",
    "a",
    "We walked to the harbour before the shops had opened.",
]
OPTIONS = [
    {},
    {"repetition_penalty": 1.6},
    {"no_repeat_ngram_size": 2},
    {"min_tokens": 18},
    {"num_beams": 4},
    {"num_beams": 3, "num_return_sequences": 3, "length_penalty": 2.0},
    {"num_beams": 4, "num_return_sequences": 2, "length_penalty": 0.0},
    {"num_beams": 2, "early_stopping": True, "min_tokens": 5},
    {"num_beams": 5, "repetition_penalty": 1.3, "no_repeat_ngram_size": 2},
]


def compare(model, reference, prompts, options, **oracle_options):
    """All requests run in one batch."""
    jobs = [(model.add(prompt, **each), each) for prompt in prompts for each in options]
    for job, each in jobs:
        named = {RENAMED.get(key, key): value for key, value in each.items()}
        tokens, scores = reference.search(job.source or job.prompt, **named, **oracle_options)
        outputs = model.outputs(job)
        assert [output.tokens for output in outputs] == tokens, each
        if scores:
            assert [output.score for output in outputs] == pytest.approx(scores, abs=2e-4)


@pytest.mark.parametrize("name", GENERATORS)
def test_every_family_decodes_as_transformers_does(checkpoint, bundle, name):
    options = [{"max_tokens": 20}, {"max_tokens": 20, "num_beams": 4}]
    compare(LocalModel(bundle(name)), oracle(checkpoint(name)), PROMPTS[:2], options)


@pytest.mark.parametrize("name", ["t5", "llama"])
def test_every_option_decodes_as_transformers_does(checkpoint, bundle, name):
    options = [each | {"max_tokens": 24} for each in OPTIONS]
    compare(LocalModel(bundle(name)), oracle(checkpoint(name)), PROMPTS, options)


def penalizing(prompt_length, frequency, presence):
    """OpenAI's formula, which transformers lacks."""

    def process(ids, scores):
        answers = ids[:, prompt_length:]
        counts = torch.zeros_like(scores).scatter_add(1, answers, torch.ones(answers.shape))
        return scores - frequency * counts - presence * (counts > 0)

    return LogitsProcessorList([process])


@pytest.mark.parametrize("name", ["t5", "llama"])
@pytest.mark.parametrize("beams", [1, 3])
def test_penalties_and_biases_decode_as_transformers_does(checkpoint, bundle, name, beams):
    model, reference = LocalModel(bundle(name)), oracle(checkpoint(name))
    shared = {"num_beams": beams, "repetition_penalty": 1.2}
    plain = model.generate("Rain is", max_tokens=24, **shared)
    biases = {plain[0]: -3.0, plain[-1]: 1.5, 17: 4.0}
    cases = [(0.9, 0, {}), (0, -1.5, {}), (0, 0, biases), (-0.2, 1.1, biases)]
    jobs = [
        model.add(
            "Rain is",
            max_tokens=24,
            frequency_penalty=f,
            presence_penalty=p,
            logit_bias=b,
            **shared,
        )
        for f, p, b in cases
    ]
    for job, (frequency, presence, bias) in zip(jobs, cases, strict=True):
        expected = reference.generate(
            job.source or job.prompt,
            max_new_tokens=24,
            sequence_bias=[[[token], amount] for token, amount in bias.items()] or None,
            logits_processor=penalizing(len(job.prompt), frequency, presence),
            **shared,
        )
        assert model.tokens(job) == expected
    assert sum(model.tokens(job) != plain for job in jobs) >= 3


@pytest.mark.parametrize("name", ["t5", "bart", "llama", T5_SMALL])
@pytest.mark.parametrize("beams", [1, 4])
def test_a_target_prefix_decodes_as_transformers_does(checkpoint, bundle, name, beams):
    model, reference = LocalModel(bundle(name)), oracle(checkpoint(name))
    prompt, prefix = "translate English to German: Close the door.", "Bitte"
    job = model.add(prompt, max_tokens=12, num_beams=beams, target_prefix=prefix)
    options = {"max_new_tokens": 12, "num_beams": beams}
    if job.source:
        assert job.prompt[1:] == reference.tokenizer(text_target=prefix).input_ids[:-1]
        options["decoder_input_ids"] = torch.tensor([job.prompt])
    else:
        assert job.prompt == reference.tokenizer(prompt + prefix).input_ids
    (tokens,), scores = reference.search(job.source or job.prompt, **options)
    (output,) = model.outputs(job)
    assert output.tokens == tokens
    assert output.score == (scores and pytest.approx(scores[0], abs=2e-4))


def test_any_of_a_list_of_end_tokens_ends_a_sequence(checkpoint, bundle):
    model = LocalModel(bundle("llama-padded"))
    options = [each | {"max_tokens": 24} for each in OPTIONS]
    unknown = list(range(290, 600))
    compare(model, oracle(checkpoint("llama-padded")), PROMPTS, options, suppress_tokens=unknown)
    ended = [
        o for update in model.updates.values() for o in update.outputs if o.finish_reason == "stop"
    ]
    assert len({output.tokens[-1] for output in ended}) > 3


def test_a_token_that_the_tokenizer_lacks_is_never_sampled(bundle):
    model = LocalModel(bundle("llama-padded"))
    tokens = model.generate("a", temperature=50.0, seed=0, max_tokens=500, ignore_eos=True)
    assert 280 < max(tokens) < 290


def test_t5_small_translates_as_transformers_does(checkpoint, bundle):
    prompts = [f"translate English to German: {prompt}" for prompt in PROMPTS]
    options = [{"max_tokens": 40}, {"max_tokens": 40, "num_beams": 4}]
    compare(LocalModel(bundle(T5_SMALL)), oracle(checkpoint(T5_SMALL)), prompts, options)


@pytest.mark.slow
def test_smollm2_writes_as_transformers_does(checkpoint, bundle):
    compare(LocalModel(bundle(SMOL)), oracle(checkpoint(SMOL)), PROMPTS, [{"max_tokens": 16}])


@pytest.mark.slow
def test_t5_small_stays_right_past_the_last_relative_distance_when_another_request_joins(
    checkpoint, bundle
):
    model, reference = LocalModel(bundle(T5_SMALL)), oracle(checkpoint(T5_SMALL))
    first = model.add(f"summarize: {PROMPTS[3]}", max_tokens=150, min_tokens=150, logprobs=True)
    model.step(40)
    second = model.add(
        f"translate English to French: {PROMPTS[0]}", max_tokens=150, min_tokens=150, logprobs=True
    )
    for job in (first, second):
        (output,) = model.outputs(job)
        assert output.tokens == reference.generate(
            job.source, max_new_tokens=150, min_new_tokens=150
        )
        expected = reference.logprobs(job.source, [0, *output.tokens[:-1]])[
            range(150), output.tokens
        ]
        np.testing.assert_allclose([entry.chosen for entry in output.logprobs], expected, atol=5e-4)


@pytest.mark.parametrize("options", [{"temperature": 0.5, "seed": 1}, {"num_beams": 3}])
def test_log_probabilities_are_the_models_own(checkpoint, bundle, options):
    model = LocalModel(bundle("llama"))
    job = model.add("Rain is", max_tokens=6, top_logprobs=3, **options)
    (output,) = model.outputs(job)
    expected = oracle(checkpoint("llama")).logprobs([], job.prompt + output.tokens[:-1])[-6:]
    for token, entry, row in zip(output.tokens, output.logprobs, expected, strict=True):
        assert entry.chosen == pytest.approx(row[token], abs=1e-4)
        assert dict(entry.top) == pytest.approx(
            {best: row[best] for best in np.argsort(-row)[:3]}, abs=1e-4
        )


texts = st.lists(st.integers(0, 2), min_size=1, max_size=20)


@given(st.lists(st.tuples(texts, st.integers(1, 6) | st.just(2**31 - 1)), min_size=1, max_size=4))
def test_the_ngram_ban_finds_exactly_the_repeats(rows):
    padded = np.array([tokens + [1] * (20 - len(tokens)) for tokens, _ in rows], np.int32)
    lengths, sizes = np.array([(len(tokens), size) for tokens, size in rows], np.int32).T
    found_rows, found = repeating_tokens(padded, lengths, sizes)
    for row, (tokens, size) in enumerate(rows):
        grams = {tuple(tokens[start : start + size]) for start in range(len(tokens) - size + 1)}
        expected = {token for token in range(3) if (*tokens, token)[-size:] in grams}
        assert {*found[found_rows == row]} == expected
