"""Serves t5-small over a simulated device, and prints what the host lets that device do."""

import argparse
import asyncio
import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks.host import memory, tiny
from benchmarks.host.ceiling import Figures, measure
from benchmarks.host.device import STEP_VARIABLE
from benchmarks.host.traffic import Work
from benchmarks.processes import Server
from benchmarks.workloads import T5

_WORK = {
    "greedy": Work(256, 32),
    "beams": Work(256, 32, beams=4),
    "streams": Work(128, 128, streams=True),
    "long": Work(256, 500),
    "long-beams": Work(64, 500, beams=4),
    "long-sampled": Work(256, 500, temperature=1, stop=["\n\n", "END"], timeout=60),
}
_PARTS = [*_WORK, "tiny", "memory"]
_HEADINGS = (
    "tokens/s", "busy", "rows", "µs/call", "µs/row", "µs/token",
    "front", "engine", "client", "gap ms", "p99 ms",
)  # fmt: skip
_FORMATS = ",.0f", ".0%", ".0f", ",.0f", ".1f", ".1f", ".2f", ".2f", ".2f", ".0f", ".0f"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    add = parser.add_argument
    add("work", nargs="*", help=f"of {', '.join(_PARTS)} (default: all)")
    add("--source", required=True, type=Path, help="English, a sentence a line")
    add("--step-ms", type=float, default=2, help="that the device takes (default: 2)")
    add("--seconds", type=float, default=5, help="of a round (default: 5)")
    add("--rounds", type=int, default=3)
    add("--flags", default="--replicas 1", help="for this server (default: as on a GPU)")
    add("--other", type=Path, metavar="CHECKOUT", help="with a .venv; it takes turns with this one")
    arguments = parser.parse_args()
    if unknown := set(arguments.work) - set(_PARTS):
        parser.error(f"there is no work {min(unknown)!r}: choose from {', '.join(_PARTS)}")
    if not arguments.source.is_file():
        parser.error(f"--source {arguments.source} is not a file")
    lines = arguments.source.read_text().splitlines()
    sides = {"this": (Path(__file__).parents[2], sys.executable, arguments.flags.split())}
    if other := arguments.other:
        sides["other"] = other, str(other / ".venv/bin/python"), []
    gc.freeze()
    parts = arguments.work or _PARTS
    if simulated := [name for name in parts if name in _WORK]:
        print(f"{'':20}", *(f"{heading:>8}" for heading in _HEADINGS))
    with asyncio.Runner() as runner:
        for name in simulated:
            rounds: dict[str, list[Figures]] = {side: [] for side in sides}
            for _ in range(arguments.rounds):
                for side, how in sides.items():
                    with _start(*how, arguments.step_ms) as server:
                        measuring = measure(server, _WORK[name], lines, arguments.seconds)
                        rounds[side].append(runner.run(measuring))
            _show(name, rounds)
    if "tiny" in parts:
        programs = {
            side: [python, "-P", "-m", "octavo.cli"] for side, (_, python, _) in sides.items()
        }
        tiny.measure(programs, arguments.rounds)
    if "memory" in parts:
        memory.measure()


def _start(checkout: Path, python: str, flags: Sequence[str], step_ms: float) -> Server:
    environment = {STEP_VARIABLE: str(step_ms / 1000), "PYTHONPATH": str(checkout)}
    program = [python, "-P", "-m", "benchmarks.host.device"]
    flags = ["--device", "cpu", "--threads", "1", "--kv-cache-size", "8GiB", *flags]
    return Server(T5, *flags, "--drain-seconds", "0", program=program, environment=environment)


def _show(name: str, rounds: dict[str, list[Figures]]) -> None:
    for side, each in rounds.items():
        medians = map(median, zip(*each, strict=True))
        cells = (f"{value:>8{form}}" for value, form in zip(medians, _FORMATS, strict=True))
        print(f"{name:13} {side:6}", *cells, flush=True)
    if "other" in rounds:
        ratios = [
            a.tokens_a_second / b.tokens_a_second for a, b in zip(*rounds.values(), strict=True)
        ]
        print(f"{'':13} {median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
