"""The scheduler and the pool, under random traffic, with no model."""

import math
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octavo.engine.engine import Engine
from octavo.engine.jobs import WEIGHTS, Caller, DeadlinePassedError, Decoding, Job
from octavo.engine.scheduling.pool import PagePool
from support.token_backend import TokenBackend


def make_engine(pages=100, prefix_cache=True, page_budget=None, **limits):
    backend = TokenBackend(pages, **limits)
    engine = Engine(backend, prefix_cache=prefix_cache)
    engine.set_budget(page_budget or pages)
    return engine, backend


def finish(engine):
    updates = []
    for _ in range(5000):
        if not engine.is_busy:
            return updates
        updates += engine.step()
    pytest.fail("a request never ended")


def check_pages(engine):
    held, running = Counter(), engine.scheduler.running
    for group in running:
        held.update(group.source_pages + group.pages)
        held.update([page for s in group.sequences for page in s.pages])
    assert all(engine.pool.holders(page) == count for page, count in held.items())
    assert engine.pool.held == len(held) <= engine.pool.size
    assert len(held) <= engine.pool.budget or len(running) == 1
    for group in engine._by_group.keys() - running:
        assert not (group.source_pages or group.pages or group.slots)
        assert not any(sequence.pages for sequence in group.sequences)


# Few tokens, so that prompts often share a prefix.
texts = st.builds(
    lambda a, b: [1] * a + b,
    st.integers(0, 12),
    st.lists(st.integers(1, 2), min_size=1, max_size=8),
)
calls = st.tuples(
    st.sampled_from("ab"), st.sampled_from([*WEIGHTS]), st.sampled_from([math.inf, 1e6, 1])
)
requests = st.tuples(
    texts,
    st.integers(1, 14),
    st.integers(1, 3),
    st.integers(0, 3),
    st.none() | st.integers(0, 20),
    st.none() | calls,  # None joins the last call
    st.sampled_from(
        [
            {},
            {},
            {"min_tokens": 6, "logprobs": True},
            {"no_repeat_ngram_size": 1},
            {"no_repeat_ngram_size": 3, "min_tokens": 2},
            {"repetition_penalty": 1.5},
            {"temperature": 1.0},
            {"frequency_penalty": 0.5, "logit_bias": ((2, 1.0),)},
            {"scored_tokens": 3},
            {"scored_tokens": 99, "logprobs": True, "top_logprobs": 2, "repetition_penalty": 1.5},
            {"forced_first_token": 3, "forced_last_token": 0},
        ]
    ),
)


@settings(max_examples=400)
@given(
    st.lists(requests, min_size=1, max_size=10),
    st.booleans(),
    st.integers(0, 8),
    st.integers(4, 24),
    st.booleans(),
    st.sampled_from([0, 6, 30]),
    st.booleans(),
    st.sampled_from([None, 0.001, 0.1]),
    st.none() | st.integers(1, 12),
    st.booleans(),
)
def test_every_request_ends_with_its_own_answer_and_no_page_leaks(
    traffic,
    encodes,
    spare,
    budget,
    prefix_cache,
    speculation_rows,
    cancels_in_flight,
    step_seconds,
    page_budget,
    overlaps,
):
    arrivals, cancels, now, caller = {}, {}, 0, Caller()
    for text, max_tokens, beams, gap, cancel_after, call, options in traffic:
        if call:
            key, priority, deadline = call
            caller = Caller(0, deadline, key=key, priority=priority)
        scored = min(options.get("scored_tokens", 0), len(text) - 1)
        decoding = Decoding(
            max_tokens, end_tokens=frozenset([0] if gap % 2 else []), num_beams=beams, **options
        )._replace(scored_tokens=scored)
        job = (
            Job([5, *text[:scored]], decoding, text, seed=now, caller=caller)
            if encodes
            else Job(text, decoding, seed=now, caller=caller)
        )
        arrivals[job] = now = now + gap
        if cancel_after is not None:
            cancels[job] = now + cancel_after
    pages = max(job.worst_case_pages(TokenBackend().limits) for job in arrivals) + spare
    limits = {"step_tokens": budget, "source_tokens": 20, "rows": min(budget, 8)}
    engine, backend = make_engine(
        pages, prefix_cache, page_budget, **limits, speculation_rows=speculation_rows
    )

    engine.clock = lambda: 0.5  # so a deadline of 1 is always near, and never passes
    engine.searches.few_rows = 0  # so arrays take the plain tokens, and searches do so alone below

    answers = {}
    for tick in range(2000):
        for job in [job for job, at in arrivals.items() if at == tick]:
            engine.add(job)
        cancelled = [job for job, at in cancels.items() if at == tick]
        for job in [] if cancels_in_flight else cancelled:
            engine.cancel(job)
        if not engine.is_busy and tick > now:
            break
        oldest = next(iter(engine.scheduler.running), None)
        engine.submit_step()
        for job in cancelled[::2]:
            engine.cancel(job)
        if overlaps:
            engine.plan_ahead()
        for job in cancelled:
            engine.cancel(job)
        for update in engine.collect_step(is_next=tick % 3 > 0):
            assert update.job not in answers and (overlaps or update.job not in cancelled)
            answers[update.job] = update.outputs, update.prompt_logprobs
        assert oldest in engine.scheduler.running or oldest not in engine._by_group
        check_pages(engine)
        if step_seconds:  # steps are then sized by time, and jobs held back for deadlines
            engine.time_step(step_seconds, step_seconds)

    assert not engine.is_busy
    assert not engine.pool.held
    assert answers.keys() >= arrivals.keys() - cancels.keys()
    assert all(len(step.targets.tokens) <= budget for step in backend.steps)
    assert all(len(step.sources.tokens) <= 20 for step in backend.steps)
    assert all(len(step.rows) <= max(limits["rows"], speculation_rows) for step in backend.steps)
    for job, (outputs, prompt_logprobs) in answers.items():
        assert len(prompt_logprobs) == job.decoding.scored_tokens
        alone, _ = make_engine(prefix_cache=False)
        alone.searches.few_rows = math.inf
        alone.add(replace(job, caller=Caller()))
        (update,) = finish(alone)
        assert (update.outputs, update.prompt_logprobs) == (outputs, prompt_logprobs)


def test_a_long_prompt_shares_its_steps_with_a_running_request():
    engine, backend = make_engine(step_tokens=8, rows=8)
    engine.add(Job([1], Decoding(10)))
    engine.add(Job([2] * 20, Decoding(1)))
    finish(engine)
    assert [(*step.targets.counts,) for step in backend.steps[:4]] == [(1, 7), (1, 7), (1, 6), (1,)]
    assert [len(step.rows) for step in backend.steps[:3]] == [1, 1, 2]


def test_targets_share_their_prompt_and_are_scored_in_one_step():
    engine, backend = make_engine()
    for last in range(3):
        engine.add(Job([1] * 17 + [last] * 3, Decoding(1, scored_tokens=3)))
    assert [update.cached_tokens for update in finish(engine)] == [0, 16, 16]
    assert [len(step.rows) for step in backend.steps] == [12]


def test_beams_share_their_prompt_and_copy_only_its_last_page():
    engine, backend = make_engine()
    engine.add(Job([1] * 41, Decoding(3, num_beams=3)))
    engine.step()
    engine.step()
    assert backend.steps[1].copies[:, 2].tolist() == [1, 1]
    assert len({page for table in backend.steps[1].targets.tables for page in table}) == 10 + 3


def test_equal_sources_in_one_step_are_encoded_once():
    engine, backend = make_engine()
    for _ in range(3):
        engine.add(Job([5], Decoding(2), [1, 2, 3, 4, 5]))
    assert [update.cached_tokens for update in finish(engine)] == [0, 5, 5]
    assert sum(len(step.sources.tokens) for step in backend.steps) == 5


def test_work_whose_deadline_has_passed_never_runs():
    engine, backend = make_engine()
    engine.add(Job([1], Decoding(5), caller=Caller(deadline=0.0)))
    (update,) = finish(engine)
    assert isinstance(update.error, DeadlinePassedError)
    assert not backend.steps


def test_the_pages_of_a_failed_step_are_never_reused_as_a_prefix():
    engine, backend = make_engine()
    engine.add(Job([1] * 9, Decoding(2)))
    backend.fault = ZeroDivisionError()
    with pytest.raises(ZeroDivisionError) as caught:
        engine.step()
    assert [update.error for update in engine.fail_running(caught.value)] == [caught.value]
    engine.add(Job([1] * 9, Decoding(2)))
    assert finish(engine)[0].cached_tokens == 0
    assert engine.pool.available == 100


def test_the_pool_refuses_a_second_release():
    pool = PagePool(2)
    page = pool.take()
    pool.release([page])
    with pytest.raises(AssertionError, match="twice"):
        pool.release([page])


def test_the_pool_evicts_the_end_of_the_oldest_prefix_first():
    pool = PagePool(3)
    pages = [pool.take() for _ in range(3)]
    for key, page in zip((b"a", b"ab", b"c"), pages, strict=True):
        pool.publish(key, page)
    pool.release(pages[:2])
    pool.release(pages[2:])
    assert pool.take() == pages[1]
    assert [pool.find(key) for key in (b"a", b"ab", b"c")] == [pages[0], None, pages[2]]


def test_a_request_that_raises_fails_alone():
    class Broken:
        def stops_in(self, tokens):
            raise KeyError

    engine, _ = make_engine()
    for job in Job([1], Decoding(1)), Job([2], Decoding(5), stop=Broken()), Job([3], Decoding(1)):
        engine.add(job)
    assert [type(update.error) for update in engine.step()] == [type(None), KeyError, type(None)]
    assert engine.pool.available == engine.pool.size
