"""What the tasks of encoder-only models share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from octavo.engine.backends.probe import Rows, log_softmax
from octavo.engine.jobs import Caller, EncodingJob
from octavo.model.bundle_tokenizer import ModelInput
from octavo.model.manifest import Scoring
from octavo.server.errors import OVERFLOW, CallError
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.task import Demand, Lease, Result, Task
from octavo.server.warnings import cut_warning


class EncoderTask(Task[Result]):
    """Feeds the model whole texts, and reads its answer from the rows that come back."""

    @abstractmethod
    def tokenize(self) -> list[ModelInput]: ...

    @abstractmethod
    def read(self, encoded: list[Rows]) -> Result:
        """`encoded` has the model's rows for each of those."""

    def job_count(self) -> int:
        return len(self.inputs)

    def prepare(self, caller: Caller) -> Demand:
        self._jobs = [self.job_for(each, caller) for each in self.tokenize()]
        return Demand(self._jobs)

    def job_for(self, given: ModelInput, caller: Caller) -> EncodingJob:
        return EncodingJob(given.ids, given.types, caller)

    async def run(self, lease: Lease) -> None:
        with lease.submit(self._jobs) as mailbox:
            self._rows = {each.job: each.encoded async for updates in mailbox for each in updates}

    def finish(self) -> Result:
        if not all(np.isfinite(rows).all() for rows in self._rows.values()):
            raise CallError("STEP_FAILED", OVERFLOW)
        return self.read([self._rows[job] for job in self._jobs])


class TextsTask(EncoderTask[Result]):
    """Each input is a text, or a pair of them, and is encoded by itself."""

    field = "texts"

    def __init__(
        self, model: ServedModel, inputs: Sequence[str | tuple[str, str]], truncate: bool | None
    ) -> None:
        super().__init__(model, inputs)
        self._truncate = model.truncates if truncate is None else truncate
        self._prefix = model.manifest.prefix

    def tokenize(self) -> list[ModelInput]:
        return [
            self._encode(number, [each] if isinstance(each, str) else each)
            for number, each in enumerate(self.inputs)
        ]

    def _encode(self, number: int, texts: Sequence[str]) -> ModelInput:
        given = self.model.tokenizer.encode_texts(
            self.field_of(number), texts, self._truncate, prefix=self._prefix
        )
        self.warnings += self.model.vocabulary.warn_of_losses(texts, number)
        self._warn_if_cut(number, given)
        return given

    def _warn_if_cut(self, number: int, given: ModelInput) -> None:
        if given.is_cut:
            keeps_end = self.model.tokenizer.keeps_end
            self.warnings.append(
                cut_warning(self._what_is_cut(number), len(given.ids), keeps_end, number)
            )

    def _what_is_cut(self, number: int) -> str:
        return self.field_of(number)


class Span(NamedTuple):
    """Offsets count code points."""

    label: str
    text: str
    start: int
    end: int
    score: float


def scores_of(logits: Rows, scoring: Scoring) -> Rows:
    if scoring == "softmax":
        return np.exp(log_softmax(logits))
    return np.exp(-np.logaddexp(0, -logits)) if scoring == "sigmoid" else logits
