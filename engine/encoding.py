"""The engine of an encoder-only model: it packs texts from any calls, and each needs one step."""

from collections.abc import Collection

from octavo.engine.backend import Backend
from octavo.engine.base import BaseEngine
from octavo.engine.jobs import EncodingJob, Update
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.scheduling.shares import Shares, turn_order
from octavo.engine.step import Packer, Step, StepResult, ints


class EncodingEngine(BaseEngine[EncodingJob]):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.shares = Shares[EncodingJob]()
        self._jobs: dict[EncodingJob, None] = {}
        self._batch: tuple[EncodingJob, ...] = ()  # of the submitted step, cancelled or not
        self._started = 0.0

    @property
    def jobs(self) -> Collection[EncodingJob]:
        return self._jobs

    @property
    def running(self) -> Collection[EncodingJob]:
        return [job for job in self._batch if job in self._jobs]

    def size_of(self, job: EncodingJob) -> JobSize:
        return JobSize.of(job)

    def add(self, job: EncodingJob) -> None:
        super().add(job)
        self._jobs[job] = None
        self.shares.add(job)

    def cancel(self, job: EncodingJob) -> None:
        if job in self._jobs:
            del self._jobs[job]
            self.shares.remove(job)

    def _next_step(self, now: float) -> Step:
        texts, types, costs = Packer(), [], self.forecast.costs
        batch: list[EncodingJob] = []
        masks: list[int] = []
        flows = self.shares.taking_part(is_hurried=lambda flow: False)
        seconds = costs.time_to_prefill(0, is_long=True)  # no stream waits on this engine
        while flows and seconds > 0:
            flow = min(flows, key=turn_order)
            if not (call := self.shares.next_call(flow, now)):
                flows.remove(flow)
                continue
            job = call.next
            if batch and len(texts.tokens) + len(job.tokens) > self.backend.limits.source_tokens:
                break
            self.shares.start(job)
            flow.charge(cost := costs.prefill(len(job.tokens), 0, 0))
            seconds -= cost
            if job.mask is not None:
                masks.append(len(texts.tokens) + job.mask)
            texts.add(job.tokens, len(job.tokens))
            types += job.types
            batch.append(job)
            job.caller.progress.input_tokens += len(job.tokens)
            self.stats.queue_seconds.observe(now - job.caller.arrival)
        self.stats.input_tokens += len(texts.tokens)
        self.stats.step_tokens.observe(len(texts.tokens))
        self._batch, self._started = tuple(batch), now
        return Step(sources=texts.packed(), source_types=ints(types), rows=ints(masks))

    def _record(self, result: StepResult, may_wait: bool) -> None:
        for job, rows in zip(self._batch, result.outputs, strict=True):
            if job in self._jobs:
                self._updates.append(Update(job, encoded=rows, started=self._started))
                self.cancel(job)
        self._batch = ()
