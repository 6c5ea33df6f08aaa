"""Forty models in one server: their start, their memory, and one's speed among the rest."""

from itertools import islice
from statistics import median

from benchmarks.fleet.holdings import Holdings
from benchmarks.fleet.rig import Rig, connected, forget_cached, seconds_for
from benchmarks.load.calls import now
from benchmarks.load.figures import heading, show
from benchmarks.processes import Server

_MODELS, _MOST_SECONDS, _MOST_MIB, _LEAST_SPEED = 40, 60, 1536, 0.9
_CALLS_EACH = 4
_LOADS = {1: 40, 16: 160}  # calls in a round, by the number of callers


async def forty(rig: Rig) -> None:
    heading(f"{_MODELS} models")
    bundles = {f"m{number}": rig.bundle(number) for number in range(_MODELS)}
    for bundle in bundles.values():
        forget_cached(bundle)
    start = now()
    with Server("--config", str(rig.configure(bundles))) as fleet:
        seconds, held = now() - start, Holdings.of(fleet)
        show("ready", f"{seconds:.1f} s", f"{_MOST_SECONDS} s", seconds <= _MOST_SECONDS)
        show("at the start", str(held), f"{_MOST_MIB} MiB", held.memory <= _MOST_MIB)
        async with connected(fleet) as among:
            for name in bundles:
                await seconds_for(among, [*islice(rig.requests(name), _CALLS_EACH)], callers=1)
            held, about = Holdings.of(fleet), f"after {_CALLS_EACH} calls to each"
            show(about, str(held), f"{_MOST_MIB} MiB", held.memory <= _MOST_MIB)
            with Server("--config", str(rig.configure({"m0": bundles["m0"]}, "one"))) as single:
                async with connected(single) as alone:
                    for callers, count in _LOADS.items():
                        requests, speeds = [*islice(rig.requests("m0"), count)], []
                        for number in range(1 + rig.rounds):
                            sides = (alone, among) if number % 2 else (among, alone)
                            took = {id(s): await seconds_for(s, requests, callers) for s in sides}
                            speeds.append(took[id(alone)] / took[id(among)])
                        _, *speeds = speeds  # the first warms both up
                        figure = f"{median(speeds):.2f} ({min(speeds):.2f} to {max(speeds):.2f})"
                        about = f"one model's speed with {callers} callers, over its speed alone"
                        show(about, figure, str(_LEAST_SPEED), median(speeds) >= _LEAST_SPEED)
