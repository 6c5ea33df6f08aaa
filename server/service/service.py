"""Takes a call from its key to its reply: authenticate, route, check, admit, run, report."""

import asyncio
import logging
import math
import time
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from octavo.engine.jobs import WEIGHTS, Caller, Priority
from octavo.model.errors import BundleChangedError, InputError, quoted
from octavo.server.errors import CallError, as_call_error, invalid
from octavo.server.models.budget import intake_bytes
from octavo.server.models.registry import Registry
from octavo.server.models.replicas.base import AnyJob
from octavo.server.models.served_model import ServedModel
from octavo.server.models.versions import Slot, Version
from octavo.server.service.access import Access
from octavo.server.service.calls import Call
from octavo.server.service.engines import Engines
from octavo.server.service.floods import Floods
from octavo.server.service.inputs import SERVER_LIMITS, InputLimits, checked_inputs
from octavo.server.service.intake import Intake
from octavo.server.service.keys import Key
from octavo.server.service.lanes import Lanes
from octavo.server.service.leases import TaskLease
from octavo.server.service.queue import FlowName, Queue
from octavo.server.service.routing import Part, Target, by_input
from octavo.server.service.workload import Workload
from octavo.server.settings import Settings
from octavo.server.tasks.task import Demand, Result, Task, sample_of

logger = logging.getLogger(__name__)
Reply = TypeVar("Reply")


class Service:
    """Belongs to the event loop that makes it. `report` gets each call that has ended."""

    def __init__(
        self,
        registry: Registry,
        settings: Settings,
        access: Access,
        report: Callable[[Call], None],
        input_limits: InputLimits = SERVER_LIMITS,
    ) -> None:
        self.registry, self.access = registry, access
        self.targets: Mapping[Version, Target] = {}  # replaced whole, for any thread to read
        self.intake = Intake(intake_bytes(settings))
        self.lanes = Lanes()
        self.draining = False
        self.open_calls = 0
        self._report, self._input_limits = report, input_limits
        self._engines, self._floods = Engines(), Floods()
        self._leases: set[TaskLease] = set()
        self._admitted: dict[Workload, TaskLease] = {}  # of those, the ones with work for an engine
        registry.hosts.listen(self._engines)
        registry.observers.append(self._follow_registry)
        self._follow_registry()

    def close(self) -> None:
        self.lanes.close()

    @contextmanager
    def serving(self, call: Call) -> Iterator[None]:
        """Spans a call from its headers to its last byte. Any failure leaves as a CallError."""
        self.open_calls += 1
        has_entered = False
        try:
            call.key, has_entered = self.access.identify(call.headers), True
            self.access.enter(call.key, call.deadline)
            yield
        except CallError as error:
            call.status, call.reason, call.field_name = error.status, error.reason, error.field
            if error.reason == "QUEUE_FULL" and call.target:
                error.retry_after = call.target.pool.time_to_room(time.monotonic())
            raise
        except asyncio.CancelledError:
            # The caller's clock may end the call a moment before ours would.
            is_late = time.monotonic() > call.deadline - 0.02
            call.status = "DEADLINE_EXCEEDED" if is_late else "CANCELLED"
            raise
        except Exception as error:
            call.status, call.reason = "INTERNAL", "INTERNAL_ERROR"
            logger.exception("Call %s failed", call.id)
            raise CallError("INTERNAL_ERROR", "The server's log has the cause") from error
        finally:
            self.open_calls -= 1
            call.end = time.monotonic()
            if has_entered:
                self.access.leave(call.key)
            if call.target:
                call.target.queue.give_back(call.held)
                call.target.version.open_calls -= 1
            self._report(call)
            # Whatever still holds the call must not hold a version that is to be closed.
            call.prompts, call.target = (), None

    def models_for(self, key: Key) -> list[ServedModel]:
        slots = (slot for name, slot in self.registry.models.items() if key.may_use(name))
        return [slot.current.model for slot in slots if slot.current]

    def find(self, call: Call, name: str) -> Version:
        """To a key, a model that it may not use is one that does not exist."""
        slots = self.registry.models
        if not (name in slots and call.key.may_use(name)):
            name = _only_model(name, slots, call.key)
        call.model_name = name
        return slots[name].version_to_call()

    def route(
        self, call: Call, name: str, kind: type[Task[Any]], priority: str | None = None
    ) -> ServedModel:
        """Finds the call's model, and takes room in its queue for the call's bytes."""
        version = self.find(call, name)
        call.target = target = self.targets[version]
        model = version.model
        version.open_calls += 1
        call.priority = min(_read_priority(priority), call.key.priority, key=WEIGHTS.__getitem__)
        if kind.name and kind.name not in model.tasks:
            message = f"{model.name} has no task {kind.name!r}. It has {', '.join(model.tasks)}."
            reads_text = "generate" in model.tasks
            if kind.name == "translate" and model.manifest.kind == "encoder-decoder" and reads_text:
                message += " If it translates, export it with --languages."
            if kind.name == "score" and reads_text:
                message += " Its bundle is from an earlier release. Export the model again."
            raise CallError("UNSUPPORTED_TASK", message, "model")
        version.check_available()
        if self.draining:
            raise _draining()
        call.held.flow = call.key.name, call.priority
        if target.pool.is_busy:
            self._floods.check(_kind_of(call), call.size, call.seconds_allowed, time.monotonic())
        target.queue.take_bytes(call.held, call.size)
        return model

    def take_upload(self, call: Call, size: int) -> None:
        """Takes room for more bytes of a routed call."""
        assert call.target
        if self.draining:
            raise _draining()
        call.target.queue.take_bytes(call.held, size)
        call.size += size

    def queue_for_recordings(self, call: Call, name: str | None = None) -> Queue:
        """That of the named model. Until a call names one, the largest, and then the emptiest."""
        queues = {
            version.model.name: target.queue
            for version, target in self.targets.items()
            if version.model.manifest.speech and call.key.may_use(version.model.name)
        }
        if not queues:
            raise CallError("UNSUPPORTED_TASK", "no model here has the task 'transcribe'", "model")
        if name in queues:
            return queues[name]
        return max(queues.values(), key=lambda queue: (queue.capacity.bytes, -queue.used.bytes))

    async def run(self, call: Call, task: Task[Result], write: Callable[[Result], Reply]) -> Reply:
        """Runs the task of a routed call. `write` makes the reply, on the task's output lane."""
        assert call.target
        _, queue, pool = call.target
        call.prompts = task.inputs = checked_inputs(task, self._input_limits)
        call.usage.jobs = task.job_count()
        if queue.is_full:
            self._make_place(call.target, call.held.flow)
        queue.take_place(call.held, call.usage.jobs)
        caller = Caller(call.arrival, call.deadline, call.key.digest, *call.held.flow)
        lease = TaskLease(call, task, caller, queue, self._engines, pool, self.lanes)
        self._leases.add(lease)
        try:
            async with lease.interruption:
                with self._admitting(lease, await lease.prepare(task)):
                    await task.run(lease)
                reply = await lease.run_on(task.output_lane, partial(_write_result, task, write))
                call.warnings = task.warnings
                return reply
        except TimeoutError:
            refusal, lease.refusal = lease.refusal, None
            if not refusal:
                raise
            raise CallError(refusal.reason, refusal.detail) from None
        except (InputError, BundleChangedError) as error:
            traceback.clear_frames(error.__traceback__)
            raise as_call_error(error) from error
        finally:
            self._leases.remove(lease)

    def drain(self, seconds: float) -> None:
        """Refuses the calls that cannot finish in that time, so that another server takes them."""
        self.draining = True
        if seconds <= 0:
            for lease in self._leases:
                lease.refuse(_draining())
            return
        # What a stream has sent cannot be taken back, so a retry would not be seamless.
        committed = {workload for workload, lease in self._admitted.items() if lease.has_answered}
        for member in chain.from_iterable(each.pool.members for each in self.targets.values()):
            for workload in member.admission.drain(seconds, committed, time.monotonic()):
                self._admitted[workload].refuse(_draining())

    def _follow_registry(self) -> None:
        versions = self.registry.versions()
        self.targets = {each: self.targets.get(each) or Target.of(each) for each in versions}
        self.lanes.keep_only({each.model.name for each in versions})

    @contextmanager
    def _admitting(self, lease: TaskLease, demand: Demand) -> Iterator[None]:
        if not demand.jobs:
            yield
            return
        call, caller, sample = lease.call, lease.caller, sample_of(demand.jobs)
        call.usage.jobs = count = demand.total or len(demand.jobs)
        inputs = demand.total or (count > 1 and sum(1 for _ in by_input(demand.jobs))) or 1
        inputs = 1 if demand.is_serial else inputs
        lease.parts, admitted = lease.pool.choose(sample[0], inputs, caller), {}
        hung_up = None  # unless it ends in a way that says nothing of its caller's patience
        try:
            for part in lease.parts:
                workload = self._admit(call, part, sample, -(-count // len(lease.parts)))
                self._admitted[workload], admitted[workload] = lease, part.member.admission
            yield
            hung_up = False
        except asyncio.CancelledError:
            hung_up = None if lease.refusal or lease.has_answered else True
            raise
        finally:
            now = time.monotonic()
            for workload, admission in admitted.items():
                if hung_up is not None:
                    admission.learn_patience(caller, hung_up, now)
                admission.leave(workload, now)
                del self._admitted[workload]

    def _admit(self, call: Call, part: Part, sample: Sequence[AnyJob], count: int) -> Workload:
        replica = part.member.replica
        workload = Workload(part.caller, replica.forecast, [*map(replica.size_of, sample)], count)
        try:
            part.member.admission.admit(workload, now := time.monotonic())
        except CallError as error:
            wait = error.retry_after or 0
            self._floods.note(_kind_of(call), call.size, call.seconds_allowed, wait, now)
            raise
        return workload

    def _make_place(self, target: Target, flow: FlowName) -> None:
        """A key that has filled the queue gives up a new call to one that has less of it."""
        queue, members = target.queue, target.pool.members
        if not (crowding := queue.crowding(flow)):
            return
        for member in sorted(members, key=lambda member: -member.load):
            for workload in member.admission.waiting_in(crowding):
                lease = self._admitted[workload]
                if not (lease.refusal or any(p.caller.progress.has_started for p in lease.parts)):
                    lease.refuse(queue.no_place())
                    return


def _only_model(asked: str, slots: Mapping[str, Slot], key: Key) -> str:
    """For a call that names none that its key may use."""
    names = [name for name in slots if key.may_use(name)]
    # One that is being added must not make calls ambiguous that worked, and may again.
    settled = [name for name in names if slots[name].state != "loading"] or names
    if not asked and len(settled) == 1:
        return settled[0]
    served = f"This server has {', '.join(names) or 'no model for this key'}."
    if not asked and names:
        raise invalid("model", f"must be named where there are several. {served}")
    cause = f"{quoted(asked)} is unknown" if asked else "has none to choose from"
    raise CallError("UNKNOWN_MODEL", f"{cause}. {served}", "model")


def _read_priority(given: str | None) -> Priority:
    for priority in WEIGHTS:
        if priority == (given or "normal"):
            return priority
    raise invalid("priority", f"must be low, normal or high, not {quoted(given or '')}")


def _kind_of(call: Call) -> Hashable:
    return call.model_name, call.method, call.held.flow, call.deadline < math.inf


def _draining() -> CallError:
    return CallError("DRAINING", "The server is shutting down. Call another server.")


def _write_result(task: Task[Result], write: Callable[[Result], Reply]) -> Reply:
    return write(task.finish())
