"""The work ahead of a new call, summed so that each refusal takes microseconds."""

import math
from bisect import bisect_left, insort

from octavo.engine.scheduling.costs import WITH_PREFILL, StepCosts
from octavo.engine.scheduling.pacing import MOST_BATCHES
from octavo.engine.scheduling.scheduler import LONG_PREFILL_STEPS
from octavo.server.service.workload import Cost, Workload

_MOST_TURNOVER = 3
_NEARLY = 0.8
_FEW_STEPS = 4


class Backlog:
    """Of one key at one priority. It mirrors what the scheduler does within a flow."""

    def __init__(self, costs: StepCosts) -> None:
        self.total = 0.0
        self.first_arrival = math.inf  # of the calls that wait
        self.fewest_steps = math.inf  # that a running call has left
        self._costs = costs
        self._work: list[float] = []  # of each call, in order
        self._work_steps = self._work_a_step = 0.0
        self._running_space = self._all_jobs_time = self._first_jobs_time = 0.0  # in batches
        # Calls take turns, so these count one job of each call that waits.
        self._waiting_time = self._waiting_space = self._waiting_decode = self._short_prefill = 0.0
        self._long_prefills: list[float] = []

    def add(self, workload: Workload) -> None:
        cost, caller = workload.cost(), workload.caller
        insort(self._work, work := cost.shared)
        self.total += work
        self._work_steps += work * cost.steps
        self._work_a_step += work / cost.steps
        if caller.progress.has_started:
            self._all_jobs_time += cost.time_share
            self._first_jobs_time += min(1, cost.time_share / max(1, cost.jobs))
            self._running_space += min(1, cost.space_share)
            left = workload.cost_left()
            self.fewest_steps = min(self.fewest_steps, left.steps * max(1, left.batches))
            prefill = left.prefill / max(1, left.jobs)
        else:
            self.first_arrival = min(self.first_arrival, caller.arrival)
            self._waiting_time += cost.time_share / cost.jobs
            self._waiting_space += cost.space_share / cost.jobs
            self._waiting_decode += (work - cost.prefill) / cost.jobs
            prefill = cost.prefill / cost.jobs
        if prefill > LONG_PREFILL_STEPS * self._costs.step_seconds:
            self._long_prefills.append(prefill)
        else:
            self._short_prefill += prefill

    @property
    def _running_time(self) -> float:
        """Past one batch, a call starts only its first job."""
        return max(self._first_jobs_time, min(1, self._all_jobs_time))

    @property
    def has_room(self) -> bool:
        """Whether a new job would start within a few steps."""
        batches = max(
            self._running_time + self._waiting_time, self._running_space + self._waiting_space
        )
        prefill = self._short_prefill + sum(self._long_prefills)
        return batches < _NEARLY and prefill < _FEW_STEPS * self._costs.step_seconds

    @property
    def step_seconds(self) -> float:
        return self._costs.rates.step + self._running_time * self._costs.batch_seconds

    @property
    def is_full(self) -> bool:
        return max(self._running_time / MOST_BATCHES, self._running_space) > _NEARLY

    def wait(self, prefill: float, is_hurried: bool) -> float:
        """Until a job with so long a prompt starts. Those that fit the batch do not hold it up."""
        batches = 1 if is_hurried else MOST_BATCHES
        left_out = max(
            _overflow(self._waiting_time, batches - self._running_time),
            _overflow(self._waiting_space, 1 - self._running_space),
        )
        ahead = self._short_prefill + sum([min(each, 2 * prefill) for each in self._long_prefills])
        return max(
            ahead * self._prefill_stretch(is_hurried), ahead + left_out * self._waiting_decode
        )

    def delay(self, cost: Cost) -> float:
        """What these calls add to the time that a new one would take alone."""
        batch, alone = self._costs.batch_seconds, cost.alone
        # By Little's law it takes as long as the work of all open calls, if others keep coming.
        # A much larger call gets only its share of that time.
        most = max(2 * cost.shared, cost.steps * batch)
        larger = self._work[bisect_left(self._work, most) :]
        shared = self.total - sum(larger) + most * len(larger)
        if self.total:  # a long answer sees several rounds of short ones
            shared *= min(max(1, cost.steps * self.total / self._work_steps), _MOST_TURNOVER)
        if cost.jobs > 1:
            return shared
        # A short one is done sooner: it waits for its turn, and then for so many shared steps.
        step = WITH_PREFILL * batch * min(max(1, self._running_time), MOST_BATCHES)
        step = self._costs.rates.step + min(step, cost.decode / cost.steps + self._work_a_step)
        in_turn = self._prefill_stretch(is_hurried=True) * cost.prefill + cost.steps * step
        return min(shared, self.wait(cost.prefill, is_hurried=True) + max(0, in_turn - alone))

    def _prefill_stretch(self, is_hurried: bool) -> float:
        """Prompts get only a part of each step."""
        decode = self._running_time * self._costs.batch_seconds
        return 1 + self.step_seconds / self._costs.time_to_prefill(decode, is_long=not is_hurried)


def _overflow(waiting: float, room: float) -> float:
    return 1 - max(0, room) / waiting if waiting > max(0, room) else 0
