"""SIGTERM with many calls open. They are streams, so a cut call's tokens are seen too."""

import asyncio
import math

import grpc
import numpy as np

from benchmarks.load.calls import Outcome, now
from benchmarks.load.figures import heading, show, statuses
from benchmarks.load.rig import Rig

_CALLS, _SECONDS_BEFORE = 400, 3


async def drain(rig: Rig) -> None:
    for model in rig.models:
        heading(f"{model}: SIGTERM with {_CALLS} calls open, which have no deadline")
        await _drain(rig, model)


async def _drain(rig: Rig, model: str) -> None:
    requests, signalled = rig.inputs.calls(model), math.inf

    async def call_until_signalled() -> Outcome:
        """The last call, and the tokens that it got after the signal."""
        while True:
            start, status, has_begun, tokens = now(), "OK", False, 0
            try:
                async for count in caller.chunks(next(requests)):
                    has_begun, tokens = True, tokens + count * (now() > signalled)
            except grpc.aio.AioRpcError as error:
                # gRPC retries no call whose answer has begun.
                status = error.code().name + " in mid-answer" * has_begun
            if status != "OK" or now() > signalled:
                return Outcome(status, start, tokens)

    async with rig.serving([model]) as (server, (caller,)):
        calls = asyncio.gather(*(call_until_signalled() for _ in range(_CALLS)))
        await asyncio.sleep(_SECONDS_BEFORE)
        signalled = now()
        code = await asyncio.to_thread(server.stop)
        seconds, outcomes = now() - signalled, await calls

    is_met = all(each.status in ("OK", "UNAVAILABLE") for each in outcomes)
    show("statuses", statuses(outcomes), "OK, or UNAVAILABLE before any answer", is_met)
    if waits := [each.end - signalled for each in outcomes if each.status == "UNAVAILABLE"]:
        show("refused after the signal", f"p50 {np.median(waits):.2f} s, last {max(waits):.2f} s")
    made = sum(each.tokens for each in outcomes)
    share = sum(each.tokens for each in outcomes if each.status == "OK") / max(1, made)
    figure = f"{made}, and {share:.0%} went to calls that finished"
    show("tokens after the signal", figure, "95% or more", share >= 0.95)
    show("exit", f"status {code} after {seconds:.1f} s")
