"""Measures how a server with default settings holds under load, and prints each target."""

import argparse
import asyncio
import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from benchmarks.load.drain import drain
from benchmarks.load.fairness import fairness
from benchmarks.load.inputs import Inputs
from benchmarks.load.memory import memory
from benchmarks.load.neighbours import neighbours
from benchmarks.load.overload import overload
from benchmarks.load.rig import MODELS, Rig
from benchmarks.load.scaling import scaling

T = TypeVar("T")

_PARTS = {part.__name__: part for part in (overload, neighbours, fairness, drain, memory, scaling)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    add, generators = parser.add_argument, ["t5", "smol"]
    add("parts", nargs="*", help=f"of {', '.join(_PARTS)} (default: all)")
    add("--source", required=True, type=Path, help="English, a sentence a line")
    add("--models", nargs="+", choices=generators, default=generators)
    add("--seconds", type=float, default=45, help="of arrivals in a run (default: 45)")
    add("--minutes", type=float, default=10, help="of the memory part (default: 10)")
    add("--other", metavar="PROGRAM", help="the `octavo` that sets the capacity (default: this)")
    about = "calls a second, in place of the search"
    add("--capacity", type=_by_model(float), action="extend", metavar="t5=X,smol=Y", help=about)
    about = f"serve this folder as one of {', '.join(MODELS)}"
    add("--bundle", type=_by_model(str), action="extend", metavar="NAME=PATH", help=about)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(_PARTS):
        parser.error(f"there is no part {min(unknown)!r}: choose from {', '.join(_PARTS)}")
    if not arguments.source.is_file():
        parser.error(f"--source {arguments.source} is not a file")
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        parser.error("the server and the load need a core each")
    os.sched_setaffinity(0, cores[-1:])
    rig = Rig(
        inputs=Inputs(arguments.source),
        models=arguments.models,
        seconds=arguments.seconds,
        minutes=arguments.minutes,
        core=cores[0],
        other=arguments.other,
        bundles=MODELS | dict(arguments.bundle or ()),
        capacities=dict(arguments.capacity or ()),
    )
    gc.freeze()  # a long collection here would be charged to the server
    with asyncio.Runner() as runner:  # one loop, since gRPC may still report on a dropped call
        for name in arguments.parts or _PARTS:
            runner.run(_PARTS[name](rig))


def _by_model(read: Callable[[str], T]) -> Callable[[str], list[tuple[str, T]]]:
    def pairs(text: str) -> list[tuple[str, T]]:
        entries = [entry.partition("=") for entry in text.split(",")]
        if not all(name in MODELS and value for name, _, value in entries):
            raise argparse.ArgumentTypeError(f"must be NAME=VALUE, for {', '.join(MODELS)}")
        return [(name, read(value)) for name, _, value in entries]

    return pairs


if __name__ == "__main__":
    main()
