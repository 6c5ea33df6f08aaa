"""A model's capacity: the best rate of answers in time, from a server with a tuned queue."""

import asyncio
from functools import partial

from benchmarks.load.calls import DEADLINE, now, offer
from benchmarks.load.figures import heading, show
from benchmarks.load.rig import Rig

_QUEUES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
_USUAL_LOAD, _OTHER_LOADS = 3, (1.5, 6)  # times the rough rate
_TRIAL_SECONDS, _ROUGH_CALLS = 12, 8
_PAST_THE_PEAK = 0.85


async def capacity_of(rig: Rig, model: str) -> float:
    if model not in rig.capacities:
        heading(f"{model}: the capacity of {rig.other or 'this Octavo'}")
        rig.capacities[model] = await _search(rig, model)
        show("capacity", f"--capacity {model}={rig.capacities[model]:.2f}")
    if not rig.capacities[model] > 0:
        raise SystemExit(f"{model} has no capacity: no call is answered within {DEADLINE:g} s")
    return rig.capacities[model]


async def _search(rig: Rig, model: str) -> float:
    rough, seconds = await _rough_rate(rig, model), min(_TRIAL_SECONDS, rig.seconds)
    tried: dict[tuple[int, float], float] = {}
    for queue in _QUEUES:
        rate = _USUAL_LOAD * rough
        tried[queue, rate] = await _goodput(rig, model, queue, rate, seconds)
        if tried[queue, rate] <= _PAST_THE_PEAK * max(tried.values()):
            break
    queue, _ = max(tried, key=tried.__getitem__)
    for rate in (load * rough for load in _OTHER_LOADS):
        tried[queue, rate] = await _goodput(rig, model, queue, rate, seconds)
    # The best of several short trials was partly lucky, and is not as long as those that it judges.
    return await _goodput(rig, model, *max(tried, key=tried.__getitem__), rig.seconds)


async def _rough_rate(rig: Rig, model: str) -> float:
    async with rig.serving([model], program=rig.other) as (_, (caller,)):
        requests, start, answered = rig.inputs.calls(model), now(), 0

        async def call_in_turn() -> None:
            nonlocal answered
            while now() - start < min(DEADLINE, rig.seconds):
                if (status := (await caller.call(next(requests))).status) != "OK":
                    raise SystemExit(f"A call to {model} ended in {status}")
                answered += 1

        await asyncio.gather(*(call_in_turn() for _ in range(_ROUGH_CALLS)))
        return answered / (now() - start)


async def _goodput(rig: Rig, model: str, queue: int, rate: float, seconds: float) -> float:
    async with rig.serving([model], "--max-queue", str(queue), program=rig.other) as (_, (caller,)):
        send = partial(caller.call, deadline=DEADLINE)
        trial = await offer(send, rig.inputs.calls(model), rate, seconds)
    about = f"--max-queue {queue}, {rate:.1f} calls/s for {seconds:g} s"
    show(about, f"{trial.goodput:.2f} a second in time")
    return trial.goodput
