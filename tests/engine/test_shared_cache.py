"""Engines that share one amount of memory, on a backend whose cache holds the tokens themselves."""

from queue import SimpleQueue

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octavo.engine.engine import Engine
from octavo.engine.jobs import Decoding, EngineFailedError, Job
from octavo.engine.shared_cache import SharedCache
from octavo.engine.thread import EngineThread
from support.token_backend import PAGE, TokenBackend


class Forgetting(TokenBackend):
    def discard(self, pages):
        self.slots = {slot: token for slot, token in self.slots.items() if slot[0] not in pages}


def answer_alone(job):
    engine = Engine(TokenBackend())
    engine.add(Job(job.prompt, job.decoding))
    while not (updates := engine.step()):
        pass
    return updates[0].outputs


class Host:
    """A page is one byte, and engines take turns."""

    def __init__(self, count, capacity, size=None):
        self.cache, self.capacity, self.now, self.answers = SharedCache(), capacity, 100.0, {}
        self.engines = [Engine(Forgetting(size or capacity)) for _ in range(count)]
        self.cache.resize(capacity)
        for engine in self.engines:
            self.cache.add(engine, 1)
        self._turns = dict.fromkeys(self.engines, 0)

    def total(self, kind):
        return sum(getattr(engine.pool, kind) for engine in self.engines)

    def step(self):
        busy = [engine for engine in self.engines if engine.is_busy]
        engine = min(self.cache.divide(busy), key=self._turns.get)
        self._turns[engine] += 1
        self.answers |= {update.job: update.outputs for update in engine.step()}
        self.cache.note_step(engine, self.now)

    def finish(self):
        for _ in range(20_000):
            if not any(engine.is_busy for engine in self.engines):
                return
            self.step()
        pytest.fail("a request never ended")


def distinct(count, tokens=20):
    return [Job([*divmod(number, 6), 1, 1, 1], Decoding(tokens)) for number in range(count)]


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 3),
            st.lists(st.integers(1, 2), min_size=1, max_size=20),
            st.integers(1, 16),
            st.integers(1, 2),
            st.integers(0, 6),
        ),
        max_size=25,
    ),
    st.integers(3, 30),
)
def test_every_job_ends_with_its_own_answer_and_memory_stays_bounded(requests, capacity):
    host, jobs = Host(4, capacity, size=30), []
    for number, prompt, tokens, beams, steps in requests:
        jobs.append(job := Job(prompt, Decoding(tokens, num_beams=beams)))
        host.engines[number].add(job)
        for _ in range(steps):
            if any(engine.is_busy for engine in host.engines):
                host.step()
                assert host.total("resident") <= max(capacity, host.total("held"))
                assert host.total("held") <= 2 * 30
    host.finish()
    assert host.total("held") == 0 and host.total("resident") <= capacity
    assert host.answers == {job: answer_alone(job) for job in jobs}


def test_one_busy_engine_has_it_all_and_gives_half_to_a_second():
    host = Host(40, capacity=120)
    first, second = host.engines[:2]
    for job in distinct(36, tokens=60):
        first.add(job)
    for _ in range(20):
        host.step()
    assert first.pool.held > 100
    for job in distinct(36, tokens=60):
        second.add(job)
    for _ in range(40):
        host.step()
    assert 45 <= min(first.pool.held, second.pool.held) <= host.total("held") <= 125
    host.finish()


def test_long_requests_that_each_run_alone_do_not_all_pass_the_capacity():
    host, peak = Host(8, capacity=40, size=1000), 0
    for engine in host.engines:
        engine.add(Job([1, 2], Decoding(30 * PAGE)))
    while any(engine.is_busy for engine in host.engines):
        host.step()
        peak = max(peak, host.total("held"))
    assert 40 < peak <= 40 + 32


def test_a_dormant_engines_pages_are_taken_before_fresh_memory():
    host = Host(3, capacity=1000)
    for engine, pause in zip(host.engines, (0, 1, 3600), strict=True):
        host.now += pause
        for job in distinct(10):
            engine.add(job)
        host.finish()
        if pause == 1:
            each = engine.pool.resident
            assert host.total("resident") == 2 * each >= 2 * 10 * 20 // PAGE
    assert [engine.pool.resident for engine in host.engines] == [0, each, each]


def test_an_engine_that_fails_its_probe_takes_no_other_with_it():
    broken, other, updates = Engine(TokenBackend()), Engine(TokenBackend()), SimpleQueue()
    thread = EngineThread([broken, other], lambda batch: [*map(updates.put, batch)], print, True)
    thread.start()

    def run(engine):
        thread.submit(engine, [job := Job([1, 2], Decoding(3))])
        return job, updates.get(timeout=60)

    broken.backend.fault, broken.backend.probe = OSError("it fell over"), lambda: 1 / 0
    assert isinstance(run(broken)[1].error, OSError)
    assert isinstance(run(broken)[1].error, EngineFailedError)
    job, update = run(other)
    assert update.outputs == answer_alone(job) and thread.failed == {broken}
    assert thread.stop(60)
