"""Keeps a number of calls open, with as little work as gRPC's Python client allows."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import grpc

from benchmarks.workloads import PREFIX
from octavo.proto.v1 import SIZE_HEADER
from octavo.proto.v1 import inference_pb2 as pb

_SERVICE = "/octavo.v1.InferenceService"


@dataclass(frozen=True)
class Work:
    calls: int  # open at once
    tokens: int  # of each answer
    beams: int = 1
    streams: bool = False
    stop: Sequence[str] = ()
    temperature: float = 0
    timeout: float | None = None


class Traffic:
    """Replies are counted and not parsed. A call that fails ends the benchmark."""

    def __init__(self, channel: grpc.aio.Channel, work: Work, lines: Sequence[str]) -> None:
        self.answered = 0
        self.gaps: list[float] = []  # between the chunks of a stream
        self._work, self._lines, self._numbers = work, lines, count()
        self._generate: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
        self._stream: grpc.aio.UnaryStreamMultiCallable[bytes, bytes]
        self._generate = channel.unary_unary(f"{_SERVICE}/Generate")
        self._stream = channel.unary_stream(f"{_SERVICE}/GenerateStream")

    async def run(self, ramp_seconds: float) -> None:
        """Until it is cancelled. The calls start spread out, or they would all end together."""
        async with asyncio.TaskGroup() as callers:
            for number in range(self._work.calls):
                callers.create_task(self._call_in_turn(ramp_seconds * number / self._work.calls))

    async def _call_in_turn(self, delay: float) -> None:
        await asyncio.sleep(delay)
        while True:
            request = self._request()
            headers = ((SIZE_HEADER, str(len(request))),)
            if self._work.streams:
                call = self._stream(request, metadata=headers, timeout=self._work.timeout)
                last = None
                try:
                    while isinstance(await call.read(), bytes):
                        now = time.perf_counter()
                        if last:
                            self.gaps.append(now - last)
                        last = now
                finally:
                    call.cancel()
            else:
                await self._generate(request, metadata=headers, timeout=self._work.timeout)
            self.answered += 1

    def _request(self) -> bytes:
        """The number keeps every source out of the prefix cache."""
        work, number = self._work, next(self._numbers)
        text = f"{PREFIX}{number} {self._lines[number % len(self._lines)]}"
        options = pb.GenerationOptions(
            max_tokens=work.tokens,
            num_beams=work.beams,
            stop=work.stop,
            temperature=work.temperature,
        )
        request = pb.GenerateRequest(prompts=[pb.Prompt(text=text)], options=options)
        return bytes(request.SerializeToString())
