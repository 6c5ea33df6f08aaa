"""Counts a step's launches, copies, allocations and waits, with no GPU."""

import argparse

from gpu_trace.tracing import CAPABILITIES, MODELS, bundle, observe, precisions_on

_COLUMNS = {
    "launch": "launches",
    "launch outside a replay": "unreplayed",
    "upload": "uploads",
    "download": "downloads",
    "allocation": "allocations",
    "wait": "waits",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m gpu_trace", description=__doc__)
    add = parser.add_argument
    add(
        "--sm",
        type=int,
        nargs="+",
        choices=CAPABILITIES,
        default=CAPABILITIES,
        help="as 75 for 7.5",
    )
    add("--full-size", action="store_true", help="real widths too, which takes minutes and 12 GB")
    arguments = parser.parse_args()
    for capability in arguments.sm:
        for model in MODELS:
            for precision in precisions_on(capability):
                folders = [bundle(model, precision, arguments.full_size)]
                title = f"sm{capability} {model} {precision}"
                print(
                    f"\n{title:28}", *(f"{name:>11}" for name in _COLUMNS.values()), "   bytes up"
                )
                for step, seen in observe("steps", folders, capability)[0].items():
                    counts = [seen["counts"].get(name, 0) for name in _COLUMNS]
                    figures = (f"{each:11,}" for each in (*counts, seen["bytes"]["upload"]))
                    print(f"  {step:26}", *figures)
                if arguments.full_size:
                    taken = observe("start", folders, capability)[0]["bytes"]
                    print(f"  It starts in {taken / 1e9:.1f} GB, before its cache.", flush=True)


if __name__ == "__main__":
    main()
