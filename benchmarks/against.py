"""Runs each workload in turn on this Octavo and on another, such as an earlier commit's."""

from pathlib import Path
from statistics import median

from benchmarks.contenders import Octavo
from benchmarks.rounds import rounds_of
from benchmarks.workloads import chosen_workloads, new_parser


def main() -> None:
    parser = new_parser("python -m benchmarks.against", __doc__)
    parser.add_argument("--other", required=True, type=Path, help="the other's `octavo` program")
    arguments, chosen = chosen_workloads(parser)
    for name, workload in chosen.items():
        with Octavo(workload) as this, Octavo(workload, program=[str(arguments.other)]) as other:
            (_, ours), (_, theirs) = this.run(), other.run()  # also the warm-up
            rounds = rounds_of(this, workload), rounds_of(other, workload)
            ratios = []
            for number in range(arguments.rounds):
                rates = {side: rounds[side]() for side in ((0, 1), (1, 0))[number % 2]}
                ratios.append(rates[0] / rates[1])
        answers = "the same" if repr(ours) == repr(theirs) else "other"
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(
            f"{name}: {median(ratios):.3f} times as fast ({spread}), {answers} answers", flush=True
        )


if __name__ == "__main__":
    main()
