"""Continue, translate or summarize a prompt on a running server."""

import argparse
import dataclasses
import json
import sys

from octavo.cli.calling import add_call_arguments, call_options, connect, show, show_warnings
from octavo.cli.errors import CommandError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="?", help="the prompt (default: standard input)")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--stream", action="store_true", help="print text as it is made")
    form.add_argument("--json", action="store_true", help="print the whole result as JSON")
    add_call_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    prompt = _read_standard_input() if arguments.prompt is None else arguments.prompt
    with connect(arguments) as client:
        if arguments.stream:
            for chunk in client.stream(prompt, **call_options(arguments)):
                show_warnings(chunk.warnings)
                show(chunk.text)
            print()
            return
        result = client.generate(prompt, **call_options(arguments))
    show_warnings(result.warnings)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(result), ensure_ascii=False))
    else:
        show(result.text, end="\n")


def _read_standard_input() -> str:
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as file:
            return file.read().rstrip("\n")
    except UnicodeDecodeError as error:
        raise CommandError(f"Standard input is not UTF-8: {error}") from error
