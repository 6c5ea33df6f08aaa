"""Where the engine's updates wait for the call that they belong to."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Generic

from octavo.server.engine.jobs import DeadlinePassedError, J, Update
from octavo.server.errors import CallError

OVERFLOW = "The model overflowed on this input. If it is fp16, export it as bf16."


class Mailbox(Generic[J]):
    def __init__(self, jobs: Iterable[J]) -> None:
        self.unfinished: set[J] = set(jobs)
        self._updates: list[Update[J]] = []
        self._has_updates = asyncio.Event()

    def receive(self, update: Update[J]) -> None:
        self._updates.append(update)
        self._has_updates.set()

    async def __aiter__(self) -> AsyncIterator[list[Update[J]]]:
        """All that has come since the last time, until every job has ended or one has failed."""
        while self.unfinished:
            await self._has_updates.wait()
            self._has_updates.clear()
            updates, self._updates = self._updates, []
            for update in updates:
                if update.error:
                    raise _as_call_error(update.error)
                if update.is_last:
                    self.unfinished.remove(update.job)
            yield updates


def _as_call_error(error: Exception) -> CallError:
    if isinstance(error, DeadlinePassedError):
        return CallError("DEADLINE_PASSED", "The deadline passed")
    if isinstance(error, FloatingPointError):
        return CallError("STEP_FAILED", OVERFLOW)
    return CallError("STEP_FAILED", "The model failed to run. The server's log has the cause.")
