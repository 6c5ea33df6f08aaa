"""What the service lends a task: its model's replicas, in waves, and the lanes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Self, TypeVar

from octavo.engine.jobs import Caller, DeadlinePassedError, J, Update
from octavo.model.token_windows import interruptible
from octavo.server.errors import CallError
from octavo.server.service.calls import Call
from octavo.server.service.engines import Engines
from octavo.server.service.lanes import Lanes
from octavo.server.service.mailbox import Mailbox
from octavo.server.service.queue import Queue
from octavo.server.service.routing import Part, Pool
from octavo.server.tasks.task import Demand, Lane, Result, Task

T = TypeVar("T")

_BULK_BYTES = 2**16  # larger calls are read on threads of their own, so that no small one waits


@dataclass(slots=True, eq=False)
class TaskLease:
    call: Call
    task: Task[Any]
    caller: Caller
    queue: Queue
    engines: Engines
    pool: Pool
    lanes: Lanes
    # The task runs within this, and a refusal makes it expire.
    interruption: asyncio.Timeout = field(default_factory=lambda: asyncio.timeout(None))
    parts: Sequence[Part] = ()  # on the replicas that it was admitted to, while any is there
    refusal: CallError | None = None
    _is_abandoned: bool = False

    @property
    def has_answered(self) -> bool:
        """In part, as a stream does."""
        return self.task.is_streamed and self.call.usage.output_tokens > 0

    def refuse(self, error: CallError) -> None:
        """Ends the call wherever it is. Its room in the queue is free at once."""
        if not self.refusal:
            self.refusal = error
            self.queue.give_back(self.call.held)
            self.interruption.reschedule(0)

    async def prepare(self, task: Task[Any]) -> Demand:
        # Not a closure, which an error's traceback would keep alive with the task's inputs.
        return await self.work(partial(task.prepare, self.caller))

    async def work(self, function: Callable[[], T]) -> T:
        if (lane := self.task.input_lane) == "loop":
            return function()
        lane = "bulk" if lane == "worker" and self.call.size > _BULK_BYTES else lane
        try:
            return await self.run_on(lane, partial(self._interruptibly, function))
        except asyncio.CancelledError:
            self._is_abandoned = True
            raise

    async def run_on(self, lane: Lane, work: Callable[[], T]) -> T:
        return await self.lanes.run(lane, work, self.task.model.name)

    def submit(self, jobs: list[J]) -> "_Waves[J]":
        self.count_input(sum([job.input_tokens for job in jobs]))
        return _Waves(self, jobs)

    async def complete(self, task: Task[Result]) -> Result:
        await self.prepare(task)
        await task.run(self)
        return await self.run_on(self.task.output_lane, task.finish)

    def count_input(self, tokens: int) -> None:
        self.call.usage.input_tokens += tokens

    def count_audio(self, seconds: float) -> None:
        self.call.usage.audio_seconds += seconds

    def _interruptibly(self, function: Callable[[], T]) -> T:
        with interruptible(self._stop_if_abandoned):
            return function()

    def _stop_if_abandoned(self) -> None:
        """A thread goes on after its call has ended, unless it asks."""
        if self._is_abandoned:
            raise DeadlinePassedError


class _Waves(Generic[J]):
    """As jobs end, others take their places. So the batch stays full to the last."""

    def __init__(self, lease: TaskLease, jobs: list[J]) -> None:
        self._lease, self._sent = lease, 0
        self._jobs: list[J] = jobs
        self._mailbox: Mailbox[J] = Mailbox(lease.call.usage)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lease.engines.cancel(self._mailbox)

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[list[Update[J]]]:
        lease, jobs, sent = self._lease, self._jobs, self._sent
        running, places = len(self._mailbox.unfinished), 1
        if sent == len(jobs) and not running:
            raise StopAsyncIteration
        if len(jobs) > 1 and not lease.refusal:
            places = lease.queue.resize(lease.call.held, running, running + len(jobs) - sent)
        if wave := jobs[sent : sent + max(0, places - running)]:
            if not (parts := [part for part in lease.parts if part.takes_jobs]):
                parts = lease.parts = lease.pool.choose(wave[0], len(jobs), lease.caller)
            lease.engines.submit(lease.pool, parts, wave, self._mailbox)
            self._sent += len(wave)
        return self._mailbox.take()
