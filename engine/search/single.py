"""Decodes one sequence, greedy or sampled."""

import random

from octavo.engine.jobs import FinishReason, Job, Logprobs, Output
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.scheduling.scheduler import Scheduler
from octavo.engine.search.base import FORCED, Search, SelectionBuilder
from octavo.engine.search.speculation import NgramDrafter
from octavo.engine.step import Choices, RowSettings, Step

_LEAST_TEMPERATURE = 1e-30  # anything lower would round to 0 in fp32


class SingleSearch(Search):
    def __init__(self, job: Job, size: JobSize) -> None:
        decoding = job.decoding
        settings = RowSettings(
            penalty=decoding.repetition_penalty,
            temperature=decoding.temperature and max(decoding.temperature, _LEAST_TEMPERATURE),
            top_k=decoding.top_k,
            top_p=decoding.top_p,
        )
        super().__init__(job, size, settings, candidates=1)
        # One draw a position, so the numbers depend on nothing but the seed.
        self._random = random.Random(job.seed) if decoding.temperature else None
        self._draws: list[float] = []
        self._drafter: NgramDrafter | None = None
        self._reported = 0
        self._unreported_logprobs: list[Logprobs] = []

    def draft(self, scheduler: Scheduler) -> list[int]:
        if not self.generated or self.job.constraint:  # which has a mask for only the next token
            return []
        self._drafter = self._drafter or NgramDrafter(self.job.source)
        room = scheduler.room_for_draft(self.group)
        most = min(room, self.decoding.max_tokens - self.generated - 1)
        return self._drafter.draft(self.group.sequences[0].tokens, most)

    def describe(self, selection: SelectionBuilder, draft: list[int]) -> None:
        tokens = self.group.sequences[0].tokens
        if constraint := self.job.constraint:
            selection.masks.append((len(selection.settings), constraint.mask))
        self._add_row(selection, self._settings_at(self.generated), tokens)
        for count in range(1, 1 + len(draft)):
            settings = self._settings_at(self.generated + count)
            self._add_row(selection, settings, tokens + draft[:count])

    def advance(
        self, step: Step, rows: range, choices: Choices, scheduler: Scheduler
    ) -> list[Output] | None:
        outputs = self._take_token(choices, rows[0])
        for row in rows[1:]:  # each was fed a draft token, and counts if that was the one chosen
            if outputs or step.targets.tokens[step.rows[row]] != self.group.sequences[0].tokens[-1]:
                break
            scheduler.tables.accept_draft_token(self.group)
            outputs = self._take_token(choices, row)
        return outputs

    def _settings_at(self, position: int) -> RowSettings:
        if not self._random:
            return self._settings
        if position == len(self._draws):
            self._draws.append(self._random.getrandbits(24) / 2**24)
        return self._settings._replace(uniform=self._draws[position])

    def _take_token(self, choices: Choices, row: int) -> list[Output] | None:
        self.generated += 1
        forced = self._forced_token()
        token = choices.tokens[row][0] if forced is None else forced
        self.group.sequences[0].tokens.append(token)
        if self.job.constraint and forced is None:
            self.job.constraint.accept(token)
        if self.decoding.logprobs:
            self._unreported_logprobs.append(
                self._logprobs(choices, row, 0) if forced is None else FORCED
            )
        stop = self.job.stop
        reason = self._finish_reason(
            token, stop is not None and stop.stops_at(token), forced is not None
        )
        return [self.report(reason)] if reason else None

    @property
    def has_news(self) -> bool:
        return self._reported < self.generated

    def report(self, reason: FinishReason | None = None) -> Output:
        tokens = self.group.sequences[0].tokens[len(self.job.prompt) + self._reported :]
        output = Output(tokens, self._unreported_logprobs, reason)
        self._reported, self._unreported_logprobs = self.generated, []
        return output
