"""Where a long command's result goes, and the bar that shows how far it has come."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from octavo.cli.calling import printable
from octavo.cli.errors import CommandError

if TYPE_CHECKING:
    from rich.progress import Progress


def check_output(output: Path, *sources: Path | None) -> None:
    for source in sources:
        check_spared(source, output)
    if output.is_dir() or not output.parent.is_dir():
        raise CommandError(f"{output} must name a file in a folder that exists")


def check_spared(source: Path | None, *outputs: Path) -> None:
    for output in outputs:
        if source and source.is_file() and output.exists() and output.samefile(source):
            raise CommandError(f"{output} is the input. Choose another file for the result.")


@contextmanager
def progress_bar(output: Path | None) -> Iterator["Progress"]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    # On a terminal the result itself shows the progress.
    hidden = not console.is_terminal or (not output and sys.stdout.isatty())
    with Progress(console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        yield bar


def write_output(parts: Iterable[str], output: Path | None) -> None:
    if output:  # at the end, so that a failure leaves an older file as it was
        data = "".join(parts).encode()
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(data)
        return
    for part in parts:
        shown = printable(part.replace("\r\n", "\n")) if sys.stdout.isatty() else part
        print(shown, end="", flush=True)
