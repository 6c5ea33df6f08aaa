"""Load-test a running server, or find the highest rate that it holds."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from octavo.cli.calling import (
    add_call_arguments,
    add_language_arguments,
    explaining_failures,
    up_to,
)
from octavo.cli.errors import CommandError

_TASKS = ["generate", "chat", "translate", "transcribe", "embed", "classify", "tag", "answer"]
_MOST_CALLS = 10_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to send").add_argument
    about = "text, JSON, CSV or TSV (default: random words); or a recording, or a folder of them"
    add("file", nargs="?", type=Path, help=about)
    add("--task", choices=_TASKS, help="default: the model's first")
    add_language_arguments(add)
    add("--language", help="that the recordings are in (default: it is detected)")
    add("--column", action="append", metavar="NAME", help="a column or field; twice for a pair")
    add("--prefix", default="", metavar="TEXT", help="put this before every text")
    add("--input-tokens", type=_lengths, metavar="N[-M]", help="of random prompts (default: 128)")
    add("--batch-size", type=up_to(1024, int), default=1, metavar="N", help="prompts in a call")
    add("--ignore-eos", action="store_true", help="always generate --max-tokens")
    add("--no-stream", action="store_true", help="call Generate, which gives only total times")

    group = parser.add_argument_group("how much")
    add = group.add_mutually_exclusive_group().add_argument
    add("--concurrency", type=up_to(10_000, int), metavar="N", help="open calls (default: 8)")
    add("--rate", type=up_to(100_000), metavar="X", help="Poisson arrivals a second")
    add("--sweep", action="store_true", help="find the highest rate that meets the targets")
    add, seconds = group.add_argument, up_to(86_400)
    add("--duration", type=seconds, metavar="SECONDS", help="of a run or a trial (default: 20)")
    add("--calls", type=up_to(_MOST_CALLS, int), metavar="N", help="stop after this many")

    add = parser.add_argument_group("targets and reports").add_argument
    add("--target-first-token", type=seconds, metavar="SECONDS", help="to a call's first token")
    add("--target-token-gap", type=seconds, metavar="SECONDS", help="a call's mean gap")
    add("--target-total", type=seconds, metavar="SECONDS", help="to a call's end")
    about = "of the calls must meet them (default: 99)"
    add("--target-percent", type=up_to(100), default=99.0, metavar="X", help=about)
    add("--json", type=Path, metavar="FILE", help="write the figures here")
    add("--plot", type=Path, metavar="FILE", help="draw a sweep as .png, .svg or .pdf")
    add_call_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from octavo.cli.load_test import load_test

    _check(arguments)
    with explaining_failures(arguments):
        load_test(arguments)


def _check(arguments: argparse.Namespace) -> None:
    """Whatever would spoil the end of a long test."""
    targets = arguments.target_first_token, arguments.target_token_gap, arguments.target_total
    plot, outputs = arguments.plot, [path for path in (arguments.json, arguments.plot) if path]
    faults = {
        "--sweep needs a target, such as --target-total 2": arguments.sweep and not any(targets),
        "A sweep's trials last for --duration, not --calls": arguments.sweep and arguments.calls,
        "--input-tokens is for random prompts, not a file": arguments.file
        and arguments.input_tokens,
        "--plot draws a --sweep": plot and not arguments.sweep,
        "--plot must end in .png, .svg or .pdf": plot
        and plot.suffix.lower() not in (".png", ".svg", ".pdf"),
        "--plot needs Octavo's [plot] extra": plot and not find_spec("matplotlib"),
        "--json and --plot need files of their own, in folders that exist": any(
            path.is_dir()
            or not path.parent.is_dir()
            or (arguments.file and path.resolve() == arguments.file.resolve())
            for path in outputs
        ),
    }
    for message, holds in faults.items():
        if holds:
            raise CommandError(message)


def _lengths(text: str) -> range:
    least, _, most = text.partition("-")
    if not (least.isdecimal() and (most or least).isdecimal() and int(least) <= int(most or least)):
        raise argparse.ArgumentTypeError(
            "must be a length, such as 128, or a range, such as 64-256"
        )
    return range(int(least), int(most or least) + 1)
