"""The engine of an encoder-only model: it packs texts from any calls, and each needs one step."""

from collections import OrderedDict
from collections.abc import Collection

from octavo.engine.backend import Backend
from octavo.engine.base import BaseEngine
from octavo.engine.jobs import EncodingJob, Update
from octavo.engine.step import Packer, Step, StepResult


class EncodingEngine(BaseEngine[EncodingJob]):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._jobs: OrderedDict[EncodingJob, None] = OrderedDict()
        self._batch: tuple[EncodingJob, ...] = ()  # of the submitted step, cancelled or not
        self._started = 0.0

    @property
    def jobs(self) -> Collection[EncodingJob]:
        return self._jobs

    @property
    def running(self) -> Collection[EncodingJob]:
        return [job for job in self._batch if job in self._jobs]

    def add(self, job: EncodingJob) -> None:
        super().add(job)
        self._jobs[job] = None

    def cancel(self, job: EncodingJob) -> None:
        self._jobs.pop(job, None)

    def _plan(self, now: float) -> Step:
        texts, types = Packer(), []
        batch: list[EncodingJob] = []
        for job in self._jobs:
            if batch and len(texts.tokens) + len(job.tokens) > self.backend.limits.source_tokens:
                break
            texts.add(job.tokens, len(job.tokens))
            types += job.types
            batch.append(job)
            self.stats.queue_seconds.observe(now - job.arrival)
        self.stats.input_tokens += len(texts.tokens)
        self.stats.step_tokens.observe(len(texts.tokens))
        self._batch, self._started = tuple(batch), now
        return Step(sources=texts.packed(), source_types=tuple(types))

    def _record(self, step: Step, result: StepResult) -> None:
        for job, rows in zip(self._batch, result.outputs, strict=True):
            if job in self._jobs:
                self._updates.append(Update(job, encoded=rows, started=self._started))
                self.cancel(job)
        self._batch = ()
