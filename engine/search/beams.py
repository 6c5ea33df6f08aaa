"""Beam search, with the results and the stopping rule of transformers."""

import math
from typing import NamedTuple

from octavo.engine.jobs import FinishReason, Job, Logprobs, Output, StopMatcher
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.scheduling.scheduler import Scheduler
from octavo.engine.search.base import FORCED, Search
from octavo.engine.step import Choices, RowSettings, Step


class _Beam(NamedTuple):
    cost: float  # minus the sum of its tokens' scores
    logprobs: list[Logprobs]
    stop: StopMatcher | None


class BeamSearch(Search):
    def __init__(self, job: Job, size: JobSize) -> None:
        decoding = job.decoding
        # Enough that one beam can supply every survivor, after those of its tokens that end it.
        ending = len(decoding.end_tokens) + (decoding.num_beams if job.stop else 0)
        settings = RowSettings(
            normalize=1 + decoding.renormalizes, penalty=decoding.repetition_penalty
        )
        super().__init__(job, size, settings, decoding.num_beams + ending)
        self._own_columns = slice(1, 1 + decoding.num_beams + ending)  # neighbours may ask for more
        self._beams = [_Beam(0.0, [], job.stop)]  # one per sequence, best first
        self._finished: list[tuple[float, Output]] = []  # best first

    def advance(
        self, step: Step, rows: range, choices: Choices, scheduler: Scheduler
    ) -> list[Output] | None:
        self.generated += 1
        row, width, forced = rows[0], self.decoding.num_beams, self._forced_token()
        beams: list[_Beam] = []
        parents, tokens = [], []
        for rank, (cost, parent, column) in enumerate(self._ranked(choices, row, forced)):
            # A banned token is taken only where there is no other.
            if len(beams) == width or (cost == math.inf and rank):
                break
            token = choices.tokens[row + parent][column] if forced is None else forced
            _, logprobs, stop = self._beams[parent]
            if self.decoding.logprobs:
                latest = self._logprobs(choices, row + parent, column) if forced is None else FORCED
                logprobs = [*logprobs, latest]
            stop = stop and stop.fork()
            stopped = stop is not None and stop.stops_at(token)
            if not (reason := self._finish_reason(token, stopped, forced is not None)):
                beams.append(_Beam(cost, logprobs, stop))
                parents.append(parent)
                tokens.append(token)
            elif rank < width:
                self._finish(parent, token, cost, logprobs, reason)

        if not beams or self._is_settled(beams[0].cost):
            return [output for _, output in self._finished[: self.decoding.num_results]]
        self._beams = beams
        for sequence, token in zip(
            scheduler.tables.continue_from(self.group, parents), tokens, strict=True
        ):
            sequence.tokens.append(token)
        return None

    def _ranked(
        self, choices: Choices, row: int, forced: int | None
    ) -> list[tuple[float, int, int]]:
        """Every continuation as (cost, parent, column), cheapest first."""
        if forced is not None:
            return [(beam.cost, parent, 0) for parent, beam in enumerate(self._beams)]
        return sorted(
            [
                (cost - score, parent, column)
                for parent, (cost, _, _) in enumerate(self._beams)
                for column, score in enumerate(choices.scores[row + parent][self._own_columns], 1)
            ]
        )

    def _finish(
        self, parent: int, token: int, cost: float, logprobs: list[Logprobs], reason: FinishReason
    ) -> None:
        score = -cost / self.generated**self.decoding.length_penalty
        tokens = [*self.group.sequences[parent].tokens[len(self.job.prompt) :], token]
        self._finished.append((score, Output(tokens, logprobs, reason, score)))
        self._finished.sort(key=lambda entry: -entry[0])
        del self._finished[self.decoding.num_beams :]

    def _is_settled(self, best_cost: float) -> bool:
        """Whether no running beam is expected to beat a finished one."""
        decoding = self.decoding
        if len(self._finished) < decoding.num_beams:
            return False
        if decoding.early_stopping is True:
            return True
        may_grow = decoding.early_stopping == "never" and decoding.length_penalty > 0
        length = decoding.max_tokens if may_grow else self.generated
        return bool(-best_cost / length**decoding.length_penalty <= self._finished[-1][0])
