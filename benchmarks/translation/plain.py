"""Plain text on this Octavo and on another, such as an earlier commit's."""

import time
from statistics import median

from benchmarks.processes import Server
from benchmarks.translation.quality import LINES, Lines
from octavo.client import Client

_ROUNDS = 5


def plain(lines: Lines) -> None:
    """The lines whose translation differs from --other's, and the speed on 300 of the rest."""
    if not lines.other:
        print("  skipped, as there is no --other")
        return
    flags = lines.model, "--no-prefix-cache"
    with (
        Server(*flags) as this,
        Server(*flags, program=[lines.other]) as other,
        Client(this.address) as ours,
        Client(other.address) as theirs,
    ):
        sides = [lines._replace(client=client) for client in (ours, theirs)]
        new, old = (side.translate(lines.source)[0] for side in sides)
        same = []
        for source, before, after in zip(lines.source, old, new, strict=True):
            same += [source] * (before == after)
            if before != after:
                print(f"  {source}\n    - {before}\n    + {after}")
        print(f"  {len(same)} of {len(new)} are the same")
        print(f"  BLEU {lines.bleu(old):.2f} there, and {lines.bleu(new):.2f} here")
        ratios = []
        for number in range(_ROUNDS):
            seconds = {n: _time(sides[n], same[:LINES]) for n in ((0, 1), (1, 0))[number % 2]}
            ratios.append(seconds[1] / seconds[0])
    print(f"  {median(ratios):.3f} times as fast ({min(ratios):.2f} to {max(ratios):.2f})")


def _time(side: Lines, source: list[str]) -> float:
    start = time.perf_counter()
    side.translate(source)
    return time.perf_counter() - start
