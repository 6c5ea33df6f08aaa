"""Short calls and streams beside one caller's large job."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from itertools import cycle
from typing import Any

import grpc
import numpy as np

from benchmarks.load.calls import Caller, Outcome, now
from benchmarks.load.figures import heading, show, statuses
from benchmarks.load.rig import Rig

_SERVED = ("t5", "smol")
_INTERVAL, _FIRST_CALL, _SHORT_TOKENS, _STREAM_TOKENS = 2.0, 0.5, 8, 256


async def neighbours(rig: Rig) -> None:
    jobs: list[tuple[str, str, Callable[[], Any]]] = [
        ("t5", "1,000 prompts", lambda: rig.inputs.batch(1000)),
        ("t5", "a document of 300 sentences", lambda: rig.inputs.document(300)),
        ("smol", "a prompt of 4,000 tokens", lambda: rig.inputs.tokens("smol", 4000, 1)),
    ]
    async with rig.serving(_SERVED, has_keys=True) as (_, (owner, other)):
        for model in _SERVED:  # the first steps read the weights from disk
            await other.call(rig.inputs.tokens(model, _SHORT_TOKENS, _SHORT_TOKENS))
        for owners_model, about, make in jobs:
            if owners_model in rig.models:
                heading(f"{owners_model}: beside {about}")
                before = await owner.call(make())
                for model in _SERVED:
                    beside = await _short_calls(rig, model, make(), owner, other)
                    after = await owner.call(make())
                    _compare(before, beside, after)
                    before = after
                for model in _SERVED:
                    await _streams(rig, model, make(), owner, other)


async def _short_calls(rig: Rig, model: str, request: Any, owner: Caller, other: Caller) -> Outcome:
    """The keys take turns, since a call costs the job the same from either."""
    callers = {"another key": other, "the same key": owner}
    calls: dict[str, list[asyncio.Task[Outcome]]] = {name: [] for name in callers}
    job, names = asyncio.create_task(owner.call(request)), cycle(callers)
    await asyncio.wait([job], timeout=_FIRST_CALL)
    while not job.done():
        name, short = next(names), rig.inputs.tokens(model, _SHORT_TOKENS, _SHORT_TOKENS)
        calls[name].append(asyncio.create_task(callers[name].call(short)))
        await asyncio.wait([job], timeout=_INTERVAL)
    for name, tasks in calls.items():
        if outcomes := await asyncio.gather(*tasks):
            slowest = max(each.seconds for each in outcomes)
            is_met = slowest <= 1 and all(each.status == "OK" for each in outcomes)
            figure = f"{slowest:.2f} s at worst, {statuses(outcomes)}"
            show(f"short calls to {model} from {name}", figure, "1 s", is_met)
    return job.result()


def _compare(before: Outcome, beside: Outcome, after: Outcome) -> None:
    """With the job alone on either side, since a machine's speed drifts."""
    longer = 2 * beside.seconds / (before.seconds + after.seconds) - 1
    is_met = longer <= 0.2 and before.status == beside.status == after.status == "OK"
    alone = f"{before.seconds:.1f} and {after.seconds:.1f} s alone"
    figure = f"{beside.seconds:.1f} s against {alone}, {longer:+.0%}, {beside.status}"
    show("the job beside those", figure, "+20% at most", is_met)


async def _streams(rig: Rig, model: str, request: Any, owner: Caller, other: Caller) -> None:
    """One stream after another, from before the job starts to its end, or for --seconds."""
    name, job = f"streams from {model}", None
    gaps: list[float] = []
    starts: list[float] = []

    def is_over() -> bool:
        return job is not None and (job.done() or sum(gaps) + sum(starts) > rig.seconds)

    try:
        while not is_over():
            last, waits = now(), starts
            stream = other.chunks(rig.inputs.tokens(model, _SHORT_TOKENS, _STREAM_TOKENS))
            async with aclosing(stream):
                async for _ in stream:
                    job = job or asyncio.create_task(owner.call(request))
                    waits.append(now() - last)
                    last, waits = now(), gaps
                    if is_over():
                        break
    except grpc.aio.AioRpcError as error:
        show(name, f"one ended in {error.code().name}", "p99 under 0.5 s", False)
        return
    finally:
        if job:
            job.cancel()
    p99 = float(np.percentile(gaps, 99))
    figure = f"p99 gap {p99:.2f} s, longest {max(gaps):.2f}, longest start {max(starts):.2f}"
    if job and job.done() and (status := job.result().status) != "OK":
        figure += f", but the job ended in {status}"
    show(name, figure, "p99 under 0.5 s", p99 < 0.5)
