"""How time and memory grow with ten times the prompts, and with ten times the queue."""

import asyncio
from statistics import median

from benchmarks.load.calls import now
from benchmarks.load.figures import heading, show
from benchmarks.load.rig import Rig
from benchmarks.workloads import PREFIX
from octavo.client import AsyncClient


async def scaling(rig: Rig) -> None:
    heading("t5: ten times the work")
    for about, least, per_call in (("prompts in one call", 100, None), ("calls queued", 1000, 1)):
        sizes = least, 10 * least
        rounds = [[await _cost(rig, n, per_call or n) for n in sizes] for _ in range(3)]
        (seconds, memory), (more_seconds, more_memory) = (
            map(median, zip(*size, strict=True)) for size in zip(*rounds, strict=True)
        )
        show(
            f"{least} and {10 * least} {about}",
            f"{seconds:.1f} and {more_seconds:.1f} s ({more_seconds / seconds:.1f} times), "
            f"{memory:.0f} and {more_memory:.0f} MB added ({more_memory / memory:.1f} times)",
        )


async def _cost(rig: Rig, prompts: int, per_call: int) -> tuple[float, float]:
    """The seconds and the peak megabytes that a new server spends on them, offered at once."""

    async def offer(count: int) -> None:
        texts = [f"{PREFIX}Train {number} is late." for number in range(count)]
        async with AsyncClient(server.address, retries=0) as client:
            calls = (texts[first : first + per_call] for first in range(0, count, per_call))
            await asyncio.gather(*(client.generate_batch(call, max_tokens=4) for call in calls))

    with rig.start(["t5"], "--max-queue", str(prompts), "--no-prefix-cache") as server:
        await offer(1)
        started, resting = now(), server.peak_megabytes()
        await offer(prompts)
        return now() - started, server.peak_megabytes() - resting
