"""Counts a step's launches, copies, allocations and waits, with no GPU."""

import argparse

from gpu_trace.tracing import CAPABILITIES, MODELS, bundle, observe, precisions_on, speech_bundle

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
                show(
                    f"sm{capability} {model} {precision}", observe("steps", folders, capability)[0]
                )
                if arguments.full_size:
                    taken = observe("start", folders, capability)[0]["bytes"]
                    print(f"  It starts in {taken / 1e9:.1f} GB, before its cache.", flush=True)
        for precision in precisions_on(capability):
            (steps,) = observe("speech_steps", [speech_bundle(precision)], capability)
            show(f"sm{capability} whisper {precision}", steps)


def show(title, steps):
    print(f"\n{title:28}", *(f"{name:>11}" for name in _COLUMNS.values()), "   bytes up")
    for step, seen in steps.items():
        counts = [seen["counts"].get(name, 0) for name in _COLUMNS]
        print(f"  {step:26}", *(f"{each:11,}" for each in (*counts, seen["bytes"]["upload"])))


if __name__ == "__main__":
    main()
