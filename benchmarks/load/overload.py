"""Below capacity and far past it: what is answered in time, and how fast the rest is refused."""

from functools import partial

import numpy as np

from benchmarks.load.calls import DEADLINE, Trial, offer
from benchmarks.load.capacity import capacity_of
from benchmarks.load.figures import heading, show, statuses
from benchmarks.load.rig import Rig

# The transport, the load, and the share of capacity that must be answered in time.
_RUNS = (("gRPC", 0.5, None), ("gRPC", 3, 0.9), ("gRPC", 10, 0.75), ("HTTP", 3, 0.75))


async def overload(rig: Rig) -> None:
    for model in rig.models:
        capacity = await capacity_of(rig, model)
        for transport, load, least in _RUNS:
            is_http, rate = transport == "HTTP", load * capacity
            habit = "hanging up after" if is_http else "with a deadline of"
            about = f"{load:g} times capacity ({rate:.1f} calls/s) over {transport}"
            heading(f"{model}: {about}, {habit} {DEADLINE:g} s")
            async with rig.serving([model], *["--http-api"] * is_http) as (_, (caller,)):
                send = caller.post if is_http else partial(caller.call, deadline=DEADLINE)
                trial = await offer(send, rig.inputs.calls(model), rate, rig.seconds)
            _report(trial, capacity, least)


def _report(trial: Trial, capacity: float, least: float | None) -> None:
    share, target = trial.goodput / capacity, f"{least:.0%} or more" if least else ""
    answered = f"{trial.goodput:.2f} a second, {share:.0%} of capacity"
    show("answers in time", answered, target, share >= (least or 0))
    # A server could reach its rate by choosing short calls, and this would show it.
    show("their output tokens", f"{sum(o.tokens for o in trial.in_time) / trial.span:.0f} a second")
    show("statuses", statuses(trial.outcomes))
    refusals = [each.seconds for each in trial.outcomes if each.status == "UNAVAILABLE"]
    if not least:
        refused = len(refusals) / len(trial.outcomes)
        show("refused", f"{refused:.1%}", "under 1%", refused < 0.01)
    if refusals:
        p50, p99 = 1000 * np.percentile(refusals, [50, 99])
        show("a refusal", f"p50 {p50:.1f} ms, p99 {p99:.1f} ms", "p99 under 50 ms", p99 < 50)
