"""Chooses the tokens of each step.

Running jobs decode first, and prompts are prefilled in chunks in the time that is left. `Shares`
says whose turn it is, `Pacing` whether one more job may start, and `PageTables` where it goes. Once
its prompt is read it joins the `Batch`.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from octavo.engine.scheduling.batch import Batch, Slots
from octavo.engine.scheduling.costs import LONG_STEP
from octavo.engine.scheduling.forecast import Forecast
from octavo.engine.scheduling.groups import SequenceGroup
from octavo.engine.scheduling.pacing import Pacing
from octavo.engine.scheduling.page_tables import PageTables
from octavo.engine.scheduling.plan import Plan
from octavo.engine.scheduling.shares import CallShare, Flow, Shares, turn_order

LONG_PREFILL_STEPS = 4  # a prompt that needs more lets those of under half its length go first
_OLDEST_TURN = 4  # but in every so many steps the oldest prompt goes first
_MUCH_SMALLER = 4

_Flow = Flow[SequenceGroup]


class Scheduler:
    def __init__(self, tables: PageTables, forecast: Forecast) -> None:
        self.tables, self.shares = tables, Shares[SequenceGroup]()
        self.batch = Batch(tables, forecast.limits)
        self.running: dict[SequenceGroup, None] = {}  # oldest first
        self._forecast, self._costs, self._limits = forecast, forecast.costs, forecast.limits
        self._prefilling: dict[SequenceGroup, None] = {}  # those of them, likewise
        self._rereading: dict[SequenceGroup, None] = {}  # those that have yet to start
        self._rows = self._steps = 0
        self._blocked: SequenceGroup | None = None  # it found no rows or pages in the last step

    def add(self, group: SequenceGroup) -> None:
        """Its worst case, with nothing shared, must fit the pool: the oldest then always runs."""
        self.shares.add(group)
        if group.rereads:
            self._rereading[group] = None

    def remove(self, group: SequenceGroup) -> None:
        if group in self.running:
            self._stop_running(group, will_return=False)
        if group is self._blocked:
            self._blocked = None
        self._rereading.pop(group, None)
        self.shares.remove(group)

    def room_for_draft(self, group: SequenceGroup) -> int:
        """A draft stays within its last page, so a wrong token leaves nothing to undo."""
        if len(group.slots) != 1:
            return 0
        rows = min(self._limits.speculation_rows, self._limits.step_tokens) // self._rows
        length = self.batch.lengths.item(group.slots[0])
        return min(max(0, rows - 1), -length % self._limits.page_size)

    def schedule(self, drafts: Mapping[SequenceGroup, list[int]], now: float) -> Plan:
        """Plans a step and counts it as done: if it fails, so must its groups.

        The last plan has been packed. If its step is still running, there are no drafts.
        """
        plan, shares = Plan(self._limits, self.tables, self.batch), self.shares
        if len(shares.flows) == 1 and len(self.running) == shares.count and not self._prefilling:
            self._decode(self.batch.slots, drafts, plan)  # there is nothing to share out
            return plan
        pacing = Pacing(shares, self._forecast, self.batch, now)
        self._steps += 1
        if self._blocked:
            self._make_room(self._blocked)
        flows = shares.taking_part(pacing.is_hurried)
        # The step itself is run for the sake of the highest.
        max(flows, key=lambda flow: flow.rank).charge(self._costs.rates.step)
        while plan.is_empty:
            slots, seconds = self._take_turns(flows)
            self._decode(slots, drafts, plan)
            is_long = len(shares.flows) == 1 and self._suits_long_steps(flows[0], pacing)
            self._prefill(flows, self._costs.time_to_prefill(seconds, is_long), pacing, plan, now)
            # If those whose turn it was all wait for others' pages, the others run.
            flows = sorted(shares.flows, key=lambda flow: flow.served)
        return plan

    def _take_turns(self, flows: list[_Flow]) -> tuple[Slots, float]:
        """The sequences that get their next token, and the seconds that this will take."""
        batch, decode = self.batch, self._costs.decode
        for flow in flows:
            flow.decode_seconds = 0.0
        for group in self._prefilling:
            if (flow := self.shares.call_of(group).flow) in flows:
                length = len(group.sequences[0].tokens)
                flow.decode_seconds += decode(group.size.width, length, group.size.source)
        if len(self.shares.flows) == 1:
            total = float(self._decode_seconds(batch.slots).sum())
            flows[0].decode_seconds += total
            flows[0].charge(total)
            return batch.slots, total
        # A flow with many jobs runs them in turns, so that it does not slow the others' tokens.
        chosen: list[SequenceGroup] = []
        total, most = 0.0, self._costs.batch_seconds
        for flow in flows:
            groups = [group for group in flow.running if group.slots]
            each = self._decode_seconds(np.array([group.slots[0] for group in groups], np.intp))
            sums = [0.0, *each.cumsum().tolist()]
            count = min(len(groups), bisect_right(sums, most - total))
            chosen += groups[:count]
            total += sums[count]
            flow.decode_seconds += sums[-1]
            flow.charge(sums[count])
            for group in groups[:count] if total > most else ():
                flow.running[group] = flow.running.pop(group)
        return batch.slots_of(chosen), total

    def _decode_seconds(self, slots: Slots) -> NDArray[np.float64]:
        """Of each group, at its first slot."""
        batch = self.batch
        sizes = batch.widths[slots], batch.lengths[slots], batch.source_lengths[slots]
        seconds: NDArray[np.float64] = self._costs.decode(*sizes)
        return seconds

    def _decode(self, slots: Slots, drafts: Mapping[SequenceGroup, list[int]], plan: Plan) -> None:
        # All pages are found first, since a group that is in the step can no longer be pre-empted.
        running, batch = self.running, self.batch
        for group in batch.short_of_pages(slots):
            while group in running and not batch.grow(group, len(running) == 1):
                victim = self._victim_in(self.shares.most_served()) or next(reversed(self.running))
                self._preempt(victim)
                plan.preempted += 1
        slots = batch.still_taken(slots) if plan.preempted else slots
        taken = slots.tolist() if drafts else ()
        plan.decode(
            slots, {g: draft for g, draft in drafts.items() if g.slots and g.slots[0] in taken}
        )

    def _prefill(
        self, flows: list[_Flow], seconds: float, pacing: Pacing, plan: Plan, now: float
    ) -> None:
        """Once a flow's next job cannot start, no other may, so that its turn is kept."""
        under_way: dict[_Flow, list[SequenceGroup]] = {flow: [] for flow in flows}
        for group in self._prefilling:
            under_way.get(self.shares.call_of(group).flow, []).append(group)
        may_start = not plan.preempted
        while under_way and seconds > 0 and plan.tokens_left:
            flow = min(under_way, key=turn_order)
            begun, call = self._next_under_way(under_way[flow]), None
            if may_start:
                call = (
                    self._overtaking(flow, begun) if begun else self._next_call(flow, pacing, now)
                )
            spent = call and self._start(call, pacing, plan)
            if call and spent is not None:
                group = next(reversed(call.running))
            elif begun:
                under_way[flow].remove(group := begun)
            else:
                may_start = may_start and not call
                del under_way[flow]
                continue
            spent = (spent or 0) + self._add_chunk(group, seconds - (spent or 0), plan)
            flow.charge(spent)
            seconds = 0 if group in self._prefilling else seconds - spent

    def _suits_long_steps(self, flow: _Flow, pacing: Pacing) -> bool:
        """Unless a call is in a hurry, or is much smaller than one whose prompts are being read."""
        unread = [group.uncached for group in self._prefilling]
        unread += [len(call.waiting) * call.next.size.input_tokens for call in flow.busy]
        small = max(unread, default=0) / _MUCH_SMALLER
        for call in chain(flow.running_calls, islice(flow.idle, 1)) if small else ():
            jobs = len(call.running) + len(call.waiting)
            if jobs * next(iter(call.running or call.waiting)).size.input_tokens < small:
                return False
        return pacing.can_bear(flow, LONG_STEP * self._costs.step_seconds)

    def _next_call(
        self, flow: _Flow, pacing: Pacing, now: float
    ) -> CallShare[SequenceGroup] | None:
        def is_hopeless(group: SequenceGroup) -> bool:
            # Its prompt may have been cached while it waited.
            prompt = group.sequences[0].tokens[: group.first_unscored]
            _, cached = self.tables.count_cached(group.caller.owner, group.source, prompt)
            return pacing.is_hopeless(group, group.size._replace(cached_prompt=cached))

        for group in self._rereading:
            if (call := self.shares.call_of(group)).flow is flow and call.next is group:
                return call
        return self.shares.next_call(flow, now, is_hopeless)

    def _next_under_way(self, groups: list[SequenceGroup]) -> SequenceGroup | None:
        if groups and self._steps % _OLDEST_TURN == 0:
            return groups[0]
        return min(groups, key=lambda group: group.uncached, default=None)

    def _overtaking(self, flow: _Flow, begun: SequenceGroup) -> CallShare[SequenceGroup] | None:
        """A call whose prompt should not wait for a long one to end."""
        sequence = begun.sequences[0]
        left = self._costs.prefill(0, sequence.cached, len(sequence.tokens))
        if left < LONG_PREFILL_STEPS * self._costs.step_seconds or self._steps % _OLDEST_TURN == 0:
            return None
        calls = chain(flow.idle, flow.busy)
        return next((call for call in calls if self._prefill_seconds(call.next) < left / 2), None)

    def _start(self, call: CallShare[SequenceGroup], pacing: Pacing, plan: Plan) -> float | None:
        """Starts its next job, if it may and there is room. Returns the seconds of encoding."""
        group, encoded = call.next, len(plan.sources.tokens)
        size, prefill = group.size, self._prefill_seconds(group)
        decode = self._costs.decode(size.width, len(group.sequences[0].tokens), size.source)
        is_crowded = plan.scored and self._spare_rows(plan) < size.width  # in this step only
        if is_crowded or not pacing.allows(call, prefill, decode):
            return None
        most_encoded = max(0, self._limits.source_tokens - encoded) if encoded else math.inf
        has_rows = self._rows + size.width <= self._limits.rows
        source = self.tables.allocate(group, most_encoded, not self.running) if has_rows else None
        if source is None:
            if size.source <= most_encoded:
                self._blocked = self._blocked or group
            return None
        if source:
            plan.sources.add(source, len(source), group.source_pages)
        self.running[group] = self._prefilling[group] = None
        self._rereading.pop(group, None)
        self._rows += size.width
        self.shares.start(group)
        pacing.count_start(group, prefill, decode)
        plan.admitted[group] = size.source - len(source) + group.sequences[0].cached
        return self._costs.prefill(len(source), 0, 0)

    def _add_chunk(self, group: SequenceGroup, seconds: float, plan: Plan) -> float:
        sequence, size, before = group.sequences[0], group.size, plan.tokens_left
        start, scored, first = sequence.cached, plan.scored_rows, group.first_unscored
        is_scored = first is not None and first <= start + 1
        most = max(self._costs.tokens_within(max(0, seconds), start, is_scored), size.width)
        if first:  # its own row, and the spare ones
            most = min(most, max(0, first - 1 - start) + 1 + self._spare_rows(plan))
        plan.add_chunk(group, int(min(before, most)))
        if group.slots:
            del self._prefilling[group]
        read = max(group.counted_input, size.source or min(sequence.cached, size.prompt))
        group.caller.progress.input_tokens += read - group.counted_input
        group.counted_input = read
        end = start + before - plan.tokens_left
        return self._costs.prefill(0, start, end, plan.scored_rows - scored)

    def _spare_rows(self, plan: Plan) -> int:
        return max(0, self._limits.rows - self._rows - plan.scored_rows)

    def _prefill_seconds(self, group: SequenceGroup) -> float:
        size, length = group.size, len(group.sequences[0].tokens)
        source = size.source - size.cached_source
        return self._costs.prefill(source, size.cached_prompt, length, group.unscored)

    def _make_room(self, blocked: SequenceGroup) -> None:
        """Takes a job from a flow, or else a call, that runs twice the waiting one's share."""
        self._blocked, call, most = None, self.shares.call_of(blocked), self.shares.most_served()
        flow = call.flow
        if len(most.running) / most.weight < 2 * (len(flow.running) + 1) / flow.weight:
            if not flow.owes(call):
                return
            most = flow
        if len(most.running) > 1 and (victim := self._victim_in(most)):
            self._preempt(victim)

    def _victim_in(self, flow: _Flow) -> SequenceGroup | None:
        """The youngest job of its largest call. The oldest of all is spared, so every job ends."""
        victim = next(reversed(flow.largest_call().running))
        return None if victim is next(iter(self.running)) else victim

    def _preempt(self, group: SequenceGroup) -> None:
        self._stop_running(group, will_return=True)
        self.shares.put_back(group)

    def _stop_running(self, group: SequenceGroup, will_return: bool) -> None:
        if group.slots:
            self.batch.leave(group, will_return)
        del self.running[group]
        self._prefilling.pop(group, None)
        self._rows -= group.size.width
        self.tables.release(group)
