"""Lets a job start only while those that are running can still finish in time."""

import math

from octavo.engine.jobs import Caller
from octavo.engine.scheduling.batch import Batch
from octavo.engine.scheduling.costs import WITH_PREFILL
from octavo.engine.scheduling.forecast import Forecast, JobSize
from octavo.engine.scheduling.groups import SequenceGroup
from octavo.engine.scheduling.shares import CallShare, Flow, Shares

MOST_BATCHES = 4  # of decoding in one flow. Past the first, only calls that are in no hurry start.
_MARGIN = 0.03  # of a call's time, kept for answers that turn out longer than expected
_LOST = 1.5  # a job that needs so many times the time that it has left holds up no other
_MUCH_LONGER = 4  # nor does one hold up a job with so many times fewer steps, which costs it little


class Pacing:
    """For one step, in which it counts each job that it lets start."""

    def __init__(
        self, shares: Shares[SequenceGroup], forecast: Forecast, batch: Batch, now: float
    ) -> None:
        self._batch = batch
        self._shares, self._forecast, self._costs, self._now = shares, forecast, forecast.costs, now
        self._needs: dict[Flow[SequenceGroup], list[tuple[float, float]]] = {}
        self._bounds: dict[Flow[SequenceGroup], tuple[int, float]] = {}  # most steps, first due
        self._prefill = 0.0

    def is_hurried(self, flow: Flow[SequenceGroup]) -> bool:
        """Whether a job of its would be late if every flow had its part in each step."""
        step = self._costs.rates.step + sum(each.decode_seconds for each in self._shares.flows)
        return not self.can_bear(flow, max(step, self._costs.step_seconds))

    def can_bear(self, flow: Flow[SequenceGroup], step_seconds: float) -> bool:
        if self._has_ample_time(flow, step_seconds, 0):
            return True
        return all(steps * step_seconds <= left for steps, left in self._needs_of(flow))

    def is_hopeless(self, group: SequenceGroup, size: JobSize) -> bool:
        caller, flow = group.caller, self._shares.call_of(group).flow
        if not flow.running or not self._costs.steps:
            return False  # it may be misjudged, so it gets its chance where that costs no one
        estimate = self._forecast.estimate(size, caller.deadline - caller.arrival)
        steps = size.answer.least if caller.progress.is_on_trial else estimate.steps
        # Jobs like it will start while it runs, and their prompts will lengthen its steps.
        slowing = min(WITH_PREFILL, 1 + estimate.prefill / (steps * estimate.decode))
        needed = estimate.prefill + steps * slowing * self._step_of(flow, estimate.decode)
        return self._now + self._costs.pace * needed > caller.deadline

    def allows(self, call: CallShare[SequenceGroup], prefill: float, decode: float) -> bool:
        """Whether the call may start a job that takes so long to prefill, and then in each step."""
        flow, batch = call.flow, self._costs.batch_seconds
        if not flow.running or not self._costs.steps:
            return True
        own, caution = [], 1
        if flow.decode_seconds + decode > batch:
            if flow.decode_seconds + decode > MOST_BATCHES * batch:
                return False
            if not flow.owes(call):
                if call.running:
                    return False
                own, caution = [self._need_of(call.next)], 2
        step, delay = caution * self._step_of(flow, decode), self._prefill + prefill
        needs = own if self._has_ample_time(flow, step, delay) else own + self._needs_of(flow)
        much_longer = _MUCH_LONGER * self._forecast.lengths.mean(call.next.size.answer)
        return all(delay + steps * step <= left or steps > much_longer for steps, left in needs)

    def count_start(self, group: SequenceGroup, prefill: float, decode: float) -> None:
        flow = self._shares.call_of(group).flow
        flow.decode_seconds += decode
        self._prefill += prefill
        if flow in self._bounds:
            steps, due = self._bounds[flow]
            self._bounds[flow] = (
                max(steps, group.size.answer.most),
                min(due, self._due(group.caller)),
            )
        if flow in self._needs:
            self._needs[flow] += self._within_reach(flow, [self._need_of(group)])

    def _step_of(self, flow: Flow[SequenceGroup], added: float) -> float:
        """The time from one of its tokens to the next."""
        fixed, flows = self._costs.rates.step + added, self._shares.flows
        shared = fixed + sum([each.decode_seconds for each in flows])
        return min(shared, (fixed + flow.decode_seconds) * self._shares.stretch(flow))

    def _has_ample_time(self, flow: Flow[SequenceGroup], step: float, delay: float) -> bool:
        """Whether its longest answer would end by its first deadline, which is quick to tell."""
        if flow not in self._bounds:
            due = math.inf
            if self._shares.has_deadlines(flow):
                due = min([self._due(call.caller) for call in flow.running_calls], default=due)
            most = [group.size.answer.most for group in flow.running] if due < math.inf else ()
            self._bounds[flow] = max(most, default=0), due
        steps, due = self._bounds[flow]
        return self._now + self._costs.pace * (delay + steps * step) <= due

    def _due(self, caller: Caller) -> float:
        return (1 - _MARGIN) * self._shares.due(caller) + _MARGIN * caller.arrival

    def _needs_of(self, flow: Flow[SequenceGroup]) -> list[tuple[float, float]]:
        if flow not in self._needs:
            due = self._shares.due
            timed = (group for group in flow.running if due(group.caller) < math.inf)
            self._needs[flow] = self._within_reach(flow, [*map(self._need_of, timed)])
        return self._needs[flow]

    def _need_of(self, group: SequenceGroup) -> tuple[float, float]:
        """The steps that it is likely to need, and the predicted seconds that it has for them."""
        left = self._due(group.caller) - self._now
        steps = self._forecast.lengths.tokens_left(group.size.answer, self._batch.generated(group))
        return steps, left / self._costs.pace

    def _within_reach(
        self, flow: Flow[SequenceGroup], needs: list[tuple[float, float]]
    ) -> list[tuple[float, float]]:
        step = self._step_of(flow, 0)
        return [(steps, left) for steps, left in needs if steps * step <= _LOST * left < math.inf]
