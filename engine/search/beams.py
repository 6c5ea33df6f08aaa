"""Beam search, with the results and the stopping rule of transformers."""

import math
from typing import NamedTuple

import numpy as np

from octavo.engine.jobs import Job, Logprobs, Output, StopMatcher
from octavo.engine.scheduling.batch import Batch, Forks, Slots
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.search.base import FORCED, Search
from octavo.engine.step import Choices, RowSettings, ints


class _Beam(NamedTuple):
    parent: int
    token: int
    cost: float  # minus the sum of its tokens' scores
    logprobs: list[Logprobs]
    stop: StopMatcher | None


def cheapest_beams(
    batch: Batch, slots: Slots, rows: Slots, choices: Choices, columns: int
) -> Forks:
    """What `BeamSearch.advance` keeps if none ends, for many at once. All are [searches, beams]."""
    scores = choices.scores[rows, 1 : 1 + columns]
    costs = (batch.costs[slots][..., None] - scores).reshape(len(slots), -1)
    best = costs.argsort(axis=1, kind="stable")[:, : slots.shape[1]]
    parents, column = np.divmod(best, scores.shape[2])
    searches = np.arange(len(slots))[:, None]
    tokens = choices.tokens[rows[:, :1] + parents, 1 + column]
    return Forks(slots, slots[searches, parents], tokens, costs[searches, best])


class BeamSearch(Search):
    def __init__(self, job: Job, size: JobSize, batch: Batch) -> None:
        decoding = job.decoding
        # Enough that one beam can supply every survivor, after those of its tokens that end it.
        ending = len(decoding.end_tokens) + (decoding.num_beams if job.stop else 0)
        self.columns = decoding.num_beams + ending  # neighbours may ask for more
        settings = RowSettings(
            normalize=1 + decoding.renormalizes, penalty=decoding.repetition_penalty
        )
        super().__init__(job, size, batch, settings, self.columns)
        # Best first. Where it sleeps through steps, only their empty logprobs are read again.
        self._beams = [_Beam(0, 0, 0.0, [], job.stop)]
        self._finished: list[tuple[float, Output]] = []  # best first

    @property
    def sees_every_token(self) -> bool:
        may_settle = len(self._finished) == self.decoding.num_beams
        return may_settle or self.decoding.logprobs or self.job.stop is not None

    def advance(self, rows: range, choices: Choices, forks: list[Forks]) -> list[Output] | None:
        number, width = self.generated + 1, self.decoding.num_beams
        forced = self._forced_token(number)
        beams: list[_Beam] = []
        for rank, (cost, parent, column) in enumerate(self._ranked(rows, choices, forced)):
            # A banned token is taken only where there is no other.
            if len(beams) == width or (cost == math.inf and rank):
                break
            token = choices.tokens.item(rows[parent], column) if forced is None else forced
            *_, logprobs, stop = self._beams[parent]
            if self.decoding.logprobs:
                latest = self._logprobs(choices, rows[parent], column) if forced is None else FORCED
                logprobs = [*logprobs, latest]
            stop = stop and stop.fork()
            stopped = stop is not None and stop.stops_in([token])
            if not (reason := self._finish_reason(number, token, stopped, forced is not None)):
                beams.append(_Beam(parent, token, cost, logprobs, stop))
            elif rank < width:
                tokens = [*self._batch.tokens_of(self.group, len(self.job.prompt), parent), token]
                score = -cost / number**self.decoding.length_penalty
                self._finished.append((score, Output(tokens, logprobs, reason, score)))
                self._finished.sort(key=lambda entry: -entry[0])
                del self._finished[width:]

        if not beams or self._is_settled(number, beams[0].cost):
            return [output for _, output in self._finished[: self.decoding.num_results]]
        # Every slot runs. One that no beam needs has a cost that keeps it from being continued.
        self._beams = beams + [beams[0]._replace(cost=math.inf)] * (width - len(beams))
        parents, latest_tokens, costs, _, _ = zip(*self._beams, strict=True)
        slots = np.array(self.group.slots)
        forks.append(Forks(slots, slots[[*parents]], ints(latest_tokens), np.array(costs)))
        return None

    def _ranked(
        self, rows: range, choices: Choices, forced: int | None
    ) -> list[tuple[float, int, int]]:
        """Every continuation as (cost, parent, column), cheapest first."""
        costs = [*map(self._batch.costs.item, self.group.slots[: len(rows)])]
        if forced is not None:
            return [(cost, parent, 0) for parent, cost in enumerate(costs)]
        scores = choices.scores[rows.start : rows.stop, 1 : 1 + self.columns].tolist()
        return sorted(
            [
                (cost - score, parent, column)
                for parent, cost in enumerate(costs)
                for column, score in enumerate(scores[parent], 1)
            ]
        )

    def _is_settled(self, generated: int, best_cost: float) -> bool:
        """Whether no running beam is expected to beat a finished one."""
        decoding = self.decoding
        if len(self._finished) < decoding.num_beams:
            return False
        if decoding.early_stopping is True:
            return True
        may_grow = decoding.early_stopping == "never" and decoding.length_penalty > 0
        length = decoding.max_tokens if may_grow else generated
        return bool(-best_cost / length**decoding.length_penalty <= self._finished[-1][0])
