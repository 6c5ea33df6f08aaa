"""Whose turn it is: priorities and keys by the time that they have had, and calls by their jobs."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

from octavo.engine.jobs import WEIGHTS, Caller, Priority

_STALE = 0.2  # of a caller's patience. A call that has waited longer gives way to newer ones.


class Horizon(NamedTuple):
    """What may end a call before its deadline does."""

    patience: Mapping[str, float] = {}  # by key: when callers with no deadline hang up
    closing: float = math.inf  # when a drain ends


class Work(Protocol):
    @property
    def caller(self) -> Caller: ...


W = TypeVar("W", bound=Work)


class CallShare(Generic[W]):
    __slots__ = ("caller", "flow", "running", "waiting")

    def __init__(self, caller: Caller, flow: "Flow[W]") -> None:
        self.caller, self.flow = caller, flow
        self.waiting: OrderedDict[W, None] = OrderedDict()
        self.running: dict[W, None] = {}  # oldest first

    @property
    def next(self) -> W:
        return next(iter(self.waiting))


class Flow(Generic[W]):
    """The calls of one key at one priority. A call that has jobs waiting is in one of its lines."""

    def __init__(self, key: str, priority: Priority) -> None:
        self.key, self.rank = key, WEIGHTS[priority]
        self.weight = float(self.rank)  # the keys of a priority share its weight
        self.served = 0.0  # seconds, over its weight
        self.decode_seconds = 0.0  # that a token for each of its running jobs takes
        self.calls = self.timed_calls = 0  # the second have deadlines
        self.running: dict[W, None] = {}  # in the order of their turns
        self.running_calls: dict[CallShare[W], None] = {}
        self.idle: OrderedDict[CallShare[W], None] = OrderedDict()  # with no job running
        self.busy: dict[CallShare[W], None] = {}
        self.stale: dict[CallShare[W], None] = {}  # their callers are likely to hang up
        self.hopeless: dict[CallShare[W], None] = {}  # they cannot finish by their deadlines

    @property
    def has_waiting(self) -> bool:
        return bool(self.idle or self.busy or self.stale or self.hopeless)

    def charge(self, seconds: float) -> None:
        self.served += seconds / self.weight

    def largest_call(self) -> CallShare[W]:
        """Of those with most running, the last to have started."""
        return max(reversed(self.running_calls), key=lambda call: len(call.running))

    def owes(self, call: CallShare[W]) -> bool:
        """Whether another of its calls runs at least twice what this one would, with one more."""
        return bool(self.running) and len(self.largest_call().running) >= 2 * len(call.running) + 2


def turn_order(flow: Flow[W]) -> tuple[bool, float]:
    return bool(flow.running), flow.served


class Shares(Generic[W]):
    """Holds every job, waiting or running."""

    def __init__(self) -> None:
        self.flows: list[Flow[W]] = []  # that have calls
        self.count = 0  # of the jobs
        self.patience, self.closing = Horizon()
        self._flows: dict[tuple[str, Priority], Flow[W]] = {}
        self._calls: dict[Caller, CallShare[W]] = {}
        self._clock = 0.0  # the most that a flow has had, so that an idle engine owes none

    def call_of(self, work: W) -> CallShare[W]:
        return self._calls[work.caller]

    def due(self, caller: Caller) -> float:
        """After this its answer is of no use."""
        if caller.deadline < math.inf:
            return min(caller.deadline, self.closing)
        return min(caller.arrival + self.patience.get(caller.key, math.inf), self.closing)

    def has_deadlines(self, flow: Flow[W]) -> bool:
        """Whether any of its calls may be due."""
        return (
            flow.timed_calls > 0
            or min(self.patience.get(flow.key, math.inf), self.closing) < math.inf
        )

    def add(self, work: W) -> None:
        call = self._calls.get(work.caller) or self._open(work.caller)
        if not call.waiting:
            (call.flow.busy if call.running else call.flow.idle)[call] = None
        call.waiting[work] = None
        self.count += 1

    def start(self, work: W) -> None:
        call = self.call_of(work)
        flow, progress = call.flow, call.caller.progress
        del call.waiting[work]
        call.running[work] = flow.running[work] = flow.running_calls[call] = None
        progress.has_started, progress.is_late = True, False
        self._leave_line(call)
        if call.waiting:
            flow.busy[call] = None

    def put_back(self, work: W) -> None:
        """A running job waits again, ahead of those that have not run."""
        call = self.call_of(work)
        call.waiting[work] = None
        call.waiting.move_to_end(work, last=False)
        self._stop(call, work)
        if not call.running:
            call.flow.idle.move_to_end(call, last=False)

    def remove(self, work: W) -> None:
        call = self.call_of(work)
        self.count -= 1
        if work in call.running:
            self._stop(call, work)
        else:
            del call.waiting[work]
        if not call.waiting:
            self._leave_line(call)
            if not call.running:
                self._close(call)

    def next_call(
        self, flow: Flow[W], now: float, is_hopeless: Callable[[W], bool] = lambda work: False
    ) -> CallShare[W] | None:
        """The one with the fewest jobs running, and of those the one that has waited longest."""
        patience = self.patience.get(flow.key, math.inf)
        while flow.idle:
            call = next(iter(flow.idle))
            caller, has_deadline = call.caller, call.caller.deadline < math.inf
            if caller.progress.has_started or not (
                is_hopeless(call.next) if has_deadline else now - caller.arrival > _STALE * patience
            ):
                return call
            del flow.idle[call]
            (flow.hopeless if has_deadline else flow.stale)[call] = None
            caller.progress.is_late = True
        if flow.hopeless and not is_hopeless((newest := next(reversed(flow.hopeless))).next):
            return newest  # the load that it was judged by has passed
        if flow.stale:
            return next(reversed(flow.stale) if patience < math.inf else iter(flow.stale))
        return min(flow.busy, key=lambda call: len(call.running), default=None)

    def taking_part(self, is_hurried: Callable[[Flow[W]], bool]) -> list[Flow[W]]:
        """The flows of the next step, least served first.

        A flow sits it out if it has had more than one that has a higher priority or is in a hurry.
        Flows that are all in a hurry, with batches of like size, lose less by sharing their steps.
        """
        if len(self.flows) == 1:
            return self.flows.copy()
        self._forget_unused_time()
        flows = sorted(self.flows, key=lambda flow: (flow.served, len(flow.running)))
        taking_part, least_rank = list[Flow[W]](), 0
        hurried_decode = math.inf
        for flow in flows:
            decode = flow.decode_seconds if is_hurried(flow) else math.inf
            if flow.rank >= least_rank and decode <= 2 * hurried_decode:
                taking_part.append(flow)
                least_rank, hurried_decode = flow.rank, min(hurried_decode, decode)
        return taking_part

    def stretch(self, flow: Flow[W]) -> float:
        """How many times longer its work takes than alone, if every flow uses its share."""
        return sum(each.weight for each in self.flows) / flow.weight

    def most_served(self) -> Flow[W]:
        """By the jobs that it has running, for its weight."""
        return max(self.flows, key=lambda flow: len(flow.running) / flow.weight)

    def _forget_unused_time(self) -> None:
        """A flow that gets all it asks for saves up no time, or it would later shut others out."""
        for rank in WEIGHTS.values():
            wanting = (f.served for f in self.flows if f.rank >= rank and f.has_waiting)
            least = min(wanting, default=0.0)
            for flow in self.flows:
                if flow.rank == rank and not flow.has_waiting:
                    flow.served = max(flow.served, least)

    def _stop(self, call: CallShare[W], work: W) -> None:
        flow = call.flow
        del call.running[work], flow.running[work]
        if not call.running:
            del flow.running_calls[call]
            flow.busy.pop(call, None)
        if call.waiting:
            (flow.busy if call.running else flow.idle)[call] = None

    def _leave_line(self, call: CallShare[W]) -> None:
        for line in (call.flow.idle, call.flow.busy, call.flow.stale, call.flow.hopeless):
            line.pop(call, None)

    def _open(self, caller: Caller) -> CallShare[W]:
        name = caller.key, caller.priority
        flow = self._flows.get(name) or self._flows.setdefault(name, Flow(*name))
        if not flow.calls:
            least = min((each.served for each in self.flows), default=self._clock)
            flow.served = max(flow.served, least)
            self.flows.append(flow)
            _share_weights(self.flows)
        flow.calls += 1
        flow.timed_calls += caller.deadline < math.inf
        self._calls[caller] = call = CallShare(caller, flow)
        return call

    def _close(self, call: CallShare[W]) -> None:
        del self._calls[call.caller]
        call.flow.calls -= 1
        call.flow.timed_calls -= call.caller.deadline < math.inf
        if not call.flow.calls:
            self.flows.remove(call.flow)
            self._clock = max(self._clock, call.flow.served)
            _share_weights(self.flows)


def _share_weights(flows: Iterable[Flow[W]]) -> None:
    keys = Counter(flow.rank for flow in flows)
    for flow in flows:
        flow.weight = flow.rank / keys[flow.rank]
