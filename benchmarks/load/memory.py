"""Three models under every kind of load, in what the server takes for a container of 1 GiB."""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import grpc
import psutil

from benchmarks.load.calls import DEADLINE, Caller, Outcome, as_json, now, offer
from benchmarks.load.figures import heading, show, statuses
from benchmarks.load.inputs import Inputs, generate
from benchmarks.load.rig import MODELS, Rig
from benchmarks.processes import Server
from octavo.proto.v1 import inference_pb2 as pb

_LIMIT = 2**30
_PATIENCE, _BURST_SECONDS, _SAMPLE_SECONDS = 120, 10, 0.25

Burst = Callable[[], Awaitable[list[Outcome]]]


async def memory(rig: Rig) -> None:
    heading(f"{', '.join(MODELS)}: {rig.minutes:g} minutes of mixed load under a limit of 1 GiB")
    outcomes: dict[str, list[Outcome]] = defaultdict(list)

    async def repeat(name: str, pause: float, burst: Burst) -> None:
        while True:
            outcomes[name] += await burst()
            await asyncio.sleep(pause)

    with tempfile.TemporaryDirectory() as cgroup:
        (Path(cgroup) / "memory.max").write_text(f"{_LIMIT}\n")
        serving = rig.serving([*MODELS], "--http-api", environment={"OCTAVO_CGROUP_ROOT": cgroup})
        async with serving as (server, (caller,)), asyncio.TaskGroup() as group:
            peak = resting = _peak_bytes(server)
            mix, start = _mix(rig.inputs, caller), now()
            tasks = [group.create_task(repeat(name, *kind)) for name, kind in mix.items()]
            while now() - start < 60 * rig.minutes:
                await asyncio.sleep(_SAMPLE_SECONDS)
                peak = max(peak, _peak_bytes(server))
            for task in tasks:
                task.cancel()
    for name in mix:
        show(name, statuses(outcomes[name]))
    show("memory at the start", f"{resting / 2**20:.0f} MiB")
    show("peak, with child processes", f"{peak / 2**20:.0f} MiB", "under 1,024", peak < _LIMIT)


def _mix(inputs: Inputs, caller: Caller) -> dict[str, tuple[float, Burst]]:
    """Each kind of load, with the seconds that it pauses between bursts."""
    call, post = partial(caller.call, deadline=_PATIENCE), partial(caller.post, patience=_PATIENCE)
    lines, chats = inputs.calls("t5"), inputs.calls("smol")
    chinese = pb.TokenizeRequest(model="smol", prompts=[pb.Prompt(text="汉字" * 2**20)])
    too_long = generate("t5", ["word " * (6 * 2**20)])
    too_long_json = as_json(too_long)

    def at_once(calls: int, send: Callable[[], Awaitable[Outcome]]) -> Burst:
        return lambda: asyncio.gather(*(send() for _ in range(calls)))

    async def stream() -> Outcome:
        start = now()
        try:
            return Outcome("OK", start, sum([count async for count in caller.chunks(next(chats))]))
        except grpc.aio.AioRpcError as error:
            return Outcome(error.code().name, start)

    async def flood(model: str, rate: float) -> list[Outcome]:
        send = partial(caller.call, deadline=DEADLINE)
        return (await offer(send, inputs.calls(model), rate, _BURST_SECONDS)).outcomes

    return {
        "short prompts": (1, at_once(2, lambda: call(next(lines)))),
        "long prompts": (20, at_once(1, lambda: call(inputs.tokens("smol", 2000, 16)))),
        "batches": (20, at_once(1, lambda: call(inputs.batch(200)))),
        "documents": (20, at_once(1, lambda: call(inputs.document(100)))),
        "embeddings": (20, at_once(2, lambda: call(inputs.texts(64, lines=10)))),
        "streams": (2, at_once(2, stream)),
        "large Tokenize calls": (30, at_once(4, lambda: caller.call(chinese, deadline=2))),
        "bodies of 30 MiB over gRPC": (40, at_once(8, lambda: call(too_long))),
        "bodies of 30 MiB over HTTP": (50, at_once(8, lambda: post(too_long_json))),
        "overload of t5": (35, partial(flood, "t5", 100)),
        "overload of smol": (45, partial(flood, "smol", 20)),
    }


def _peak_bytes(server: Server) -> float:
    """It errs high: the server's own peak so far, and its children whole, shared pages too."""
    total = server.peak_megabytes() * 1e6
    for child in psutil.Process(server.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += child.memory_info().rss
    return total
