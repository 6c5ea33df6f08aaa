"""Runs each workload in rounds, and prints ratios, quality and peak memory."""

import json
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from sacrebleu.metrics.bleu import BLEU

from benchmarks.contenders import Octavo, Peer
from benchmarks.limits import limit_of
from benchmarks.report import PEER_NAMES, Row, draw, print_table
from benchmarks.rounds import rounds_of
from benchmarks.speech.recordings import word_error_rate
from benchmarks.speech.workloads import WORKLOADS as SPEECH_WORKLOADS
from benchmarks.workloads import LARGE_SMOL, Settings, Workload, chosen_workloads, new_parser


def main() -> None:
    parser = new_parser("python -m benchmarks", __doc__)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios")
    arguments, chosen = chosen_workloads(parser, SPEECH_WORKLOADS)
    rows = [row for name, each in chosen.items() for row in compare(name, each, arguments.rounds)]
    print_table(rows, arguments.rounds)
    if arguments.chart:
        draw(rows, arguments.chart)


def compare(name: str, workload: Workload, rounds: int) -> list[Row]:
    """A row for each peer."""
    settings = {
        peer: max(tried, key=partial(trial, name, peer, workload))
        for peer, tried in workload.peers.items()
    }
    with Octavo(replace(workload, kernels="auto", precision="fp32")) as exact:
        _, expected = exact.run()
    with ExitStack() as stack:
        octavo = stack.enter_context(Octavo(workload))
        peers = [stack.enter_context(Peer(peer, workload, each)) for peer, each in settings.items()]
        contenders: list[Octavo | Peer] = [octavo, *peers]
        answers = [each.run()[1] for each in contenders]  # also the warm-up
        is_speech = workload.task == "transcribe"
        limit = None if is_speech else workload.amount / limit_of(workload, octavo.lengths).total
        next_rounds = [rounds_of(each, workload) for each in contenders]
        rates = np.array([[next_round() for next_round in next_rounds] for _ in range(rounds)]).T
        memory = [each.peak_megabytes() for each in contenders]
    if workload.task == "chat" and {*map(len, chain(*answers))} != {workload.max_tokens}:
        raise SystemExit(f"{name}: not every answer has {workload.max_tokens} tokens")
    rows = []
    for number, peer in enumerate(settings, 1):
        scores = [
            quality(workload, each, expected) for each in (answers[0], answers[number], expected)
        ]
        row = Row(
            name,
            PEER_NAMES[peer],
            workload.unit,
            median(rates[0]),
            median(rates[number]),
            (rates[0] / rates[number]).tolist(),
            limit,
            [] if workload.sampling else scores,
            (memory[0], memory[number]),
        )
        print(*row.cells().values(), json.dumps(settings[peer]), sep="  ", file=sys.stderr)
        rows.append(row)
    return rows


def trial(name: str, peer: str, workload: Workload, settings: Settings) -> float:
    with Peer(peer, workload, settings) as running:
        if not workload.audio_seconds:  # whose runs are long, and gain nothing from a warm-up
            running.run()
        next_round = rounds_of(running, workload)
        is_long = workload.is_live or workload.model == LARGE_SMOL or workload.audio_seconds
        rate = max(next_round() for _ in range(1 if is_long else 2))
    print(f"{name}: {peer} {json.dumps(settings)}: {rate:.2f}", file=sys.stderr)
    return rate


def quality(workload: Workload, answers: list[Any], expected: list[Any]) -> str:
    """BLEU; word errors; the lowest cosine with fp32; or the mean tokens before one is not its."""
    if workload.task == "transcribe":
        return f"{word_error_rate(workload.references, answers):.1f}%"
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
