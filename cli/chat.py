"""Talk to a chat model on a running server."""

import argparse
import sys

from octavo.cli.calling import add_call_arguments, call_options, connect, show, show_warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--system", metavar="TEXT", help="the system message")
    add_call_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    messages = [{"role": "system", "content": arguments.system}] if arguments.system else []
    options = call_options(arguments)
    with connect(arguments) as client:
        client.list_models(timeout=arguments.timeout)  # fails now, not after the first question
        if sys.stdin.isatty():
            import readline  # noqa: F401  (gives `input` editing and history)

            print("Ctrl-D ends the chat.", file=sys.stderr)
        while (question := _ask()) is not None:
            if not question.strip():
                continue
            messages.append({"role": "user", "content": question})
            answer = ""
            # A beam search has nothing to show until it ends.
            searches = (arguments.num_beams or 1) > 1
            for chunk in (
                [client.generate(messages=messages, **options)]
                if searches
                else client.stream(messages=messages, **options)
            ):
                show_warnings(chunk.warnings)
                show(chunk.text)
                answer += chunk.text
            print()
            messages.append({"role": "assistant", "content": answer})


def _ask() -> str | None:
    try:
        return input("> " if sys.stdin.isatty() else "")
    except EOFError:
        return None
