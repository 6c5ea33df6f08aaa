"""The scheduler and the pool, under random traffic, with no model."""

import zlib
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octavo.engine.engine import Engine
from octavo.engine.jobs import DeadlinePassedError, Decoding, Job
from octavo.engine.scheduling.pool import PagePool
from octavo.engine.scheduling.scheduler import Limits
from octavo.engine.step import Choices

PAGE = 4
VOCABULARY = 6


class TokenRunner:
    """Its cache holds the tokens themselves, and it answers with a hash of all that a row reads.

    So a page that is lost, shared wrongly or overwritten changes the answer.
    """

    def __init__(self):
        self.slots = {}
        self.steps = []

    def run(self, step, selection):
        self.steps.append(step)
        assert not {copy.source for copy in step.copies} & {copy.target for copy in step.copies}
        for source, target, filled in step.copies:
            self.slots |= {(target, place): self.slots[source, place] for place in range(filled)}
        self._write(step.sources)
        self._write(step.targets)
        contexts = self._contexts(step.targets, causal=True)
        sources = self._contexts(step.crossings, causal=False) or [()] * len(contexts)
        assert len(step.rows) == len(selection.settings)
        rows = [self._rank(sources[row], contexts[row]) for row in step.rows]
        tokens = [[token for _, token in row[:1] + row] for row in rows]
        scores = [[-cost for cost, _ in row[:1] + row] for row in rows]
        return Choices(tokens, scores, scores)

    def _write(self, packed):
        tokens, written = iter(packed.tokens), set()
        for count, length, pages in zip(packed.counts, packed.lengths, packed.tables, strict=True):
            for position in range(length - count, length):
                slot = pages[position // PAGE], position % PAGE
                assert slot not in written
                written.add(slot)
                self.slots[slot] = next(tokens)

    def _contexts(self, packed, causal):
        return [
            [self.slots[pages[position // PAGE], position % PAGE] for position in range(end)]
            for count, length, pages in zip(
                packed.counts, packed.lengths, packed.tables, strict=True
            )
            for end in (range(length - count + 1, length + 1) if causal else [length] * count)
        ]

    def _rank(self, *seen):
        return sorted(
            (zlib.crc32(repr((token, seen)).encode()) / 2**32, token) for token in range(VOCABULARY)
        )


def make_engine(pages=100, **limits):
    runner = TokenRunner()
    return Engine(runner, pages, Limits(PAGE, **limits)), runner


def finish(engine):
    updates = []
    for _ in range(5000):
        if not engine.is_busy:
            return updates
        updates += engine.step()
    pytest.fail("a request never ended")


def check_pages(scheduler):
    held = Counter()
    for request in scheduler.running:
        held.update(request.source_pages + [page for s in request.sequences for page in s.pages])
    assert all(scheduler.pool.holders(page) == count for page, count in held.items())
    assert scheduler.pool.available == scheduler.pool.size - len(held)
    for request in scheduler.waiting:
        assert not request.source_pages
        assert not any(sequence.pages for sequence in request.sequences)


# Few tokens, so that prompts often share a prefix.
texts = st.builds(
    lambda a, b: [1] * a + b,
    st.integers(0, 12),
    st.lists(st.integers(1, 2), min_size=1, max_size=8),
)
requests = st.tuples(
    texts, st.integers(1, 14), st.integers(1, 3), st.integers(0, 3), st.none() | st.integers(0, 20)
)


@settings(max_examples=400)
@given(
    st.lists(requests, min_size=1, max_size=10),
    st.booleans(),
    st.integers(0, 8),
    st.integers(4, 24),
    st.booleans(),
    st.sampled_from([0, 6, 30]),
)
def test_every_request_ends_with_its_own_answer_and_no_page_leaks(
    traffic, encodes, spare, budget, prefix_cache, guess_rows
):
    arrivals, cancels, now = {}, {}, 0
    for text, max_tokens, beams, gap, cancel_after in traffic:
        decoding = Decoding(
            max_tokens, end_tokens=frozenset([0] if gap % 2 else []), num_beams=beams
        )
        job = Job([5], decoding, text) if encodes else Job(text, decoding)
        arrivals[job] = now = now + gap
        if cancel_after is not None:
            cancels[job] = now + cancel_after
    pages = max(map(make_engine()[0].worst_case_pages, arrivals)) + spare
    limits = {"step_tokens": budget, "source_tokens": 20, "rows": min(budget, 8)}
    engine, runner = make_engine(pages, **limits, prefix_cache=prefix_cache, guess_rows=guess_rows)

    answers = {}
    for tick in range(2000):
        for job in [job for job, at in arrivals.items() if at == tick]:
            engine.add(job)
        for job in [job for job, at in cancels.items() if at == tick]:
            engine.cancel(job)
        if not engine.is_busy and tick > now:
            break
        oldest = next(iter(engine.scheduler.running), None)
        for update in engine.step():
            assert update.job not in answers
            answers[update.job] = update.outputs
        assert oldest not in engine.scheduler.waiting
        check_pages(engine.scheduler)

    assert not engine.is_busy
    assert engine.scheduler.pool.available == pages
    assert answers.keys() >= arrivals.keys() - cancels.keys()
    assert all(len(step.targets.tokens) <= budget for step in runner.steps)
    assert all(len(step.sources.tokens) <= 20 for step in runner.steps)
    for job, outputs in answers.items():
        alone, _ = make_engine(prefix_cache=False)
        alone.add(job)
        assert finish(alone)[0].outputs == outputs


def test_a_long_prompt_shares_its_steps_with_a_running_request():
    engine, runner = make_engine(step_tokens=8, rows=8)
    engine.add(Job([1], Decoding(10)))
    engine.add(Job([2] * 20, Decoding(1)))
    finish(engine)
    assert [step.targets.counts for step in runner.steps[:4]] == [[1, 7], [1, 7], [1, 6], [1]]
    assert [len(step.rows) for step in runner.steps[:3]] == [1, 1, 2]


def test_beams_share_their_prompt_and_copy_only_its_last_page():
    engine, runner = make_engine()
    engine.add(Job([1] * 41, Decoding(3, num_beams=3)))
    engine.step()
    engine.step()
    assert [copy.filled for copy in runner.steps[1].copies] == [1, 1]
    assert len({page for table in runner.steps[1].targets.tables for page in table}) == 10 + 3


def test_equal_sources_in_one_step_are_encoded_once():
    engine, runner = make_engine()
    for _ in range(3):
        engine.add(Job([5], Decoding(2), [1, 2, 3, 4, 5]))
    assert [update.cached_tokens for update in finish(engine)] == [0, 5, 5]
    assert sum(len(step.sources.tokens) for step in runner.steps) == 5


def test_work_whose_deadline_has_passed_never_runs():
    engine, runner = make_engine()
    engine.add(Job([1], Decoding(5), deadline=0.0))
    (update,) = finish(engine)
    assert isinstance(update.error, DeadlinePassedError)
    assert not runner.steps


def test_the_pages_of_a_failed_step_are_never_reused_as_a_prefix():
    engine, runner = make_engine()
    engine.add(Job([1] * 9, Decoding(2)))
    runner.run = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError) as caught:
        engine.step()
    assert [update.error for update in engine.fail_running(caught.value)] == [caught.value]
    del runner.run
    engine.add(Job([1] * 9, Decoding(2)))
    assert finish(engine)[0].cached_tokens == 0
    assert engine.scheduler.pool.available == 100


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
        def stops_at(self, token):
            raise KeyError

    engine, _ = make_engine()
    for job in Job([1], Decoding(1)), Job([2], Decoding(5), stop=Broken()), Job([3], Decoding(1)):
        engine.add(job)
    assert [type(update.error) for update in engine.step()] == [type(None), KeyError, type(None)]
    assert engine.scheduler.pool.available == engine.scheduler.pool.size
