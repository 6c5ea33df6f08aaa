"""The engines and their thread, on a backend that the tests bring themselves."""

from itertools import pairwise
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from octavo.engine.encoding import EncodingEngine
from octavo.engine.engine import Engine
from octavo.engine.jobs import Decoding, EncodingJob, Job
from octavo.engine.thread import EngineThread
from support.token_backend import TokenBackend


def answer_alone(job):
    engine = Engine(TokenBackend())
    engine.add(job)
    while not (updates := engine.step()):
        pass
    return updates[0].outputs


def test_the_thread_runs_both_kinds_of_engine_and_probes_after_a_failed_step():
    generating, encoding = Engine(TokenBackend()), EncodingEngine(TokenBackend())
    updates = SimpleQueue()
    thread = EngineThread([generating, encoding], updates.put, updates.put)
    thread.start()

    def run(engine, job):
        thread.submit(engine, [job])
        (update,) = updates.get(timeout=60)
        return update

    generating.backend.fault = fault = OSError("the device fell over")
    assert run(generating, Job([1, 2], Decoding(3))).error is fault
    job = Job([1, 2], Decoding(9, num_beams=2))
    assert run(generating, job).outputs == answer_alone(job)
    assert run(encoding, EncodingJob([7, 8], [0, 0])).encoded == [7, 8]
    assert (generating.backend.probes, encoding.backend.probes) == (1, 0)
    assert thread.stop(60)


class TimedDevice(TokenBackend):
    """Each step takes 2 ms on a clock of its own."""

    is_asynchronous, is_working, now = True, False, 0.0

    def submit(self, step):
        super().submit(step)
        self.is_working = True

    def collect(self):
        self.is_working, self.now = False, self.now + 0.002
        return super().collect()


def test_streams_report_a_few_at_a_time_while_a_device_works(monkeypatch):
    device, batches = TimedDevice(pages=2000), SimpleQueue()
    monkeypatch.setattr("octavo.engine.thread.time", SimpleNamespace(monotonic=lambda: device.now))
    engine, jobs = Engine(device), [Job([n], Decoding(100), streams=True) for n in range(60)]
    thread = EngineThread(
        [engine], lambda batch: batches.put((device.now, device.is_working, batch)), batches.put
    )
    thread.submit(engine, jobs)
    thread.start()
    tokens, times = {job: [] for job in jobs}, {job: [] for job in jobs}
    while sum(map(len, tokens.values())) < 100 * len(jobs):
        now, is_working, batch = batches.get(timeout=60)
        between = [each for each in batch if tokens[each.job] and not each.is_last]
        assert not between or (is_working and len(between) <= len(jobs) / 4)
        for update in batch:
            (output,) = update.outputs
            tokens[update.job] += output.tokens
            times[update.job].append(now)
    assert thread.stop(60)
    assert max(b - a for each in times.values() for a, b in pairwise(each)) < 0.05
    for job in jobs:
        assert tokens[job] == answer_alone(Job(job.prompt, job.decoding))[0].tokens


def test_a_fault_in_reporting_while_a_device_works_ends_the_thread(monkeypatch):
    device, faults = TimedDevice(), SimpleQueue()
    monkeypatch.setattr("octavo.engine.thread.time", SimpleNamespace(monotonic=lambda: device.now))
    engine = Engine(device)
    monkeypatch.setattr(engine, "report_streams", lambda count: 1 / 0)
    thread = EngineThread([engine], lambda batch: None, faults.put)
    thread.submit(engine, [Job([1], Decoding(20), streams=True)])
    thread.start()
    assert isinstance(faults.get(timeout=10), ZeroDivisionError)


def test_jobs_may_come_and_go_while_a_step_runs():
    engine = Engine(TokenBackend())
    gone, stays, late = (Job([token] * 6, Decoding(2)) for token in (1, 2, 3))
    engine.add(gone)
    engine.add(stays)
    engine.submit_step()
    engine.cancel(gone)
    engine.add(late)
    updates = engine.collect_step() + engine.step() + engine.step()
    assert [(update.job, update.outputs) for update in updates] == [
        (job, answer_alone(job)) for job in (stays, late)
    ]
    assert engine.stats.output_tokens == 4


def test_a_text_that_is_cancelled_while_its_step_runs_moves_no_others_rows():
    engine = EncodingEngine(TokenBackend())
    gone, stays = EncodingJob([1], [0]), EncodingJob([2, 3], [0, 0])
    engine.add(gone)
    engine.add(stays)
    engine.submit_step()
    engine.cancel(gone)
    assert engine.running == [stays]
    assert [(update.job, update.encoded) for update in engine.collect_step()] == [(stays, [2, 3])]


def test_a_step_must_be_collected_before_the_next():
    engine = Engine(TokenBackend())
    engine.add(Job([1], Decoding(2)))
    engine.submit_step()
    with pytest.raises(AssertionError, match="not collected"):
        engine.submit_step()
