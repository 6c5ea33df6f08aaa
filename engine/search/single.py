"""Decodes one sequence, greedy or sampled."""

import random

from octavo.engine.jobs import FinishReason, Job, Logprobs, Output
from octavo.engine.scheduling.batch import Batch, Forks
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.search.base import FORCED, Search
from octavo.engine.search.speculation import NgramDrafter
from octavo.engine.sources import Audio
from octavo.engine.step import Choices, RowSettings

_LEAST_TEMPERATURE = 1e-30  # anything lower would round to 0 in fp32


class SingleSearch(Search):
    def __init__(self, job: Job, size: JobSize, batch: Batch) -> None:
        decoding = job.decoding
        settings = RowSettings(
            normalize=2 * decoding.wants_score,
            penalty=decoding.repetition_penalty,
            temperature=decoding.temperature and max(decoding.temperature, _LEAST_TEMPERATURE),
            top_k=decoding.top_k,
            top_p=decoding.top_p,
            min_p=decoding.min_p,
        )
        super().__init__(job, size, batch, settings, candidates=1)
        self._random = random.Random(job.seed) if decoding.temperature else None
        self._draws: list[float] = []
        self._drafter: NgramDrafter | None = None
        self._draft: list[int] = []
        self._reported = self._seen_by_stop = len(job.prompt)  # as lengths of the sequence
        self._unreported_logprobs: list[Logprobs] = []
        self._score = 0.0  # the sum of its tokens'

    @property
    def sees_every_token(self) -> bool:
        decoding = self.decoding
        return decoding.logprobs or decoding.wants_score or self.job.constraint is not None

    def draws(self, start: int, count: int) -> list[float]:
        """One for each position of the answer, so the numbers depend on nothing but the seed."""
        assert self._random
        draw, missing = self._random.getrandbits, start + count - len(self._draws)
        self._draws += [draw(24) / 2**24 for _ in range(missing)]
        return self._draws[start : start + count]

    def draft(self, most: int) -> list[int]:
        if self.job.constraint:  # which has a mask for only the next token
            return []
        source = () if isinstance(self.job.source, Audio) else self.job.source
        self._drafter = drafter = self._drafter or NgramDrafter(source)
        drafter.extend(self._batch.tokens_of(self.group, drafter.length))
        self._draft = drafter.draft(min(most, self.decoding.max_tokens - self.generated - 1))
        return self._draft

    def advance(self, rows: range, choices: Choices, forks: list[Forks]) -> list[Output] | None:
        number = self.generated
        for row, drafted in zip(rows, [*self._draft, None], strict=False):
            token, reason = self._take_token(number := number + 1, choices, row)
            if reason:
                return [self.report(reason)]
            if token != drafted:  # which the next row was fed
                break
        return None

    @property
    def has_news(self) -> bool:
        return self._reported < len(self.job.prompt) + self.generated

    def report(self, reason: FinishReason | None = None) -> Output:
        tokens = self._batch.tokens_of(self.group, self._reported)
        score = self._score / self.generated if reason and self.decoding.wants_score else None
        output = Output(tokens, self._unreported_logprobs, reason, score)
        self._reported, self._unreported_logprobs = self._reported + len(tokens), []
        return output

    def _take_token(
        self, number: int, choices: Choices, row: int
    ) -> tuple[int, FinishReason | None]:
        job, forced = self.job, self._forced_token(number)
        token = choices.tokens.item(row, 0) if forced is None else forced
        self._batch.append(self.group.slots[0], token)
        if self.decoding.wants_score and forced is None:
            self._score += choices.scores.item(row, 0)
        if job.constraint and forced is None:
            job.constraint.accept(token)
        if self.decoding.logprobs:
            self._unreported_logprobs.append(
                self._logprobs(choices, row, 0) if forced is None else FORCED
            )
        stopped = False
        if job.stop:
            stopped = job.stop.stops_in(
                unseen := self._batch.tokens_of(self.group, self._seen_by_stop)
            )
            self._seen_by_stop += len(unseen)
        return token, self._finish_reason(number, token, stopped, forced is not None)
