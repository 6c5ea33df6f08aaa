"""Runs each workload in rounds, and prints ratios, quality and peak memory."""

import argparse
import json
import sys
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from sacrebleu.metrics.bleu import BLEU

from benchmarks.contenders import Octavo, Peer
from benchmarks.workloads import LINES, Workload, read_lines, workloads
from octavo.server.runtime.cpus import usable_cores


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads (default: all)")
    parser.add_argument("--source", required=True, type=Path, help="English, a sentence a line")
    parser.add_argument("--reference", required=True, type=Path, help="the same lines in German")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not (arguments.source.is_file() and arguments.reference.is_file()):
        parser.error("give two files: make bench SOURCE=english.txt REFERENCE=german.txt")
    source, references = read_lines(arguments.source), read_lines(arguments.reference)
    if len(source) != len(references) or len(source) < LINES:
        parser.error(
            f"the files have {len(source)} and {len(references)} lines; "
            f"both need the same {LINES} or more"
        )
    known = workloads(source, references, usable_cores())
    if unknown := set(arguments.names) - set(known):
        parser.error(f"{', '.join(unknown)} is not among {', '.join(known)}")

    rows = [compare(name, known[name], arguments.rounds) for name in arguments.names or known]
    cpu = Path("/proc/cpuinfo").read_text().split("model name")[-1].splitlines()[0].strip("\t :")
    print(
        f"\n{usable_cores()} cores of {cpu}; medians of {arguments.rounds} rounds taken in turn\n"
    )
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("| " + " | ".join(cells) + " |")


def compare(name: str, workload: Workload, rounds: int) -> dict[str, str]:
    settings = min(workload.peer_settings, key=lambda settings: trial(name, workload, settings))
    with Octavo(workload, "fp32") as exact:
        _, expected = exact.run()
    with Octavo(workload) as octavo, Peer(workload, settings) as peer:
        (_, our_answers), (_, their_answers) = octavo.run(), peer.run()  # also the warm-up
        times = [(octavo.run()[0], peer.run()[0]) for _ in range(rounds)]
        memory = octavo.peak_megabytes(), peer.peak_megabytes()
    if workload.task == "chat" and {len(a) for a in our_answers + their_answers} != {
        workload.max_tokens
    }:
        raise SystemExit(f"{name}: not every answer has {workload.max_tokens} tokens")
    ours, theirs = (workload.amount / median(column) for column in zip(*times, strict=True))
    ratios = [their_seconds / our_seconds for our_seconds, their_seconds in times]
    scores = (
        quality(workload, answers, expected) for answers in (our_answers, their_answers, expected)
    )
    row = {
        "workload": f"`{name}`",
        "Octavo": f"{ours:.1f} {workload.unit}",
        "peer": f"{theirs:.1f} ({workload.peer})",
        "ratio (range)": f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})",
        "quality: Octavo, peer, fp32": ", ".join(scores),
        "peak MB: Octavo, peer": f"{memory[0]:.0f}, {memory[1]:.0f}",
    }
    print(*row.values(), json.dumps(settings), sep="  ", file=sys.stderr)
    return row


def trial(name: str, workload: Workload, settings: dict[str, Any]) -> float:
    with Peer(workload, settings) as peer:
        seconds = min(peer.run()[0] for _ in range(3))
    print(
        f"{name}: {workload.peer} {json.dumps(settings)}: {workload.amount / seconds:.1f}",
        file=sys.stderr,
    )
    return seconds


def quality(workload: Workload, answers: list[Any], expected: list[Any]) -> str:
    """BLEU; the lowest cosine with fp32; or the mean number of tokens before one is not fp32's."""
    if workload.task == "translate":
        return f"{BLEU().corpus_score(answers, [workload.references]).score:.2f}"
    if workload.task == "embed":
        return f"{np.min(np.sum(np.multiply(answers, expected), axis=1)):.4f}"
    agreed = [
        next((i for i, (a, b) in enumerate(zip(answer, exact, strict=True)) if a != b), len(exact))
        for answer, exact in zip(answers, expected, strict=True)
    ]
    return f"{mean(agreed):.0f}"


if __name__ == "__main__":
    main()
