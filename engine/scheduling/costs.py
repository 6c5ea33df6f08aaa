"""What a step will take, learned from the steps that have run."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from octavo.engine.step import Step

# Short enough that a few tokens come back within a second, whatever else is running.
_STEP_SECONDS = 0.045
# A large model spends that long on reading its weights, so its steps are so many times that.
_STEP_READS, _BATCH_READS = 4, 8
LONG_STEP = 4  # times that: more efficient, and still no stall for a stream
WITH_PREFILL = 1.5  # a step with a full batch is so many times longer for its prompts
_WINDOW = 256  # steps
_REFIT_SECONDS, _ROUNDS = 0.1, 8
_FIRST_STEPS = 16  # each of these is fitted at once, and whatever it took
_MOST_SURPRISE = 4  # a later one that takes longer than predicted by more than this has stalled
_PACE_SECONDS, _PACE_PRIOR = 2.0, 0.2

Amount = TypeVar("Amount", float, NDArray[Any])


class Rates(NamedTuple):
    """The seconds that one of each adds to a step. The defaults only give proportions to start."""

    step: float = 6e-3
    token: float = 1e-3
    row: float = 4e-4  # that a token is chosen for
    source_token: float = 1e-3
    key: float = 1e-6  # read from the cache
    pair: float = 5e-7  # of a query and a key


Learned = tuple[Rates, int, float, float, float]


class StepCosts:
    """Only the engine's thread observes. Until it has, steps have no limit in time."""

    def __init__(self) -> None:
        self.rates = Rates()
        self.steps = 0  # observed
        self.step_seconds = math.inf  # that a step should take beside a short call
        self.batch_seconds = math.inf  # of decoding; a larger batch is little more efficient
        self.pace = 1.0  # the clock's seconds for each predicted one. Other models' turns count.
        self._recent = np.zeros((_WINDOW, len(self.rates) + 1))  # the amounts, and the seconds
        self._unfitted: list[tuple[Step, float]] = []
        self._unfitted_seconds = self._elapsed = self._predicted = self._fitted_at = 0.0

    @property
    def learned(self) -> Learned:
        """All that predictions need, for a copy in another process."""
        return self.rates, self.steps, self.step_seconds, self.batch_seconds, self.pace

    @learned.setter
    def learned(self, learned: Learned) -> None:
        self.rates, self.steps, self.step_seconds, self.batch_seconds, self.pace = learned

    def prefill(self, source: int, start: int, end: int, rows: int = 0) -> float:
        """To encode a source of that length, run a prompt from `start` to `end`, and score rows."""
        rates = self.rates
        pairs = source * source + (end - start) * end
        tokens = source * rates.source_token + (end - start) * rates.token
        return tokens + pairs * rates.pair + rows * rates.row

    def decode(self, width: Amount, length: Amount, source: Amount) -> Amount:
        """What the next token of so many sequences adds to a step. It takes arrays too."""
        _, token, row, _, key, pair = self.rates
        each = token + row + pair * (length + source) + key * length
        seconds: Amount = width * each + key * source
        return seconds

    def time_to_prefill(self, decode_seconds: float, is_long: bool) -> float:
        """In a step that has so much decoding."""
        step = self.step_seconds * (LONG_STEP if is_long else 1)
        return max(step - self.rates.step - decode_seconds, (WITH_PREFILL - 1) * decode_seconds)

    def tokens_within(self, seconds: float, start: int, is_scored: bool = False) -> float:
        """Of a prompt that has come as far as `start`."""
        rates = self.rates
        linear = rates.token + rates.pair * start + rates.row * is_scored
        return (math.sqrt(linear**2 + 4 * rates.pair * seconds) - linear) / (2 * rates.pair)

    def observe(self, step: Step, seconds: float, elapsed: float, now: float) -> None:
        """`elapsed` also has the time that the step waited for its turn."""
        self._unfitted.append((step, seconds))
        self._unfitted_seconds += elapsed
        self.steps += 1
        if (
            self._unfitted_seconds >= _REFIT_SECONDS
            or self.steps <= _FIRST_STEPS
            or len(self._unfitted) == _WINDOW
        ):
            self._fit(now)

    def _fit(self, now: float) -> None:
        steps, times = zip(*self._unfitted, strict=True)
        new = np.array([*_amounts(steps), times], np.float64).T
        rates = np.array(self.rates)
        stalled = 0.0
        if self.steps > _FIRST_STEPS:
            capped = np.minimum(new[:, -1], _MOST_SURPRISE * self.pace * (new[:, :-1] @ rates))
            stalled, new[:, -1] = max(0, (new[:, -1] - capped).sum() - _PACE_SECONDS), capped
        self._recent = np.concatenate([self._recent[len(new) :], new])
        amounts, seconds = np.hsplit(self._recent[-self.steps :], [-1])
        totals = amounts.sum(axis=0) + 1e-9
        # Richardson-Lucy rounds: a rate stays above 0, and one that no step has shown stays as is.
        for _ in range(_ROUNDS):
            rates *= ((seconds[:, 0] / (amounts @ rates)) @ amounts + 1e-9) / totals
        if self.steps == 1:  # but what the first step lacks is better scaled with the rest
            rates = np.array(self.rates) * seconds[0, 0] / (amounts[0] @ self.rates)
        self.rates = Rates(*np.maximum(rates, 1e-13).tolist())
        self.step_seconds = max(_STEP_SECONDS, _STEP_READS * self.rates.step)
        self.batch_seconds = max(_STEP_SECONDS, _BATCH_READS * self.rates.step)

        kept = math.exp(min(0, self._fitted_at - now) / _PACE_SECONDS)
        self._elapsed = kept * self._elapsed + self._unfitted_seconds - float(stalled)
        self._predicted = kept * self._predicted + float((new[:, :-1] @ rates).sum())
        self.pace = (self._elapsed + _PACE_PRIOR) / (self._predicted + _PACE_PRIOR)
        self._unfitted, self._unfitted_seconds, self._fitted_at = [], 0.0, now


def _amounts(steps: Sequence[Step]) -> list[Any]:
    """Of each thing that has a rate, in each step."""
    parts = [p for step in steps for p in (step.targets, step.cross_attention, step.sources)]
    counts = np.concatenate([part.counts for part in parts]).astype(np.float64)
    lengths = np.concatenate([part.lengths for part in parts])
    owners = np.arange(len(parts)).repeat([len(part.counts) for part in parts])
    tokens, keys, pairs = (
        np.bincount(owners, each, len(parts)).reshape(-1, 3)
        for each in (counts, lengths, counts * lengths)
    )
    rows, read = [len(step.rows) for step in steps], keys[:, :2].sum(axis=1)
    return [[1] * len(steps), tokens[:, 0], rows, tokens[:, 2], read, pairs.sum(axis=1)]
