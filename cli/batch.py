"""Run each line of a JSON Lines file on a running server, and write the results in order."""

import argparse
from pathlib import Path

from octavo.cli.calling import (
    add_language_arguments,
    add_option_arguments,
    add_server_arguments,
    add_wait_argument,
    call_options,
    explaining_failures,
    up_to,
)

TASKS = (
    *("generate", "chat", "translate", "score", "embed", "classify"),
    *("rerank", "tag", "answer", "fill_mask", "tokenize"),
)
_DEFAULTS = "task", "target", "source", "labels", "prompt_name", "dimensions", "top_n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="IN", help="an object or a string on each line; - for standard input")
    about = "a job that was stopped goes on in this file (default: standard output)"
    add("-o", "--output", type=Path, metavar="OUT", help=about)
    about = "the most lines that are at the server at once (default: 256)"
    add("--concurrency", type=up_to(10_000, int), default=256, metavar="N", help=about)
    add_wait_argument(parser)

    add = parser.add_argument_group("defaults for each line").add_argument
    about = f"one of {', '.join(TASKS)} (default: the model's first, or with --target, translate)"
    add("--task", choices=TASKS, metavar="TASK", help=about)
    add_language_arguments(add)
    about = "to classify by, on an entailment model; may be repeated"
    add("--label", dest="labels", action="append", metavar="TEXT", help=about)
    add("--prompt-name", metavar="NAME", help="an embedding model's prompt, such as query")
    add("--dimensions", type=int, metavar="N", help="keep so many of an embedding's numbers")
    add("--top-n", type=int, metavar="N", help="keep so many of the reranked documents")
    add_server_arguments(parser, priority="low")
    add_option_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from octavo.cli.batch_job import run_job

    given = call_options(arguments) | {name: getattr(arguments, name) for name in _DEFAULTS}
    del given["timeout"]
    flags = {name: each for name, each in given.items() if each is not None and each is not False}
    with explaining_failures(arguments):
        run_job(arguments, flags)
