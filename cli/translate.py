"""Translate a text file on a running server, and keep its layout."""

import argparse
import io
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from octavo.cli.calling import (
    add_option_arguments,
    add_server_arguments,
    call_options,
    connect,
    printable,
)
from octavo.cli.errors import CommandError

if TYPE_CHECKING:
    from octavo.client import Client

logger = logging.getLogger(__name__)

_CHARACTERS_A_CALL = 16_000  # about 130 sentences: a full batch, and seconds of work


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", default="-", help="UTF-8 text (default: standard input)")
    add("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    add("--target", metavar="LANGUAGE", help="such as de; needed where the model has several")
    add("--source", metavar="LANGUAGE", help="needed where several lead to that target")
    add_server_arguments(parser)
    add_option_arguments(parser, for_sentences=True)


def run(arguments: argparse.Namespace) -> None:
    text, output = _read(arguments.file), arguments.output
    if output and arguments.file != "-" and output.exists() and output.samefile(arguments.file):
        raise CommandError(f"{output} is the input. Choose another file for the translation.")
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise CommandError(f"{output} must name a file in a folder that exists")
    with connect(arguments) as client:
        parts = _translate(client, text, arguments)
        if output:  # written at the end, so that a failure leaves an older file as it was
            output.write_bytes("".join(parts).encode())
            return
        for part in parts:
            shown = printable(part.replace("\r\n", "\n")) if sys.stdout.isatty() else part
            print(shown, end="", flush=True)


def _read(file: str) -> str:
    try:
        return (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode()
    except UnicodeDecodeError as error:
        name = "Standard input" if file == "-" else file
        raise CommandError(f"{name} is not UTF-8. Save it as that. ({error})") from error


def _translate(client: "Client", text: str, arguments: argparse.Namespace) -> Iterator[str]:
    from rich.console import Console
    from rich.progress import Progress

    console, lines = Console(stderr=True), io.StringIO(text, newline="")
    options = call_options(arguments) | {"source": arguments.source, "target": arguments.target}
    client.translate("", **options)  # even an empty file is refused for a language that is lacking
    # On a terminal the translation itself shows the progress.
    hidden = not console.is_terminal or (not arguments.output and sys.stdout.isatty())
    with Progress(console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        task, first_line = bar.add_task("Translating", total=len(text)), 1
        while part := "".join(lines.readlines(_CHARACTERS_A_CALL)):
            translation = client.translate(part, **options)
            for sentence in translation.sentences:
                if sentence.finish_reason == "length":
                    line = first_line + part.count("\n", 0, sentence.source_start)
                    logger.warning("Line %d: a translation was cut at its max tokens", line)
            first_line += part.count("\n")
            bar.advance(task, len(part))
            yield translation.text
