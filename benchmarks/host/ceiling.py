"""Measures one kind of work on a server over the simulated device."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import aiohttp
import grpc
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.host.traffic import Traffic, Work
from benchmarks.processes import Server

_WARM_SECONDS = 2.5


class Figures(NamedTuple):
    tokens_a_second: float
    busy: float  # the device's share of the time
    rows: float  # in a mean step
    call_micros: float  # of CPU, in all of the server's processes
    row_micros: float
    token_micros: float
    front_cores: float
    engine_cores: float  # 0 where the engine shares the front end's process
    client_cores: float
    median_gap_ms: float  # between a stream's chunks, as the client sees them
    p99_gap_ms: float


async def measure(server: Server, work: Work, lines: Sequence[str], seconds: float) -> Figures:
    async with (
        grpc.aio.insecure_channel(server.address) as channel,
        aiohttp.ClientSession(server.url) as session,
    ):
        traffic = Traffic(channel, work, lines)
        running = asyncio.create_task(traffic.run(_WARM_SECONDS / 2))
        await asyncio.wait([running], timeout=_WARM_SECONDS)
        before = await _totals(server, session, traffic)
        traffic.gaps.clear()
        await asyncio.wait([running], timeout=seconds)
        after = await _totals(server, session, traffic)
        if running.done():
            running.result()
        running.cancel()
        await asyncio.wait([running])
    spent = {name: after[name] - before[name] for name in after}
    tokens, elapsed = spent["octavo_output_tokens_total"], spent["time"]
    micros = 1e6 * (spent["front"] + spent["engine"])
    median_gap, p99_gap = 1000 * np.percentile(traffic.gaps or [0], [50, 99])
    return Figures(
        tokens / elapsed,
        spent["octavo_gpu_busy_seconds_total"] / elapsed,
        work.beams * tokens / spent["octavo_step_tokens_count"],
        micros / max(1, spent["answered"]),
        micros / tokens / work.beams,
        micros / tokens,
        spent["front"] / elapsed,
        spent["engine"] / elapsed,
        spent["client"] / elapsed,
        median_gap,
        p99_gap,
    )


async def _totals(
    server: Server, session: aiohttp.ClientSession, traffic: Traffic
) -> dict[str, float]:
    async with session.get("/metrics") as reply:
        text = await reply.text()
    front = psutil.Process(server.pid)
    totals: dict[str, float] = Counter(answered=traffic.answered)  # type: ignore[assignment]
    totals["time"], totals["client"] = time.perf_counter(), time.process_time()
    totals["front"] = sum(front.cpu_times()[:2])
    totals["engine"] = sum(sum(child.cpu_times()[:2]) for child in front.children())
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            totals[sample.name] += sample.value
    return totals
