"""The engine of an encoder-only model: it packs texts from any calls, and each needs one step."""

from collections import OrderedDict
from collections.abc import Collection

from octavo.engine.base import BaseEngine
from octavo.engine.jobs import Encoding, Update
from octavo.engine.step import Encoder, Packed


class EncodingEngine(BaseEngine[Encoding]):
    def __init__(self, encoder: Encoder, step_tokens: int) -> None:
        super().__init__()
        self._encoder = encoder
        self._step_tokens = step_tokens
        self._jobs: OrderedDict[Encoding, None] = OrderedDict()
        self._running: list[Encoding] = []

    @property
    def jobs(self) -> Collection[Encoding]:
        return self._jobs

    @property
    def running(self) -> Collection[Encoding]:
        return self._running

    def add(self, job: Encoding) -> None:
        super().add(job)
        self._jobs[job] = None

    def cancel(self, job: Encoding) -> None:
        self._jobs.pop(job, None)
        self._running = []  # it is called only between steps, or to end one

    def _run_step(self, now: float) -> None:
        texts, types = Packed(), []
        batch: list[Encoding] = []
        for job in self._jobs:
            count = len(job.tokens)
            if batch and len(texts.tokens) + count > self._step_tokens:
                break
            texts.tokens += job.tokens
            texts.add(count, count, [])
            types += job.types
            batch.append(job)
            self.stats.queue_seconds.observe(now - job.arrival)
        self.stats.input_tokens += len(texts.tokens)
        self.stats.step_tokens.observe(len(texts.tokens))
        self._running = batch
        for job, rows in zip(batch, self._encoder.encode(texts, types), strict=True):
            self._updates.append(Update(job, encoded=rows, started=now))
            self.cancel(job)
