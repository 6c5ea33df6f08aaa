"""A real engine and its admission, on a clock and a device that are simulated."""

import heapq
import math
import random
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from octavo.engine.backend import Backend, Limits
from octavo.engine.encoding import EncodingEngine
from octavo.engine.engine import Engine
from octavo.engine.jobs import Caller, Decoding, EncodingJob, Job
from octavo.engine.scheduling.costs import Rates
from octavo.engine.step import Choices, StepResult
from octavo.server.errors import CallError
from octavo.server.service.admission import Admission
from octavo.server.service.workload import Workload
from octavo.server.tasks.task import sample_of

# Of the order of a small translator and a small chat model on one core, and of a GPU.
TRANSLATOR = Rates(2e-3, 3e-4, 3e-4, 3e-4, 2e-7, 1e-7)
CHAT = Rates(8e-3, 1.2e-3, 3e-4, 0, 3e-6, 5e-7)
GPU = Rates(2e-2, 5e-5, 1e-5, 0, 1e-8, 1e-9)


class TimedBackend(Backend):
    def __init__(self, rates, pages, **limits):
        self.limits, self.rates = Limits(16, **limits), rates
        self.reserve(pages)

    def submit(self, step):
        parts = step.sources, step.targets, step.cross_attention
        keys = int(step.targets.lengths.sum() + step.cross_attention.lengths.sum())
        pairs = sum(int(part.counts @ part.lengths) for part in parts)
        amounts = 1, len(step.targets.tokens), len(step.rows), len(step.sources.tokens), keys, pairs
        self.seconds = sum(a * b for a, b in zip(amounts, self.rates, strict=True))
        self._step = step

    def collect(self):
        rows = len(self._step.rows)
        choices = Choices(np.ones((rows, 2), np.int32), *np.zeros((2, rows, 2), np.float32))
        return StepResult(choices, outputs=self._step.sources.counts)

    def probe(self):
        pass


@dataclass
class EndsAfter:
    """So that the engine learns an answer's length only as it ends."""

    tokens: int

    signatures, mask = np.ones(2, np.uint64), 1

    def stops_in(self, tokens):
        self.tokens -= len(tokens)
        return not self.tokens


@dataclass(eq=False)
class Call:
    at: float
    tokens_in: int
    tokens_out: int
    jobs: int = 1
    timeout: float = math.inf
    hangs_up: float = math.inf
    key: str = ""
    priority: str = "normal"
    max_tokens: int = 0  # 0 asks for exactly `tokens_out`
    text: int | None = None  # names a prompt that others may repeat
    status: str = ""
    seconds: float = math.inf
    retry_after: float = 0
    moments: list = field(default_factory=list)  # of the steps that gave it a token


class Simulation:
    def __init__(self, rates, kind="decoder", max_wait=None, pages=20_000, **limits):
        self.now, self.kind = 0.0, kind
        self.backend = TimedBackend(rates, pages, **limits)
        self.engine = (EncodingEngine if kind == "encoder" else Engine)(self.backend)
        self.engine.clock = lambda: self.now
        self.admission = Admission(self.engine, max_wait)
        self.stall = 0  # added to the next step
        self._open, self._calls, self._events, self._numbers = {}, {}, [], count()
        self._noise = random.Random(0)

    def run(self, calls=(), until=math.inf):
        for call in calls:
            self._at(call.at, self._arrive, call)
        while (self._events or self.engine.is_busy) and self.now < until:
            if self.engine.is_busy:
                self._step()
            else:
                self._pass_time(min(until, self._events[0][0]))
        return calls

    def drain(self, seconds, streams=()):
        end = self.now + seconds
        committed = {self._open[call][0] for call in streams}
        while self._open and self.now < end + 1:
            for workload in list(self.admission.drain(end - self.now, committed, self.now)):
                self._end(self._calls[workload.caller], "DRAINING")
            self.run(until=self.now + 0.1)

    def _step(self):
        self.backend.seconds = 0
        self.engine.submit_step()
        seconds, self.stall = self.backend.seconds * self._noise.uniform(0.85, 1.15) + self.stall, 0
        self._pass_time(self.now + seconds)
        updates = self.engine.collect_step() + self.engine.report_streams(self.engine.stream_count)
        self.engine.time_step(seconds, seconds)
        for update in updates:
            if (call := self._calls[update.job.caller]) not in self._open:
                continue
            _, jobs = self._open[call]
            call.moments.append(self.now)
            if update.is_last:
                jobs.remove(update.job)
            if update.error or not jobs:
                is_late = update.error or self.now > call.at + call.timeout
                self._end(call, "LATE" if is_late else "OK")

    def _pass_time(self, end):
        while self._events and self._events[0][0] <= end:
            self.now, _, happen, arguments = heapq.heappop(self._events)
            happen(*arguments)
        self.now = end

    def _at(self, moment, happen, *arguments):
        heapq.heappush(
            self._events, (max(moment, self.now), next(self._numbers), happen, arguments)
        )

    def _arrive(self, call):
        caller = Caller(self.now, self.now + call.timeout, key=call.key, priority=call.priority)
        jobs = [self._job(call, caller) for _ in range(call.jobs)]
        sizes = [*map(self.engine.size_of, sample_of(jobs))]
        workload = Workload(caller, self.engine.forecast, sizes, len(jobs))
        try:
            self.admission.admit(workload, self.now)
        except CallError as error:
            call.status, call.retry_after = error.reason, error.retry_after
            return
        self._open[call], self._calls[caller] = (workload, set(jobs)), call
        for job in jobs:
            self.engine.add(job)
        if call.hangs_up < math.inf:
            self._at(self.now + call.hangs_up, self._end, call, "HUNG_UP")

    def _job(self, call, caller):
        text = [call.text or 1000 + next(self._numbers)] * call.tokens_in
        if self.kind == "encoder":
            return EncodingJob(text, text, caller)
        prompt, source = ([0], text) if self.kind == "translator" else (text, [])
        stop = EndsAfter(call.tokens_out) if call.max_tokens else None
        decoding = Decoding(call.max_tokens or call.tokens_out)
        return Job(prompt, decoding, source, stop=stop, streams=call.jobs == 1, caller=caller)

    def _end(self, call, status):
        if call in self._open:
            workload, jobs = self._open.pop(call)
            call.status, call.seconds = status, self.now - call.at
            for job in jobs:
                self.engine.cancel(job)
            self.admission.learn_patience(workload.caller, status == "HUNG_UP", self.now)
            self.admission.leave(workload, self.now)


def sentence(rng, at, **how):
    length = max(4, round(rng.lognormvariate(3.3, 0.5)))
    return Call(at, length, max(2, round(length * rng.gauss(1.1, 0.2))), max_tokens=256, **how)


def chat(rng, at, **how):
    return Call(at, rng.randint(40, 120), rng.randint(10, 120), max_tokens=64, **how)


def arrivals(make, rate, seconds, seed=0, start=0.0, **how):
    rng, calls, at = random.Random(seed), [], start
    while (at := at + rng.expovariate(rate)) < start + seconds:
        calls.append(make(rng, at, **how))
    return calls
