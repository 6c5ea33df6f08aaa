"""Takes a call from its key to its reply: authenticate, route, check, admit, run, report."""

import asyncio
import logging
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from octavo.engine.jobs import WEIGHTS, J, Priority
from octavo.model.errors import InputError, quoted
from octavo.server.errors import CallError, as_call_error, engine_down, invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.service.admission import Queue, Share
from octavo.server.service.calls import Call
from octavo.server.service.engines import Engines
from octavo.server.service.inputs import checked_inputs
from octavo.server.service.intake import Intake
from octavo.server.service.keys import ANYONE, ApiKeys, Key
from octavo.server.service.lanes import Lanes
from octavo.server.service.mailbox import Mailbox
from octavo.server.settings import Settings
from octavo.server.tasks.task import Caller, Result, Task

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
            name: Queue(Share(settings.max_queue, settings.max_queue_bytes)) for name in self.models
        }
        self.intake = Intake(settings.max_queue_bytes)
        self.lanes = Lanes()
        self.engines = Engines([model.engine for model in models], settings.stall_seconds)
        self.draining = False
        self.open_calls = 0
        self._keys, self._report = keys, report

    def close(self) -> bool:
        """False if a step is stuck, and its thread is still running."""
        self.lanes.close()
        has_stopped = self.engines.stop()
        for model in self.models.values():
            model.attention_maps.stop()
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
            call.status, call.reason = error.status, error.reason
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
        call.priority = _read_priority(priority)
        if kind.name and kind.name not in model.tasks:
            message = f"{model.name} has no task {kind.name!r}. It has {', '.join(model.tasks)}."
            if kind.name == "translate" and model.manifest.kind == "encoder-decoder":
                message += " If it translates, export it with --languages."
            raise CallError("UNSUPPORTED_TASK", message, "model")
        if not self.engines.is_alive:
            raise engine_down()
        if self.draining:
            raise CallError("DRAINING", "The server is shutting down. Call another replica.")
        self.queues[model.name].take(call.held, size=call.size)
        return model

    async def run(self, call: Call, task: Task[Result], write: Callable[[Result], Reply]) -> Reply:
        """Runs the task of a routed call. `write` makes the reply, on the task's output lane."""
        queue, lease = self.queues[task.model.name], _Lease(self, call, task)
        call.prompts = task.inputs = checked_inputs(task)
        queue.take(call.held, task.places())
        try:
            # Not closures, which an error's traceback would keep alive with the task's inputs.
            demand = await self.lanes.run(task.input_lane, partial(task.prepare, lease.caller))
            queue.grow(call.held, demand.needed, demand.useful)
            await task.run(lease)
            return await self.lanes.run(task.output_lane, partial(_write_result, task, write))
        except InputError as error:
            traceback.clear_frames(error.__traceback__)
            raise as_call_error(error) from error


def _read_priority(given: str | None) -> Priority:
    for priority in WEIGHTS:
        if priority == (given or "normal"):
            return priority
    raise invalid("priority", f"must be low, normal or high, not {quoted(given or '')}")


def _write_result(task: Task[Result], write: Callable[[Result], Reply]) -> Reply:
    return write(task.finish())


@dataclass(slots=True)
class _Lease:
    service: Service
    call: Call
    task: Task[Any]

    @property
    def caller(self) -> Caller:
        return Caller(self.call.arrival, self.call.deadline, self.call.key.digest)

    @property
    def places(self) -> int:
        return self.call.held.requests

    @contextmanager
    def submit(self, jobs: list[J]) -> Iterator[Mailbox[J]]:
        assert len(jobs) <= self.places
        self.count_input(sum(job.input_tokens for job in jobs))
        mailbox = Mailbox(jobs, self.call.usage)
        with self.service.engines.running(self.task.model.engine, jobs, mailbox):
            yield mailbox

    async def complete(self, task: Task[Result]) -> Result:
        lanes = self.service.lanes
        await lanes.run(self.task.input_lane, partial(task.prepare, self.caller))
        await task.run(self)
        return await lanes.run(self.task.output_lane, task.finish)

    def count_input(self, tokens: int) -> None:
        self.call.usage.input_tokens += tokens
