"""Admits a replica's calls by the time that they would take, and drops them to drain in time."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from statistics import median
from typing import Protocol

from octavo.engine.jobs import WEIGHTS, Caller
from octavo.engine.scheduling.forecast import Forecast
from octavo.engine.scheduling.shares import Horizon
from octavo.server.errors import CallError
from octavo.server.service.backlog import Backlog
from octavo.server.service.queue import FlowName
from octavo.server.service.workload import Cost, Workload

# A call's own time is taken at its best, so that only load refuses it, and others' at their worst.
_OWN_TRUST, _OTHERS_TRUST = 0.95, 1.3
_FRESH_SECONDS = 3e-4  # for each open call, which keeps summing to a small share of the time
_WANTING_SECONDS = 2
_NO_TRIAL_SECONDS = 10  # after a call has missed its deadline
_PUSHBACK_SECONDS = 0.05, 10.0
_STARTED_GRACE, _WAITING_GRACE = 1, 0.85  # of a drain's time, that such calls are kept within
_ENDINGS, _MANY_HANG_UPS = 24, 6


class Scheduled(Protocol):
    """An engine, or a replica that stands for one."""

    forecast: Forecast

    def expect(self, horizon: Horizon) -> None: ...


class Admission:
    """Belongs to the event loop, though any thread may ask for the expected wait."""

    def __init__(self, engine: Scheduled, max_wait: float | None) -> None:
        self._engine, self._costs, self._max_wait = engine, engine.forecast.costs, max_wait
        self._horizon = Horizon()
        self._open: dict[Workload, None] = {}  # oldest first
        self._backlogs: dict[FlowName, Backlog] = {}
        self._summed = -math.inf
        self._refused: dict[FlowName, float] = {}  # when it last was
        self._missed: dict[FlowName, float] = {}  # likewise, a deadline
        self._endings: dict[str, deque[float]] = {}  # by key: the age of a hang-up, or else inf

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def admit(self, workload: Workload, now: float) -> None:
        """An idle model refuses nothing, and nor does one that has measured no step."""
        caller = workload.caller
        has_limit = caller.deadline < math.inf or self._max_wait is not None
        if has_limit and self._open and self._costs.steps:
            self._check(workload, self._backlogs_at(now), now)
        self._open[workload] = None
        if self._is_fresh(now):
            self._add(self._backlogs, workload)

    def leave(self, workload: Workload, now: float) -> None:
        del self._open[workload]
        caller = workload.caller
        if now - caller.arrival >= _OWN_TRUST * (caller.deadline - caller.arrival):
            self._missed[_flow_of(caller)] = now

    def learn_patience(self, caller: Caller, hung_up: bool, now: float) -> None:
        """Where many of a key's callers hang up, the engine takes their patience as a deadline."""
        endings = self._endings.get(caller.key)
        if caller.deadline < math.inf or not (endings or hung_up):
            return
        endings = self._endings.setdefault(caller.key, deque([math.inf] * _ENDINGS, _ENDINGS))
        endings.append(now - caller.arrival if hung_up else math.inf)
        ages = [age for age in endings if age < math.inf]
        are_many = len(ages) >= _MANY_HANG_UPS
        # The engine's thread reads the mapping, so it is replaced whole.
        patience = {**self._horizon.patience, caller.key: median(ages) if are_many else math.inf}
        self._expect(self._horizon._replace(patience=patience))
        if not ages:
            del self._endings[caller.key]

    def expected_wait(self, now: float) -> float:
        """Until a new call would start, under the key and priority that wait longest."""
        backlogs = self._sum() if self._costs.steps else {}
        return max((self._wait(backlogs, flow, 0, now) for flow in backlogs), default=0.0)

    def time_to_room(self, now: float) -> float:
        """Until an open call ends."""
        backlogs = self._backlogs_at(now).values() if self._costs.steps else ()
        ends = [each.fewest_steps * each.step_seconds for each in backlogs]
        return _pushback(self._costs.pace * min((e for e in ends if e < math.inf), default=0))

    def waiting_in(self, flow: FlowName) -> Iterator[Workload]:
        """Newest first."""
        waiting = (each for each in reversed(self._open) if not each.caller.progress.has_started)
        return (each for each in waiting if _flow_of(each.caller) == flow)

    def drain(self, seconds: float, committed: set[Workload], now: float) -> Iterator[Workload]:
        """The calls to drop so that the rest end in that time. The committed ones always stay."""

        def precedence(workload: Workload) -> tuple[bool, bool, float]:
            caller = workload.caller
            if caller.progress.has_started:
                return workload not in committed, False, workload.cost_left().shared
            return True, True, -WEIGHTS[caller.priority]

        self._expect(self._horizon._replace(closing=now + seconds))
        work = fixed = longest = 0.0
        slowing = 1.0  # of an empty step, by the committed calls that will outlast the drain
        for workload in sorted(self._open, key=precedence) if self._costs.steps else ():
            cost, has_started = workload.cost_left(), workload.caller.progress.has_started
            own, own_fixed = cost.prefill + cost.decode, cost.fixed * cost.batches
            needed = work + own + slowing * max(fixed + own_fixed, longest, cost.fixed)
            allowed = seconds * (_STARTED_GRACE if has_started else _WAITING_GRACE)
            if self._costs.pace * needed <= allowed:
                work, fixed, longest = work + own, fixed + own_fixed, max(longest, cost.fixed)
            elif workload in committed:
                slowing += cost.decode / cost.fixed
            else:
                yield workload

    def _expect(self, horizon: Horizon) -> None:
        if horizon != self._horizon:
            self._horizon = horizon
            self._engine.expect(horizon)

    def _check(self, workload: Workload, backlogs: dict[FlowName, Backlog], now: float) -> None:
        caller, flow = workload.caller, _flow_of(workload.caller)
        if caller.deadline < math.inf:
            caller.progress.is_on_trial = self._can_spare_a_trial(backlogs, flow, now)
            cost = workload.short_cost() if caller.progress.is_on_trial else workload.long_cost()
            needed, delay = self._time_for(cost, backlogs, flow, now)
            allowed = caller.deadline - now
            about = "It would take about {:.2g} s, and its deadline is in {:.2g} s"
        else:
            cost = workload.long_cost()
            needed = delay = self._wait(backlogs, flow, cost.prefill / cost.jobs, now)
            allowed = self._max_wait or 0
            about = "It would wait about {:.2g} s, and the server's --max-wait is {:g} s"
        if needed > allowed:
            self._refused[flow] = now
            raise CallError(
                "OVERLOADED",
                f"The server is too busy for this call. {about.format(needed, max(0, allowed))}.",
                # Steps get no shorter until a call ends.
                retry_after=max(_pushback(min(needed - allowed, delay)), self.time_to_room(now)),
            )

    def _time_for(
        self, cost: Cost, backlogs: dict[FlowName, Backlog], flow: FlowName, now: float
    ) -> tuple[float, float]:
        """The seconds that a new call would take, and the part of them that is due to others."""
        own = backlogs[flow].delay(cost) if flow in backlogs else 0
        # With only half of its own work, the key that has less open is the first to get in.
        rivalry = self._rivalry(backlogs, flow, own + cost.shared / 2, now)
        delay = self._costs.pace * _OTHERS_TRUST * (own + rivalry)
        return self._costs.pace * _OWN_TRUST * cost.alone + delay, delay

    def _can_spare_a_trial(
        self, backlogs: dict[FlowName, Backlog], flow: FlowName, now: float
    ) -> bool:
        """An answer may be far shorter than others, and only running it shows that."""
        has_missed = now < self._missed.get(flow, -math.inf) + _NO_TRIAL_SECONDS
        return not has_missed and all(backlog.has_room for backlog in backlogs.values())

    def _wait(
        self, backlogs: dict[FlowName, Backlog], flow: FlowName, prefill: float, now: float
    ) -> float:
        if not (backlog := backlogs.get(flow)):
            return 0
        wait = backlog.wait(prefill, is_hurried=False)
        # Short calls behind a batch of long ones are little work, and wait long all the same.
        oldest = now - backlog.first_arrival if backlog.is_full else 0
        return max(self._costs.pace * (wait + self._rivalry(backlogs, flow, wait, now)), oldest)

    def _rivalry(
        self, backlogs: dict[FlowName, Backlog], flow: FlowName, seconds: float, now: float
    ) -> float:
        """What other flows get while this one gets so many seconds: at most their shares."""
        if not (others := backlogs.keys() - {flow}):
            return 0
        keys, total = Counter(priority for _, priority in (flow, *others)), 0.0
        weights = {priority: WEIGHTS[priority] / count for priority, count in keys.items()}
        for other in others:
            share = seconds * weights[other[1]] / weights[flow[1]]
            # One that is being refused would use more, and a faster caller must not take that.
            wants_more = now < self._refused.get(other, -math.inf) + _WANTING_SECONDS
            total += min(share, backlogs[other].total * (2 if wants_more else 1))
        return total

    def _is_fresh(self, now: float) -> bool:
        return now < self._summed + _FRESH_SECONDS * len(self._open)

    def _backlogs_at(self, now: float) -> dict[FlowName, Backlog]:
        if not self._is_fresh(now):
            self._backlogs, self._summed = self._sum(), now
        return self._backlogs

    def _sum(self) -> dict[FlowName, Backlog]:
        backlogs: dict[FlowName, Backlog] = {}
        for workload in list(self._open):
            if not workload.caller.progress.is_late:
                self._add(backlogs, workload)
        return backlogs

    def _add(self, backlogs: dict[FlowName, Backlog], workload: Workload) -> None:
        if (flow := _flow_of(workload.caller)) not in backlogs:
            backlogs[flow] = Backlog(self._costs)
        backlogs[flow].add(workload)


def _flow_of(caller: Caller) -> FlowName:
    return caller.key, caller.priority


def _pushback(seconds: float) -> float:
    least, most = _PUSHBACK_SECONDS
    return min(max(seconds, least), most)
