"""What every kind of search shares."""

import math
from abc import ABC, abstractmethod

from octavo.engine.jobs import FinishReason, Job, Logprobs, Output
from octavo.engine.scheduling.batch import Batch, Forks
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.scheduling.groups import Sequence, SequenceGroup
from octavo.engine.step import Choices, RowSettings

FORCED = Logprobs(0.0, [])


class Search(ABC):
    """One job's progress. `Searches` takes its plain tokens, and it is woken for the others."""

    def __init__(
        self, job: Job, size: JobSize, batch: Batch, settings: RowSettings, candidates: int
    ) -> None:
        self.job, self.decoding, self._batch = job, job.decoding, batch
        self.group = SequenceGroup([Sequence(job.prompt)], job.source, size, job.caller)
        self.group.unscored, self.group.rereads = size.scored, job.rereads
        self.group.counted_input = size.source * job.rereads
        self.prompt_logprobs: list[Logprobs] = []  # that have not been reported
        self.settings, self.candidates = settings, max(candidates, job.decoding.top_logprobs)
        self.started = self.first_token_time = math.inf
        self.cached_tokens: int | None = None  # known once it is admitted
        self.counted_output = 0  # in its call's progress

    @property
    def generated(self) -> int:
        return self._batch.generated(self.group)

    @property
    @abstractmethod
    def sees_every_token(self) -> bool: ...

    def draft(self, most: int) -> list[int]:
        """Likely next tokens, for the next step to check."""
        return []

    @abstractmethod
    def advance(self, rows: range, choices: Choices, forks: list[Forks]) -> list[Output] | None:
        """Takes tokens from its own rows of the step. Returns the outputs if that ends it."""

    def take_scores(self, start: int, rows: range, choices: Choices) -> None:
        """Of the prompt's tokens from `start` on. After a pre-emption, some may come again."""
        if first := self.group.first_unscored:
            assert start <= first
            new = rows[first - start :]
            self.prompt_logprobs += [self._logprobs(choices, row, 0) for row in new]
            self.group.unscored -= len(new)

    def _forced_token(self, number: int) -> int | None:
        """What the checkpoint dictates as that token of the answer, counted from 1."""
        decoding = self.decoding
        if number == decoding.max_tokens and decoding.forced_last_token is not None:
            return decoding.forced_last_token
        return decoding.forced_first_token if number == 1 else None

    def _finish_reason(
        self, number: int, token: int, stopped: bool, forced: bool
    ) -> FinishReason | None:
        at_limit = number == self.decoding.max_tokens
        if stopped or (token in self.decoding.end_tokens and not (forced and at_limit)):
            return "stop"
        return "length" if at_limit else None

    def _logprobs(self, choices: Choices, row: int, column: int) -> Logprobs:
        top = slice(1, 1 + self.decoding.top_logprobs)
        ranked = zip(*[each[row, top].tolist() for each in choices], strict=True)
        allowed = [(token, logprob) for token, score, logprob in ranked if score > -math.inf]
        return Logprobs(choices.logprobs.item(row, column), allowed)
