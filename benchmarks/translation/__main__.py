"""Measures translation with spans, glossaries and formats, on t5-small into German."""

import argparse
from pathlib import Path

from benchmarks.processes import Server
from benchmarks.translation.files import files, scaling
from benchmarks.translation.plain import plain
from benchmarks.translation.quality import Lines, glossary, spans, tags
from benchmarks.translation.ways import ways
from octavo.client import Client

_PARTS = {each.__name__: each for each in (spans, tags, ways, glossary, files, scaling, plain)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.translation", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(_PARTS)} (default: all)")
    parser.add_argument("--source", required=True, type=Path, help="English, a sentence a line")
    parser.add_argument("--reference", required=True, type=Path, help="the same lines in German")
    parser.add_argument("--file", action="append", type=Path, default=[], help="one more to check")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--other", help="the `octavo` program that plain text is compared with")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - _PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    paths = arguments.source, arguments.reference
    source, references = (path.read_text(encoding="utf-8-sig").splitlines() for path in paths)
    with Server(arguments.model) as server, Client(server.address) as client:
        for name in arguments.parts or _PARTS:
            print(f"{name}: {_PARTS[name].__doc__}", flush=True)
            _PARTS[name](
                Lines(client, source, references, arguments.file, arguments.model, arguments.other)
            )


if __name__ == "__main__":
    main()
