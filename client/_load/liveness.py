"""Tells a server that has died or frozen from one that is only slow."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

import grpc

T = TypeVar("T")

CONNECTION_FAILED = "CONNECTION_FAILED"
# Seconds without a word. The first is enough for a balancer to find another server.
UNREACHABLE_SECONDS, SILENT_SECONDS = 2.0, 10.0
_TICK = 0.25
# These may be made up on our side, so they do not show that the server lives.
_UNHEARD = {CONNECTION_FAILED, "DEADLINE_EXCEEDED", "CANCELLED"}


class ServerLostError(Exception):
    """Its text says how the server was lost."""


def status_of(error: grpc.aio.AioRpcError) -> str:
    """A refusal has details in its trailers, and a connection that failed has none."""
    if error.code() is grpc.StatusCode.UNAVAILABLE and not error.trailing_metadata():
        return CONNECTION_FAILED
    return error.code().name


class Liveness:
    """Any word from the server shows that it lives. In a silence it is asked for its health,
    which waits in no model's queue, needs no key, and is not counted as a call."""

    def __init__(self, channel: Any) -> None:
        self._check = channel.unary_unary("/grpc.health.v1.Health/Check")
        self.last_heard = time.perf_counter()
        self._is_in_doubt = self._is_unreachable = False

    def note(self, status: str = "OK") -> None:
        """How a call has ended, or that a stream has gone on."""
        self._is_in_doubt = status in _UNHEARD
        if not self._is_in_doubt:
            self.last_heard, self._is_unreachable = time.perf_counter(), False

    async def guard(self, work: Awaitable[T]) -> T:
        """Cancels the work, and raises ServerLostError, if the server is lost meanwhile."""
        working = asyncio.create_task(self._and_settle(work))
        watching = asyncio.create_task(self._watch())
        try:
            await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                return working.result()
            raise ServerLostError(watching.result())
        finally:
            working.cancel()
            watching.cancel()
            await asyncio.wait([working, watching])

    async def _and_settle(self, work: Awaitable[T]) -> T:
        """Work can end sooner than the verdict on why its last calls failed."""
        result = await work
        while self._is_in_doubt:
            await asyncio.sleep(_TICK)
        return result

    async def _watch(self) -> str:
        # Silence is counted in ticks, so a pause of this process is not charged to the server.
        silence, heard = 0.0, self.last_heard
        async with asyncio.TaskGroup() as tasks:
            asking = None
            while silence < (UNREACHABLE_SECONDS if self._is_unreachable else SILENT_SECONDS):
                await asyncio.sleep(_TICK)
                silence, heard = (silence + _TICK) * (heard == self.last_heard), self.last_heard
                if silence and (not asking or asking.done()):
                    asking = tasks.create_task(self._ask())
            if asking:
                asking.cancel()
        if self._is_unreachable:
            return "it no longer takes connections"
        return f"it has not answered even a health check for {SILENT_SECONDS:g} s"

    async def _ask(self) -> None:
        try:
            await self._check(b"")
            status = "OK"
        except grpc.aio.AioRpcError as error:
            status = status_of(error)
        self._is_unreachable = status == CONNECTION_FAILED
        self.note(status)
