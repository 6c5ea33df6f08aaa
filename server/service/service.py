"""Takes a call from its key to its reply: authenticate, route, check, admit, run, report."""

import asyncio
import logging
import math
import time
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from octavo.engine.jobs import WEIGHTS, Caller, Priority
from octavo.model.errors import BundleChangedError, InputError, quoted
from octavo.server.errors import CallError, as_call_error, engine_down, invalid
from octavo.server.models.budget import intake_bytes
from octavo.server.models.served_model import ServedModel
from octavo.server.service.admission import Admission
from octavo.server.service.calls import Call
from octavo.server.service.engines import Engines
from octavo.server.service.floods import Floods
from octavo.server.service.inputs import checked_inputs
from octavo.server.service.intake import Intake
from octavo.server.service.keys import ANYONE, ApiKeys, Key
from octavo.server.service.lanes import Lanes
from octavo.server.service.leases import TaskLease
from octavo.server.service.queue import FlowName, Queue
from octavo.server.service.workload import Workload
from octavo.server.settings import Settings
from octavo.server.tasks.task import Demand, Result, Task, sample_of

logger = logging.getLogger(__name__)
Reply = TypeVar("Reply")


class Service:
    """Belongs to the event loop that makes it. `report` gets each call that has ended."""

    def __init__(
        self,
        models: Sequence[ServedModel],
        settings: Settings,
        keys: ApiKeys | None,
        report: Callable[[Call], None],
    ) -> None:
        self.models = {model.name: model for model in models}
        self.queues = {
            name: Queue(settings.max_queue, settings.max_queue_bytes) for name in self.models
        }
        self.admissions = {
            model.name: Admission(model.engine, settings.max_wait) for model in models
        }
        self.intake = Intake(intake_bytes(settings))
        self.lanes = Lanes()
        self.engines = Engines([model.engine for model in models], settings.stall_seconds)
        self.draining = False
        self.open_calls = 0
        self._keys, self._report = keys, report
        self._floods = Floods()
        self._leases: set[TaskLease] = set()
        self._admitted: dict[Workload, TaskLease] = {}  # of those, the ones with work for an engine
        self._lost_models: set[str] = set()

    @property
    def is_healthy(self) -> bool:
        return self.engines.is_alive and not self._lost_models

    def check_bundles(self) -> None:
        """A model whose files have changed refuses every call from then on."""
        for name in self.models.keys() - self._lost_models:
            try:
                self.models[name].bundle.check_unchanged()
            except BundleChangedError as error:
                logger.error("%s has failed: %s", name, error)
                self._lost_models.add(name)

    def close(self) -> bool:
        """False if a step is stuck, and its thread is still running."""
        self.lanes.close()
        has_stopped = self.engines.stop()
        for model in self.models.values():
            model.attention_maps.stop()
            model.tag_maps.stop()
            if has_stopped:
                model.backend.close()
        return has_stopped

    def authenticate(self, headers: Mapping[str, str]) -> Key:
        return self._keys.identify(headers.get("authorization", "")) if self._keys else ANYONE

    @contextmanager
    def serving(self, call: Call) -> Iterator[None]:
        """Spans a call from its headers to its last byte. Any failure leaves as a CallError."""
        self.open_calls += 1
        try:
            call.key = self.authenticate(call.headers)
            yield
        except CallError as error:
            call.status, call.reason, call.field_name = error.status, error.reason, error.field
            if error.reason == "QUEUE_FULL" and call.model:
                error.retry_after = self.admissions[call.model.name].time_to_room(time.monotonic())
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
            if call.model:
                self.queues[call.model.name].give_back(call.held)
            self._report(call)
            call.prompts = ()

    def find(self, name: str) -> ServedModel:
        if not name and len(self.models) == 1:
            return next(iter(self.models.values()))
        if name in self.models:
            return self.models[name]
        served = f"This server has {', '.join(self.models)}."
        if not name:
            raise invalid("model", f"must be named where there are several. {served}")
        raise CallError("UNKNOWN_MODEL", f"{quoted(name)} is unknown. {served}", "model")

    def route(
        self, call: Call, name: str, kind: type[Task[Any]], priority: str | None = None
    ) -> ServedModel:
        """Finds the call's model, and takes room in its queue for the call's bytes."""
        call.model = model = self.find(name)
        call.priority = min(_read_priority(priority), call.key.priority, key=WEIGHTS.__getitem__)
        if kind.name and kind.name not in model.tasks:
            message = f"{model.name} has no task {kind.name!r}. It has {', '.join(model.tasks)}."
            if kind.name == "translate" and model.manifest.kind == "encoder-decoder":
                message += " If it translates, export it with --languages."
            raise CallError("UNSUPPORTED_TASK", message, "model")
        if not self.engines.is_alive or model.name in self._lost_models:
            raise engine_down()
        if self.draining:
            raise _draining()
        call.held.flow = call.key.name, call.priority
        if self.admissions[model.name].is_busy:
            self._floods.check(_kind_of(call), call.size, call.seconds_allowed, time.monotonic())
        self.queues[model.name].take_bytes(call.held, call.size)
        return model

    async def run(self, call: Call, task: Task[Result], write: Callable[[Result], Reply]) -> Reply:
        """Runs the task of a routed call. `write` makes the reply, on the task's output lane."""
        name = task.model.name
        call.prompts = task.inputs = checked_inputs(task)
        call.usage.jobs = task.job_count()
        if self.queues[name].is_full:
            self._make_place(name, call.held.flow)
        self.queues[name].take_place(call.held, call.usage.jobs)
        caller = Caller(call.arrival, call.deadline, call.key.digest, *call.held.flow)
        lease = TaskLease(call, task, caller, self.queues[name], self.engines, self.lanes)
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
        """Refuses the calls that cannot finish in that time, so that another replica takes them."""
        self.draining = True
        if seconds <= 0:
            for lease in self._leases:
                lease.refuse(_draining())
            return
        # What a stream has sent cannot be taken back, so a retry would not be seamless.
        committed = {workload for workload, lease in self._admitted.items() if lease.has_answered}
        for admission in self.admissions.values():
            for workload in admission.drain(seconds, committed, time.monotonic()):
                self._admitted[workload].refuse(_draining())

    @contextmanager
    def _admitting(self, lease: TaskLease, demand: Demand) -> Iterator[None]:
        if not demand.jobs:
            yield
            return
        model, call, caller = lease.task.model, lease.call, lease.caller
        admission, sample = self.admissions[model.name], sample_of(demand.jobs)
        call.usage.jobs = count = demand.total or len(demand.jobs)
        workload = Workload(
            caller, model.engine.forecast, [*map(model.engine.size_of, sample)], count
        )
        try:
            admission.admit(workload, now := time.monotonic())
        except CallError as error:
            wait = error.retry_after or 0
            self._floods.note(_kind_of(call), call.size, call.seconds_allowed, wait, now)
            raise
        self._admitted[workload] = lease
        try:
            yield
            admission.learn_patience(caller, False, time.monotonic())
        except asyncio.CancelledError:
            if not (lease.refusal or lease.has_answered):
                admission.learn_patience(caller, True, time.monotonic())
            raise
        finally:
            admission.leave(workload, time.monotonic())
            del self._admitted[workload]

    def _make_place(self, name: str, flow: FlowName) -> None:
        """A key that has filled the queue gives up its newest call to one that has less of it."""
        queue = self.queues[name]
        crowding = queue.crowding(flow)
        for workload in self.admissions[name].waiting_in(crowding) if crowding else ():
            if not (lease := self._admitted[workload]).refusal:
                lease.refuse(queue.no_place())
                return


def _read_priority(given: str | None) -> Priority:
    for priority in WEIGHTS:
        if priority == (given or "normal"):
            return priority
    raise invalid("priority", f"must be low, normal or high, not {quoted(given or '')}")


def _kind_of(call: Call) -> Hashable:
    return call.model, call.method, call.held.flow, call.deadline < math.inf


def _draining() -> CallError:
    return CallError("DRAINING", "The server is shutting down. Call another replica.")


def _write_result(task: Task[Result], write: Callable[[Result], Reply]) -> Reply:
    return write(task.finish())
