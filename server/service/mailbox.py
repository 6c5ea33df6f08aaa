"""Where the engine's updates wait for the call that they belong to."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Generic

from octavo.engine.jobs import J, Update
from octavo.server.errors import as_call_error


@dataclass(slots=True)
class Usage:
    """Summed over a call's jobs. Its moments are the earliest, on the monotonic clock."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    started: float = math.inf
    first_token: float = math.inf


class Mailbox(Generic[J]):
    def __init__(self, jobs: Iterable[J], usage: Usage) -> None:
        self._usage = usage
        self.unfinished: set[J] = set(jobs)
        self._updates: list[Update[J]] = []
        self._has_updates = asyncio.Event()

    def receive(self, update: Update[J]) -> None:
        usage = self._usage
        usage.started = min(usage.started, update.started)
        usage.first_token = min(usage.first_token, update.first_token)
        usage.output_tokens += sum(len(output.tokens) for output in update.outputs)
        usage.cached_tokens += update.cached_tokens if update.is_last else 0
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
                    raise as_call_error(update.error)
                if update.is_last:
                    self.unfinished.remove(update.job)
            yield updates
