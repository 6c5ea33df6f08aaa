"""Measures a fleet of t5-small's size: replacements, forty models, and a key at its limit."""

import argparse
import asyncio
import gc
import tempfile
from pathlib import Path

from benchmarks.fleet.forty import forty
from benchmarks.fleet.keys import keys
from benchmarks.fleet.replacing import replace
from benchmarks.fleet.rig import Rig
from benchmarks.load.inputs import Inputs
from benchmarks.workloads import T5
from octavo.export.store import BundleStore

_PARTS = {part.__name__: part for part in (replace, forty, keys)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"of {', '.join(_PARTS)} (default: all)")
    add("--source", required=True, type=Path, help="English, a sentence a line")
    add("--rounds", type=int, default=7, help="of each comparison of speed (default: 7)")
    add("--replicas", type=int, help="as the server's flag")
    about = "give all bundles the same tokenizer, as fine-tunes have (default: one each)"
    add("--one-tokenizer", action="store_true", help=about)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(_PARTS):
        parser.error(f"there is no part {min(unknown)!r}: choose from {', '.join(_PARTS)}")
    if not arguments.source.is_file():
        parser.error(f"--source {arguments.source} is not a file")
    original, inputs = BundleStore().bundle_of(T5, "cpu", "auto"), Inputs(arguments.source)
    gc.freeze()  # a long collection here would be charged to the server
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        how = arguments.rounds, arguments.replicas, arguments.one_tokenizer
        rig = Rig(inputs, original, Path(folder), *how)
        for name in arguments.parts or _PARTS:
            runner.run(_PARTS[name](rig))


if __name__ == "__main__":
    main()
