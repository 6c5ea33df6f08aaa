"""Where the engine's updates wait for the call that they belong to."""

import asyncio
import math
from dataclasses import dataclass, field
from typing import Generic

from octavo.engine.jobs import J, Update
from octavo.server.errors import as_call_error


@dataclass(slots=True)
class Usage:
    """Summed over a call's jobs. Its moments are the earliest, on the monotonic clock."""

    jobs: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    audio_seconds: float = 0.0
    finish_reasons: set[str] = field(default_factory=set)
    started: float = math.inf
    first_token: float = math.inf


class Mailbox(Generic[J]):
    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self.unfinished: set[J] = set()
        self._updates: list[Update[J]] = []
        self._waiter: asyncio.Future[None] | None = None

    def receive(self, update: Update[J]) -> None:
        usage = self._usage
        usage.started = min(usage.started, update.started)
        usage.first_token = min(usage.first_token, update.first_token)
        for output in update.outputs:
            usage.output_tokens += len(output.tokens)
            if output.finish_reason:
                usage.finish_reasons.add(output.finish_reason)
        usage.cached_tokens += update.cached_tokens if update.is_last else 0
        self._updates.append(update)
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self) -> list[Update[J]]:
        """Waits for updates, and gives all that have come. It raises if a job has failed."""
        if not self._updates:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        updates, self._updates = self._updates, []
        for update in updates:
            if update.error:
                raise as_call_error(update.error)
            if update.is_last:
                self.unfinished.remove(update.job)
        return updates
