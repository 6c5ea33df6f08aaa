"""One key's calls, beside another key that sends far more than its limit."""

from collections import Counter
from itertools import islice
from statistics import median

from benchmarks.fleet.rig import Rig, calling, connected, seconds_for
from benchmarks.load.figures import heading, show
from benchmarks.processes import Server

_LIMITED, _OTHER = "limited-key-of-the-benchmark", "other-key-of-the-benchmark"
_LIMIT, _CROWD, _CALLERS, _CALLS = 2, 64, 2, 40
_LEAST_SPEED = 0.9


async def keys(rig: Rig) -> None:
    heading(
        f"Beside a key with max_calls={_LIMIT}, when that has {_CROWD} callers and not {_LIMIT}"
    )
    (file := rig.folder / "keys").write_text(f"a {_LIMITED} max_calls={_LIMIT}\nb {_OTHER}")
    config, requests = rig.configure({"m": rig.bundle(0)}), [*islice(rig.requests("m"), _CALLS)]
    with Server("--config", str(config), "--api-keys-file", str(file)) as server:
        for retries, manner in ((4, "wait as they are told"), (0, "send again at once")):
            speeds, counts = [], Counter[str]()
            async with (
                connected(server, _OTHER) as other,
                connected(server, _LIMITED, retries) as limited,
            ):
                for _ in range(rig.rounds):
                    took = []
                    for callers in (_LIMIT, _CROWD):
                        async with calling(limited, rig.requests("m"), callers) as answers:
                            took.append(await seconds_for(other, requests, _CALLERS))
                    counts.update(each.status for each in answers)
                    speeds.append(took[0] / took[1])
            figure = (
                f"{median(speeds):.2f} ({min(speeds):.2f} to {max(speeds):.2f}), {dict(counts)}"
            )
            about, is_met = (
                f"the other key's speed, if they {manner}",
                median(speeds) >= _LEAST_SPEED,
            )
            show(about, figure, str(_LEAST_SPEED), is_met)
