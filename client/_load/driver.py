"""Sends calls and times them, at a fixed concurrency or at Poisson arrivals."""

import asyncio
import math
import random
import time
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import grpc

from octavo.client._async_uploads import replies_to
from octavo.client._load.liveness import CONNECTION_FAILED, Liveness, ServerLostError, status_of

_TICK = 0.05
_RECONNECT_SECONDS = 0.25  # or a caller would spin on a dead connection


@dataclass(slots=True)
class Outcome:
    """One call. Its times count from when it was due, so a late start is not hidden."""

    status: str = "OK"
    details: str = ""
    first_token: float | None = None
    mean_gap: float | None = None
    total: float = 0.0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    audio_seconds: float = 0.0


@dataclass
class Run:
    outcomes: list[Outcome] = field(default_factory=list)
    gaps: "array[float]" = field(default_factory=lambda: array("f"))  # one for each token
    open_calls: list[int] = field(default_factory=list)  # sampled on each tick
    lags: list[float] = field(default_factory=list)  # of the generator's own clock
    seconds: float = 0.0
    cpu_share: float = 0.0  # of a core, for the generator
    is_stopped: bool = False  # no more calls start
    server_lost: str | None = None  # how, if it was


@dataclass(frozen=True)
class Load:
    """It ends at whichever of `seconds` and `calls` comes first."""

    concurrency: int = 0
    rate: float = 0.0
    seconds: float = math.inf
    calls: float = math.inf


class Driver:
    def __init__(
        self,
        method: Callable[..., Any],
        requests: Iterator[Any],
        timeout: float,
        seed: int,
        liveness: Liveness,
        on_tick: Callable[[Load, Run], None] = lambda load, run: None,
    ) -> None:
        self._method, self._requests, self._timeout = method, requests, timeout
        self._seed, self._liveness, self._on_tick = seed, liveness, on_tick
        self._open_calls = 0

    async def run(self, load: Load, should_stop: Callable[[Outcome], bool] | None = None) -> Run:
        """Returns when every call that it started has ended, or the server is lost."""
        run, started, cpu = Run(), time.perf_counter(), time.process_time()
        numbers = count()

        async def call(due: float) -> Outcome:
            outcome = await self._call(due, run)
            run.is_stopped |= bool(should_stop and should_stop(outcome))
            return outcome

        async def call_in_turn() -> None:
            while (now := time.perf_counter()) - started < load.seconds:
                if run.is_stopped or next(numbers) >= load.calls:
                    break
                if (await call(now)).status == CONNECTION_FAILED:
                    await asyncio.sleep(_RECONNECT_SECONDS)

        async def call_all() -> float:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(load.concurrency):
                    tasks.create_task(call_in_turn())
                for offset in arrivals(load, random.Random(self._seed)) if load.rate else ():
                    await asyncio.sleep(started + offset - time.perf_counter())
                    if run.is_stopped:
                        break
                    run.lags.append(time.perf_counter() - started - offset)
                    tasks.create_task(call(started + offset))
            return time.perf_counter()

        ticker = asyncio.create_task(self._tick(load, run, started))
        try:
            run.seconds = await self._liveness.guard(call_all()) - started
        except ServerLostError as error:
            # Its rates are those of the time in which there was a server.
            run.server_lost, run.is_stopped = str(error), True
            run.seconds = max(_TICK, self._liveness.last_heard - started)
        finally:
            ticker.cancel()
        run.cpu_share = (time.process_time() - cpu) / (time.perf_counter() - started)
        if load.rate and not run.is_stopped:
            run.seconds = max(run.seconds, len(run.outcomes) / load.rate)
        return run

    async def _tick(self, load: Load, run: Run, started: float) -> None:
        while True:
            due = time.perf_counter() + _TICK
            await asyncio.sleep(_TICK)
            now = time.perf_counter()
            run.lags.append(now - due)
            run.open_calls.append(self._open_calls)
            run.seconds = now - started
            self._on_tick(load, run)

    async def _call(self, due: float, run: Run) -> Outcome:
        outcome = Outcome()
        self._open_calls += 1
        try:
            call = self._method(next(self._requests), timeout=self._timeout)
            if isinstance(call, grpc.aio.UnaryStreamCall):
                run.gaps.extend(await _follow(call, due, outcome, self._liveness.note))
            elif isinstance(call, grpc.aio.StreamStreamCall):
                async for reply in replies_to(call):
                    _count(reply, outcome)
            else:
                _count(await call, outcome)
        except grpc.aio.AioRpcError as error:
            outcome.status, outcome.details = status_of(error), error.details() or ""
        except asyncio.CancelledError:
            outcome.status, outcome.details = "UNANSWERED", "It was open when the server was lost"
            raise
        finally:
            self._open_calls -= 1
            outcome.total = time.perf_counter() - due
            run.outcomes.append(outcome)
        self._liveness.note(outcome.status)
        return outcome


def arrivals(load: Load, rng: random.Random) -> Iterator[float]:
    """A Poisson process, given its number of arrivals: so even a short run has the rate asked."""
    calls = max(1, round(min(load.calls, load.rate * load.seconds)))
    left = span = calls / load.rate
    for remaining in range(calls, 0, -1):
        left *= rng.random() ** (1 / remaining)  # the earliest of that many even draws
        yield span - left


async def _follow(
    call: Any, due: float, outcome: Outcome, on_chunk: Callable[[], None]
) -> list[float]:
    """Returns the gaps. The tokens of a joined chunk share the wait for it."""
    gaps: list[float] = []
    last_heard: dict[int, float] = {}
    async for reply in call:
        on_chunk()
        now, chunk = time.perf_counter(), reply.chunk
        if outcome.first_token is None:
            outcome.first_token = now - due
        if (tokens := len(chunk.token_ids)) and chunk.index in last_heard:
            gaps += [(now - last_heard[chunk.index]) / tokens] * tokens
        last_heard[chunk.index] = now
        if chunk.finish_reason:
            _count_sequence(chunk, outcome)
    outcome.mean_gap = sum(gaps) / len(gaps) if gaps else None
    return gaps


def _count(reply: Any, outcome: Outcome) -> None:
    outcome.input_tokens = getattr(reply, "input_tokens", 0)
    outcome.cached_tokens = getattr(reply, "cached_tokens", 0)
    outcome.output_tokens = getattr(reply, "output_tokens", 0)
    outcome.audio_seconds = getattr(reply, "duration", 0.0)
    for sequence in getattr(reply, "sequences", ()):
        _count_sequence(sequence, outcome)


def _count_sequence(sequence: Any, outcome: Outcome) -> None:
    outcome.input_tokens += sequence.prompt_tokens
    outcome.cached_tokens += sequence.cached_tokens
    outcome.output_tokens += sequence.generated_tokens
