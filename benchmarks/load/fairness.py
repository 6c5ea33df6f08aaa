"""Two keys that both overload the server, one ten times as much as the other."""

import asyncio
from functools import partial

from benchmarks.load.calls import DEADLINE, offer
from benchmarks.load.capacity import capacity_of
from benchmarks.load.figures import heading, show, statuses
from benchmarks.load.rig import Rig

_LOADS = (1.2, 12)  # times capacity


async def fairness(rig: Rig) -> None:
    for model in rig.models:
        capacity = await capacity_of(rig, model)
        for deadline in (DEADLINE, None):
            about = f"deadlines of {deadline:g} s" if deadline else "no deadlines"
            heading(f"{model}: two keys at {_LOADS[0]} and {_LOADS[1]} times capacity, {about}")
            await _share(rig, model, capacity, deadline)


async def _share(rig: Rig, model: str, capacity: float, deadline: float | None) -> None:
    """Only what ends while both are sending counts: any server answers a queue in the end."""
    async with rig.serving([model], has_keys=True) as (_, callers):
        sends = (partial(caller.call, deadline=deadline) for caller in callers)
        trials = await asyncio.gather(
            *(
                offer(send, rig.inputs.calls(model), load * capacity, rig.seconds, waits=False)
                for send, load in zip(sends, _LOADS, strict=True)
            )
        )
    answers = [[each for each in trial.outcomes if each.status == "OK"] for trial in trials]
    tokens = [sum(each.tokens for each in own) for own in answers]
    for name, trial in zip(("lighter", "heavier"), trials, strict=True):
        show(f"the {name} key's statuses", statuses(trial.outcomes))
    for name, (light, heavy) in (("answers", map(len, answers)), ("output tokens", tokens)):
        share = light / max(1, light + heavy)
        figure = f"{share:.0%} of {light + heavy}"
        show(f"the lighter key's {name}", figure, "40 to 60%", 0.4 <= share <= 0.6)
    show("together", f"{sum(map(len, answers)) / rig.seconds / capacity:.0%} of capacity")
