"""The work that one call comes to, and how much of it is left."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from octavo.engine.jobs import Caller
from octavo.engine.scheduling.forecast import Estimate, Forecast, JobSize


class Cost(NamedTuple):
    """In predicted seconds. Those of the clock are the engine's pace times as many."""

    jobs: float
    steps: float  # that one job takes
    prefill: float
    decode: float
    fixed: float  # what those steps take with nothing in them
    time_share: float  # of one efficient batch, with all its jobs running
    space_share: float

    @property
    def batches(self) -> float:
        return max(self.time_share, self.space_share)

    @property
    def shared(self) -> float:
        """What it adds to a full server's work."""
        return self.prefill + self.decode + self.fixed * self.batches

    @property
    def alone(self) -> float:
        return self.prefill + self.decode + self.fixed * max(1, self.batches)


class Workload:
    """Estimated from a sample of the call's jobs, and again while the forecast is young."""

    __slots__ = ("_count", "_forecast", "_mean", "_sample", "_version", "caller")

    def __init__(
        self, caller: Caller, forecast: Forecast, sample: Sequence[JobSize], count: int
    ) -> None:
        self.caller, self._forecast, self._sample, self._count = caller, forecast, sample, count
        self._version = -1

    def cost(self) -> Cost:
        """All of one job, since another will take its place. Of more jobs, what is left."""
        return self.cost_left() if self._count > 1 else self._cost(1, self._estimate().steps, 1)

    def long_cost(self) -> Cost:
        """Before it starts, if its answers turn out long."""
        mean = self._estimate()
        if self._count == 1:
            return self._cost(1, mean.most_steps, 1)
        return self.cost_left()._replace(fixed=mean.most_steps * self._forecast.costs.rates.step)

    def short_cost(self) -> Cost:
        """Likewise, if they are as short as it allows."""
        self._estimate()
        return self._cost(self._count, self._sample[0].answer.least, self._count)

    def cost_left(self) -> Cost:
        mean, progress = self._estimate(), self.caller.progress
        unread = max(0, self._count - progress.input_tokens / mean.input_tokens)
        if not mean.decode:
            return self._cost(unread, 1, unread)
        # An answer that has run past its estimate is likely to go on for a while.
        tokens = self._count * mean.steps - progress.output_tokens
        tokens = max(tokens, progress.output_tokens / self._count / 8, 1)
        return self._cost(max(1, tokens / mean.steps), min(mean.steps, tokens), unread)

    def _cost(self, jobs: float, steps: float, unread: float) -> Cost:
        mean, costs = self._mean, self._forecast.costs
        decode, fixed = jobs * mean.decode, steps * costs.rates.step
        shares = decode / costs.batch_seconds, jobs * mean.space
        return Cost(jobs, steps, unread * mean.prefill, steps * decode, fixed, *shares)

    def _estimate(self) -> Estimate:
        if self._version != (version := self._forecast.version):
            allowed = self.caller.deadline - self.caller.arrival
            each = [self._forecast.estimate(size, allowed) for size in self._sample]
            self._mean: Estimate = (
                Estimate(*map(fmean, zip(*each, strict=True))) if len(each) > 1 else each[0]
            )
            self._version = version
        return self._mean
