"""A request's answer, to the last bit of its log-probabilities, depends on no other request."""

from functools import partial
from itertools import product

import pytest

from octavo.engine.backends.cpu.library import supported_kernels
from support.checkpoints import SMOL, T5_SMALL
from support.models import LocalModel
from support.servers import OCTAVO, Server
from support.tiers import slow
from support.workers import all_cpus

SENTENCE = "the ferry left early because a storm was coming in from the west and nobody knew"
WORDS = SENTENCE.split()
CROWD = [" ".join((WORDS * 4)[start : start + 3 * start + 1]) for start in range(15)]
STRATEGIES = [
    {},
    {"num_beams": 3},
    {"temperature": 0.9, "top_p": 0.9, "seed": 0},
    {"temperature": 1.0, "seed": 7},
]
EXTRAS = [
    {},
    {"frequency_penalty": 0.6, "presence_penalty": 0.3, "min_p": 0.05},
    {"logit_bias": {8: 3.0}, "target_prefix": " die"},
]
MODELS = [(T5_SMALL, "auto"), slow(SMOL, "auto"), ("t5-v1.1", "fp32"), ("llama", "fp32")]
MODELS += [slow(T5_SMALL, "int4"), ("llama", "int4"), slow("gemma2", "int8")]


def add(model, number, prompt):
    prefix = "translate English to German: " if model.manifest.max_source_tokens else ""
    options = STRATEGIES[number % 4] | EXTRAS[number % 3]
    options["echo"] = not prefix and number % 5 == 0
    return model.add(prefix + prompt, max_tokens=20, min_tokens=20, logprobs=True, **options)


def answer(model, job):
    return model.outputs(job), model.updates[job].prompt_logprobs


def answers(model, prompts):
    jobs = [add(model, number, prompt) for number, prompt in enumerate(prompts)]
    return [answer(model, job) for job in jobs]


@pytest.mark.parametrize(("name", "precision"), MODELS)
def test_answers_are_the_same_alone_in_a_crowd_chunked_preempted_and_cached(
    bundle, name, precision
):
    folder, prompts = bundle(name, precision), ["The ticket costs £7.45.", *CROWD]
    model = LocalModel(folder, prefix_cache=False)
    jobs, alone = [], []
    for number, prompt in enumerate(prompts):
        jobs.append(add(model, number, prompt))
        alone.append(answer(model, jobs[-1]))
    assert answers(model, prompts) == alone

    overlapping = LocalModel(folder, overlaps=True)
    assert answers(overlapping, prompts) == alone
    # Without beams, a step is recorded only after the next is submitted.
    singles = {n: add(overlapping, n, prompt) for n, prompt in enumerate(prompts) if n % 4 != 1}
    assert all(answer(overlapping, job) == alone[number] for number, job in singles.items())

    cached = LocalModel(folder, step_tokens=13, rows=13)
    assert answers(cached, prompts) == alone
    hits = cached.engine.stats.prefix_hit_tokens
    assert answers(cached, prompts) == alone
    assert cached.engine.stats.prefix_hit_tokens > hits

    for prefix_cache, overlaps in product((False, True), repeat=2):
        cramped = LocalModel(
            folder,
            max(job.worst_case_pages(model.backend.limits) for job in jobs),
            prefix_cache=prefix_cache,
            overlaps=overlaps,
        )
        assert answers(cramped, prompts) == alone
        assert cramped.engine.stats.preemptions > 0


def test_a_short_prompt_may_join_a_long_one(bundle):
    model = LocalModel(bundle(SMOL, "auto"), step_tokens=64, rows=64, prefix_cache=False)
    long = list(range(1000, 1200))
    expected = [model.generate(prompt, max_tokens=8) for prompt in (long, "Rain is")]
    first = model.add(long, max_tokens=8)
    model.step()
    second = model.add("Rain is", max_tokens=8)
    assert [model.tokens(first), model.tokens(second)] == expected


@pytest.mark.parametrize("name", [T5_SMALL, SMOL])
def test_a_changed_last_word_is_not_answered_from_the_cache(bundle, name):
    start = "translate English to German: " + " ".join(WORDS * 2)
    prompts = [f"{start} why", f"{start} why", f"{start} when"]
    results = []
    for prefix_cache in (False, True):
        model = LocalModel(bundle(name, "auto"), prefix_cache=prefix_cache)
        results.append(
            [model.outputs(model.add(prompt, max_tokens=8, logprobs=True)) for prompt in prompts]
        )
    assert results[0] == results[1]
    assert results[0][0] != results[0][2]
    found = [update.cached_tokens > 0 for update in model.updates.values()]
    assert found == [False, True, name == SMOL]


@pytest.mark.skipif(len(supported_kernels()) < 2, reason="this CPU has one instruction set")
@pytest.mark.parametrize(("name", "precision"), [(T5_SMALL, "auto"), ("llama", "int4")])
def test_every_instruction_set_gives_the_same_answer(bundle, name, precision):
    folder = bundle(name, precision)
    results = [answers(LocalModel(folder, kernels=path), CROWD[:3]) for path in supported_kernels()]
    assert all(result == results[-1] for result in results)


def test_any_number_of_threads_gives_the_same_answer(bundle):
    """Other tests give the kernels one thread when they run in parallel."""
    folders = {"t5": bundle(T5_SMALL, "auto"), "tiny": bundle("llama")}
    models = [f"{name}={folder}" for name, folder in folders.items()]
    unpinned = ["taskset", "-c", ",".join(map(str, all_cpus())), OCTAVO]
    results = []
    for threads in (1, 3):
        with Server(*models, "--threads", threads, command=unpinned) as server:
            assert f"on {threads} threads" in server.log
            generate = partial(server.client().generate_batch, CROWD, max_tokens=8, logprobs=True)
            results.append(
                [generate(model=name, **options) for name in folders for options in STRATEGIES[:3]]
            )
    assert results[0] == results[1]


@pytest.mark.parametrize("name", [T5_SMALL, slow(SMOL)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.4, "seed": 1, "repetition_penalty": 1.05},
        {"frequency_penalty": 0.1, "presence_penalty": -0.5},
        {"no_repeat_ngram_size": 12, "min_tokens": 40},
        {"stop": ["Ada Berg, Ben Cole, Cy"]},
    ],
)
def test_speculative_decoding_saves_steps_and_changes_no_answer(bundle, name, options):
    prompt = "translate English to German: " + "Ada Berg, Ben Cole, Cy Dunn, Di Eng, " * 3
    results, steps = [], []
    for speculates in (False, True):
        model = LocalModel(bundle(name, "auto"), speculative_decoding=speculates)
        (output,) = model.outputs(model.add(prompt, max_tokens=45, logprobs=True, **options))
        stats = model.engine.stats
        assert stats.output_tokens == 1 + sum(stats.token_gap_seconds.counts) == len(output.tokens)
        steps.append(sum(stats.step_tokens.counts))
        again = model.add(prompt, max_tokens=45, logprobs=True, **options)  # from the prefix cache
        results.append([output, *model.outputs(again)])
    assert results[0] == results[1]
    assert steps[1] < steps[0]
