"""`make bench-load`: the server far past its capacity, and how its costs grow. See the docs."""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.processes import OCTAVO, Server
from benchmarks.workloads import PREFIX, SMOL, T5
from octavo.client import AsyncClient

_CHAT = "--input-tokens 128 --max-tokens 64 --ignore-eos"
_OVERLOAD, _OVERLOAD_SECONDS, _TRIAL_SECONDS = 10, 60, 30


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    parser.add_argument("part", nargs="?", choices=["overload", "scaling"], help="default: both")
    parser.add_argument("--target-total", default="5", metavar="SECONDS", help="for a chat call")
    parser.add_argument("--plot", metavar="FILE", help="draw the sweep")
    arguments = parser.parse_args()
    if arguments.part != "scaling":
        overload(f"{_CHAT} --target-total {arguments.target_total}".split(), arguments.plot)
    if arguments.part != "overload":
        scaling()


def overload(work: list[str], plot: str | None) -> None:
    """As an operator would: a sweep, the queue size that it suggests, and then too much load."""
    with Server(SMOL) as server:
        drawing = ["--plot", plot] if plot else []
        sweep, _ = bench(server, *work, "--sweep", "--duration", _TRIAL_SECONDS, *drawing)
    capacity, queue = sweep["highest_rate"], sweep["suggested_max_queue"]
    peak = max(run["goodput"] for run in sweep["runs"])
    with Server(SMOL, "--max-queue", str(queue)) as server:
        rate = _OVERLOAD * capacity
        report, health = bench(server, *work, "--rate", rate, "--duration", _OVERLOAD_SECONDS)
        counted = server.count_calls("GenerateStream")
    (run,) = report["runs"]
    print(f"Capacity {capacity:.2f} calls/s; peak goodput {peak:.2f}; --max-queue {queue}")
    print(f"At {rate:.1f} calls/s, goodput {run['goodput']:.2f}: {run['goodput'] / peak:.0%} of it")
    print(f"Refusals: p99 {1000 * run['refusal']['p99']:.1f} ms")
    print(f"Health: p99 {np.percentile(health, 99):.1f} ms, slowest {max(health):.1f} ms")
    print(f"Of {round(rate * _OVERLOAD_SECONDS)} calls, bench saw {run['statuses']}")
    print(f"and the server counted {counted}")


def bench(server: Server, *flags: object) -> tuple[dict[str, Any], list[float]]:
    """The report of `octavo bench`, and the milliseconds that health checks took meanwhile."""
    health = []
    with tempfile.TemporaryDirectory() as folder, grpc.insecure_channel(server.address) as channel:
        report, check = Path(folder) / "report.json", health_pb2_grpc.HealthStub(channel).Check
        command = [*OCTAVO, "bench", "--server", server.address, "--json", str(report)]
        with subprocess.Popen([*command, *map(str, flags)], stdout=sys.stderr) as process:
            while process.poll() is None:
                for ask in (lambda: check(health_pb2.HealthCheckRequest()), server.check_health):
                    started = time.perf_counter()
                    ask()
                    health.append(1000 * (time.perf_counter() - started))
                    time.sleep(0.1)
        return json.loads(report.read_text()), health


def scaling() -> None:
    for about, least, per_call in (("prompts in one call", 100, None), ("calls queued", 1000, 1)):
        rounds = [[cost(n, per_call or n) for n in (least, 10 * least)] for _ in range(3)]
        (seconds, memory), (more_seconds, more_memory) = (
            map(median, zip(*size, strict=True)) for size in zip(*rounds, strict=True)
        )
        print(
            f"{least} and {10 * least} {about}: {seconds:.1f} and {more_seconds:.1f} s "
            f"({more_seconds / seconds:.1f} times), {memory:.0f} and {more_memory:.0f} MB added "
            f"({more_memory / memory:.1f} times)"
        )


def cost(prompts: int, per_call: int) -> tuple[float, float]:
    """The seconds and the peak megabytes that a new server spends on them, offered at once."""

    async def offer(count: int) -> None:
        texts = [f"{PREFIX}Train {number} is late." for number in range(count)]
        async with AsyncClient(server.address, retries=0) as client:
            calls = (texts[first : first + per_call] for first in range(0, count, per_call))
            await asyncio.gather(*(client.generate_batch(call, max_tokens=4) for call in calls))

    with Server(T5, "--max-queue", str(prompts), "--no-prefix-cache") as server:
        asyncio.run(offer(1))
        started, resting = time.perf_counter(), server.peak_megabytes()
        asyncio.run(offer(prompts))
        return time.perf_counter() - started, server.peak_megabytes() - resting


if __name__ == "__main__":
    main()
