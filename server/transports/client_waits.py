"""Ends the calls whose clients take too long over one message."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

from octavo.server.transports import client_stalled

T = TypeVar("T")

_CHECKS = 16  # within the timeout, which is late by at most the time between two


class ClientWaits:
    """One timer serves them all. A timer for each wait would cost a tenth of a streamed message."""

    def __init__(self, timeout: float) -> None:
        self.timeout, self._loop = timeout, asyncio.get_running_loop()
        self._since: dict[asyncio.Task[Any], float] = {}
        self._is_watching = False

    async def within_timeout(self, transfer: Awaitable[T]) -> T:
        task = asyncio.current_task(self._loop)
        assert task
        self._since[task] = time.monotonic()
        if not self._is_watching:
            self._watch()
        try:
            return await transfer
        except asyncio.CancelledError as error:
            if task not in self._since and not task.uncancel():
                raise client_stalled(self.timeout) from error
            raise
        finally:
            self._since.pop(task, None)

    def _watch(self) -> None:
        overdue = time.monotonic() - self.timeout
        for task in [task for task, since in self._since.items() if since <= overdue]:
            del self._since[task]
            task.cancel()
        self._is_watching = bool(self._since)
        if self._is_watching:
            self._loop.call_later(self.timeout / _CHECKS, self._watch)
