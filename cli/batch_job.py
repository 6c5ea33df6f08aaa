"""Runs the job that `octavo batch` was asked for, and shows how it goes."""

import argparse
import asyncio
import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from octavo.cli.calling import printable, read_tls
from octavo.cli.errors import CommandError
from octavo.client._connection import open_channel
from octavo.client._files.batch import BatchJob, Connection, Settings
from octavo.client._files.batch_input import BatchInput, open_input
from octavo.client._files.batch_output import Output, Tally, open_output

_SOME_LINES_FAILED = 3  # the exit status. 1 means that the job stopped before its end.


def run_job(arguments: argparse.Namespace, flags: Mapping[str, Any]) -> None:
    settings = Settings(flags, arguments.concurrency, arguments.timeout, arguments.wait)
    is_piped, output = arguments.file == "-", arguments.output
    with ExitStack() as stack:
        file = (
            sys.stdin.buffer if is_piped else stack.enter_context(Path(arguments.file).open("rb"))
        )
        if output and output.is_file() and os.path.samestat(os.fstat(file.fileno()), output.stat()):
            raise CommandError(f"{output} is the input. Choose another file for the results.")
        name = "Standard input" if is_piped else printable(arguments.file)
        tally = asyncio.run(_run(arguments, settings, stack.enter_context(open_input(file, name))))
    _report(_summary(tally))
    if tally.errors:
        sys.exit(_SOME_LINES_FAILED)


async def _run(arguments: argparse.Namespace, settings: Settings, source: BatchInput) -> Tally:
    # With no retries of gRPC's, since the job must see each refusal to ease off.
    connect = partial(open_channel, grpc.aio, arguments.server, 0, read_tls(arguments))
    connection, path = Connection(connect, arguments.api_key), arguments.output
    try:
        job = BatchJob(connection, await connection.list_models(settings.timeout), settings)
        opening = open_output(path) if path else nullcontext(Output(sys.stdout.buffer))
        with opening as output, _progress(path) as bar:
            await job.run(source, output, partial(_show, bar, source.count))
            return output.tally
    finally:
        await connection.close()


def _progress(output: Path | None) -> Progress:
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        # On a terminal the results themselves show the progress.
        disable=not console.is_terminal or (not output and sys.stdout.isatty()),
    )


def _show(bar: Progress, total: int, tally: Tally) -> None:
    about = f"{tally.errors:,} failed" if tally.errors else ""
    if bar.task_ids:
        bar.update(bar.task_ids[0], completed=tally.lines, description=about)
        return
    bar.add_task(about, total=total, completed=tally.lines)
    if tally.lines:
        _report(f"An earlier run has done {tally.lines:,} of the {total:,} lines.")


def _summary(tally: Tally) -> str:
    lines = f"{tally.lines:,} line{'s' * (tally.lines != 1)}"
    warned = f", {tally.with_warnings:,} with warnings" if tally.with_warnings else ""
    first = f" The first is {tally.first_error}" if tally.first_error else ""
    return f"{lines}: {tally.lines - tally.errors:,} done{warned}, {tally.errors:,} failed.{first}"


def _report(line: str) -> None:
    print(printable(line), file=sys.stderr)  # which the progress bar makes room for
