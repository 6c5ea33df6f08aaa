"""Runs each workload in rounds, and prints ratios, quality and peak memory."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from sacrebleu.metrics.bleu import BLEU

from benchmarks.contenders import Octavo, Peer
from benchmarks.limits import limit_of
from benchmarks.report import Row, draw, print_table
from benchmarks.rounds import rounds_of
from benchmarks.workloads import Workload, chosen_workloads, new_parser


def main() -> None:
    parser = new_parser("python -m benchmarks", __doc__)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios")
    arguments, chosen = chosen_workloads(parser)
    rows = [compare(name, workload, arguments.rounds) for name, workload in chosen.items()]
    print_table(rows, arguments.rounds)
    if arguments.chart:
        draw(rows, arguments.chart)


def compare(name: str, workload: Workload, rounds: int) -> Row:
    settings = max(workload.peer_settings, key=lambda settings: trial(name, workload, settings))
    with Octavo(replace(workload, kernels="auto"), "fp32") as exact:
        _, expected = exact.run()
    with Octavo(workload) as octavo, Peer(workload, settings) as peer:
        (_, our_answers), (_, their_answers) = octavo.run(), peer.run()  # also the warm-up
        limit = workload.amount / limit_of(workload, octavo.lengths).total
        our_round, their_round = rounds_of(octavo, workload), rounds_of(peer, workload)
        rates = [(our_round(), their_round()) for _ in range(rounds)]
        memory = octavo.peak_megabytes(), peer.peak_megabytes()
    if workload.task == "chat" and {len(a) for a in our_answers + their_answers} != {
        workload.max_tokens
    }:
        raise SystemExit(f"{name}: not every answer has {workload.max_tokens} tokens")
    ours, theirs = (median(column) for column in zip(*rates, strict=True))
    scores = [quality(workload, each, expected) for each in (our_answers, their_answers, expected)]
    ratios = [our_rate / their_rate for our_rate, their_rate in rates]
    row = Row(name, workload.unit, ours, theirs, ratios, limit, scores, memory)
    print(*row.cells().values(), json.dumps(settings), sep="  ", file=sys.stderr)
    return row


def trial(name: str, workload: Workload, settings: dict[str, Any]) -> float:
    with Peer(workload, settings) as peer:
        peer.run()
        next_round = rounds_of(peer, workload)
        rate = max(next_round() for _ in range(1 if workload.is_live else 2))
    print(f"{name}: {workload.peer} {json.dumps(settings)}: {rate:.2f}", file=sys.stderr)
    return rate


def quality(workload: Workload, answers: list[Any], expected: list[Any]) -> str:
    """BLEU; the lowest cosine with fp32; or the mean number of tokens before one is not fp32's."""
    if workload.task in ("translate", "summarize"):  # summaries are scored against fp32's
        return f"{BLEU().corpus_score(answers, [workload.references or expected]).score:.2f}"
    if workload.task == "embed":
        return f"{np.min(np.sum(np.multiply(answers, expected), axis=1)):.4f}"
    agreed = [
        next((i for i, (a, b) in enumerate(zip(answer, exact, strict=True)) if a != b), len(exact))
        for answer, exact in zip(answers, expected, strict=True)
    ]
    return f"{mean(agreed):.0f}"


if __name__ == "__main__":
    main()
