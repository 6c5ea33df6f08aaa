"""Makes calls and times them, one by one or at Poisson arrivals."""

import asyncio
import io
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import grpc
import numpy as np
from google.protobuf.json_format import MessageToJson

from octavo.client._load.driver import Load, arrivals
from octavo.proto.v1 import inference_pb2 as pb

DEADLINE = 5.0
_MOST_LAG = 0.02  # at p99. More would be a good part of a refusal's target

now = time.perf_counter


@dataclass(frozen=True)
class Outcome:
    status: str
    start: float
    tokens: int = 0  # generated
    end: float = field(default_factory=now)

    @property
    def seconds(self) -> float:
        return self.end - self.start


Send = Callable[[Any], Awaitable[Outcome]]


@dataclass(frozen=True)
class Caller:
    stub: Any
    session: aiohttp.ClientSession

    async def call(self, request: Any, deadline: float | None = None) -> Outcome:
        method, start = getattr(self.stub, type(request).__name__.removesuffix("Request")), now()
        try:
            reply = await method(request, timeout=deadline)
        except grpc.aio.AioRpcError as error:
            return Outcome(error.code().name, start)
        sequences = getattr(reply, "sequences", ())
        return Outcome("OK", start, sum(sequence.generated_tokens for sequence in sequences))

    async def post(
        self, request: pb.GenerateRequest | bytes, patience: float = DEADLINE
    ) -> Outcome:
        """Over HTTP. It tells the server of no deadline, and hangs up. Large bodies are bytes."""
        data = io.BytesIO(request) if isinstance(request, bytes) else as_json(request)
        headers, start = {"Content-Type": "application/json"}, now()
        try:
            async with (
                asyncio.timeout(patience),
                self.session.post("/api/generate", data=data, headers=headers) as reply,
            ):
                body = await reply.json(content_type=None)
        except TimeoutError:
            return Outcome("hung up", start)
        except aiohttp.ClientError as error:
            return Outcome(type(error).__name__, start)
        if not reply.ok:
            return Outcome("UNAVAILABLE" if reply.status == 503 else f"HTTP {reply.status}", start)
        return Outcome("OK", start, sum(each["generated_tokens"] for each in body["sequences"]))

    async def chunks(self, request: pb.GenerateRequest) -> AsyncGenerator[int, None]:
        """Streams the request. Yields the number of tokens in each chunk."""
        call = self.stub.GenerateStream(
            pb.GenerateStreamRequest(
                model=request.model, prompts=request.prompts, options=request.options
            )
        )
        try:
            async for reply in call:
                yield len(reply.chunk.token_ids)
        finally:
            call.cancel()


def as_json(request: pb.GenerateRequest) -> bytes:
    return MessageToJson(request, preserving_proto_field_name=True, indent=None).encode()


@dataclass(frozen=True)
class Trial:
    outcomes: list[Outcome]
    start: float
    seconds: float  # of arrivals

    @property
    def in_time(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.status == "OK" and each.seconds <= DEADLINE]

    @property
    def span(self) -> float:
        """Up to the last answer in time, so the work after the last arrival is paid for."""
        return max([self.seconds, *(each.end - self.start for each in self.in_time)])

    @property
    def goodput(self) -> float:
        return len(self.in_time) / self.span


async def offer(
    send: Send, requests: Iterator[Any], rate: float, seconds: float, waits: bool = True
) -> Trial:
    """Poisson arrivals. Unless it `waits`, the calls that are open at the end are dropped."""
    outcomes, lags, start = [], [], now()

    async def call(request: Any, due: float) -> None:
        lags.append(now() - due)
        outcomes.append(await send(request))

    async with asyncio.TaskGroup() as group:
        tasks: set[asyncio.Task[None]] = set()
        for offset in arrivals(Load(rate=rate, seconds=seconds), random.Random(rate)):
            request = next(requests)
            if (early := start + offset - now()) > 0:
                await asyncio.sleep(early)
            tasks.add(task := group.create_task(call(request, start + offset)))
            task.add_done_callback(tasks.discard)
        if not waits:
            await asyncio.sleep(start + seconds - now())
            for task in tasks:
                task.cancel()
    if lags and (lag := np.percentile(lags, 99)) > _MOST_LAG:
        late = f"{1000 * lag:.0f} ms late at p99"
        print(f"  The generator did not keep up with {rate:.0f} calls/s: it ran {late}", flush=True)
    return Trial(outcomes, start, seconds)
