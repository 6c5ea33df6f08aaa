"""One model is replaced again and again, while it and another have callers."""

import asyncio
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence

import numpy as np

from benchmarks.fleet.holdings import Holdings
from benchmarks.fleet.rig import Answer, Rig, calling, connected
from benchmarks.load.calls import now
from benchmarks.load.figures import heading, show
from benchmarks.processes import Server
from octavo.model.manifest import read_manifest
from octavo.proto.v1 import inference_pb2 as pb

_REPLACEMENTS, _CALLERS = 20, 2
_WARM_SECONDS, _QUIET_SECONDS, _SETTLE_SECONDS, _POLL_SECONDS = 20, 30, 4, 0.05
_MOST_GROWTH = 1.1


async def replace(rig: Rig) -> None:
    heading(
        f"{_REPLACEMENTS} replacements back to back, with {_CALLERS} callers on each of 2 models"
    )
    other, *bundles = (rig.bundle(number) for number in range(2 + _REPLACEMENTS))
    digests = [read_manifest(each).digest for each in bundles]
    with Server("--config", str(rig.configure({"m": bundles[0], "other": other}))) as server:
        async with (
            connected(server) as stub,
            calling(stub, rig.requests("m"), _CALLERS) as own,
            calling(stub, rig.requests("other"), _CALLERS) as others,
        ):
            await asyncio.sleep(_WARM_SECONDS)
            warmed = now()
            await asyncio.sleep(_QUIET_SECONDS)
            before, asked, seen = Holdings.of(server), [-np.inf], [-np.inf]
            for bundle, digest in zip(bundles[1:], digests[1:], strict=True):
                asked.append(now())
                rig.configure({"m": bundle, "other": other})
                while (await stub.ListModels(pb.ListModelsRequest())).models[0].digest != digest:
                    await asyncio.sleep(_POLL_SECONDS)
                seen.append(now())
            await asyncio.sleep(_SETTLE_SECONDS + _QUIET_SECONDS)
            after = Holdings.of(server)

    counts = Counter(each.status for each in own + others)
    show("calls", str(dict(counts)), "none fails", counts.keys() == {"OK"})
    wrong = sum(
        # From the version that served when it was sent, to the last that had been asked for.
        each.digest
        not in digests[bisect_right(seen, each.start) - 1 : bisect_right(asked, each.end)]
        for each in own
    )
    show("answers with the digest of another time's version", str(wrong), "0", not wrong)
    show("from the edit to the new version", f"{np.median(np.subtract(seen[1:], asked[1:])):.1f} s")
    during = [each for each in others if asked[1] < each.end and each.start < seen[-1]]
    late = seen[-1] + _SETTLE_SECONDS
    quiet = [each for each in others if warmed < each.start < asked[1] or each.start > late]
    ratio = _p99(during) / _p99(quiet)
    figure = f"{_p99(during):.0f} ms of {len(during)} calls, against {_p99(quiet):.0f}: {ratio:.2f}"
    show("the other model's p99", figure, "twice at most", ratio <= 2)
    show("before", str(before))
    is_level = after.memory < _MOST_GROWTH * before.memory and after[2:] == before[2:]
    show("after", str(after), "the same, and memory within a tenth", is_level)


def _p99(answers: Sequence[Answer]) -> float:
    return 1000 * float(np.percentile([each.end - each.start for each in answers], 99))
