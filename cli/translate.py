"""Translate a file or a folder on a running server, and keep its layout."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from octavo.cli.calling import (
    add_language_arguments,
    add_option_arguments,
    add_server_arguments,
    add_wait_argument,
    call_options,
    explaining_failures,
    open_client,
    printable,
)
from octavo.cli.errors import CommandError
from octavo.cli.output import check_output, check_spared, progress_bar, write_output

if TYPE_CHECKING:
    from rich.progress import Progress

    from octavo.client._files.journal import Journal
    from octavo.client._files.parts import PartTranslator

logger = logging.getLogger(__name__)

_FORMATS = "text", "markdown", "html", "srt", "vtt", "po", "json"
_JOURNAL = ".octavo-progress"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "UTF-8 text, or a folder of such files (default: standard input)"
    add("file", nargs="?", metavar="FILE", default="-", help=about)
    about = "a file, or for a folder, a folder (default: standard output)"
    add("-o", "--output", type=Path, metavar="FILE", help=about)
    add_language_arguments(add)
    add("--format", choices=_FORMATS, type=str.lower, help="default: by the suffix, or else text")
    add("--unwrap", action="store_true", help="join the lines of each paragraph of plain text")
    about = "a CSV or TSV file of terms, each with the translation to use"
    add("--glossary", type=Path, metavar="FILE", help=about)
    add("--strict", action="store_true", help="exit with 1 if there is any warning")
    add_wait_argument(parser)
    add_server_arguments(parser)
    add_option_arguments(parser, for_sentences=True)


def run(arguments: argparse.Namespace) -> None:
    from octavo.cli.glossary import read_glossary
    from octavo.client._files.journal import Journal
    from octavo.client._files.parts import PartTranslator

    fields = {name: getattr(arguments, name) for name in ("source", "target", "unwrap")}
    fields |= call_options(arguments) | {"glossary": None}
    with explaining_failures(arguments):
        outputs, journal_path = _plan(arguments)
        translator = PartTranslator(lambda: open_client(arguments), fields, arguments.wait)
        with closing(translator), progress_bar(arguments.output) as bar:
            first, journal = translator.start(), Journal(journal_path)
            if arguments.glossary:
                languages = first.source or arguments.source or "source", first.target
                translator.fields["glossary"] = read_glossary(arguments.glossary, languages)
                translator.start()
            job = _Job(arguments, translator, journal, bar)
            job.translate_all(outputs)
    if job.failures:
        raise CommandError(f"{job.failures} of {len(outputs)} files were not translated")
    journal.remove()
    if arguments.strict and job.warnings:
        raise CommandError(f"--strict allows no warning, and there were {job.warnings}")


def _plan(arguments: argparse.Namespace) -> tuple[dict[Path | None, Path | None], Path | None]:
    """Each input with its output, where None is the standard one, and the journal's path."""
    from octavo.client._files.folders import plan_folder

    source, output = None if arguments.file == "-" else Path(arguments.file), arguments.output
    if source and source.is_dir():
        if not output:
            raise CommandError(f"{source} is a folder. Name one for its translation with -o.")
        outputs, skipped = plan_folder(source, output)
        if skipped:
            first = printable(str(skipped[0]))
            logger.info("Skipping %d of no known format, such as %s", len(skipped), first)
        check_spared(arguments.glossary, *outputs.values())
        output.mkdir(parents=True, exist_ok=True)
        return dict(outputs.items()), output / _JOURNAL
    if source:
        source.stat()  # a file that is missing is named before any server is called
    if not output:
        return {source: None}, None
    check_output(output, source or Path("/dev/stdin"), arguments.glossary)
    is_stream = output.exists() and (not output.is_file() or output.is_relative_to("/dev"))
    return {source: output}, None if is_stream else output.with_name(f".{output.name}{_JOURNAL}")


class _Job:
    def __init__(
        self,
        arguments: argparse.Namespace,
        translator: "PartTranslator",
        journal: "Journal",
        bar: "Progress",
    ) -> None:
        self._format, self._translator, self._journal = arguments.format, translator, journal
        self._is_folder = arguments.file != "-" and Path(arguments.file).is_dir()
        self._bar, self._task = bar, bar.add_task("Translating")
        self.warnings = self.failures = 0

    def translate_all(self, outputs: dict[Path | None, Path | None]) -> None:
        """In a folder, a file that is refused stops no other."""
        sizes = {source: max(1, source.stat().st_size if source else 0) for source in outputs}
        self._bar.update(self._task, total=sum(sizes.values()))
        for number, (source, output) in enumerate(outputs.items(), 1):
            name = printable(str(source or "Standard input"))
            if self._is_folder:
                self._report(f"{number} of {len(outputs)}: {name}")
            try:
                write_output(self._translate(source, name, sizes[source]), output)
            except _RefusedError as error:
                if not self._is_folder:
                    raise CommandError(f"{name}: {error}") from error
                self._report(f"{name}: {error}")
                self.failures += 1

    def _translate(self, source: Path | None, name: str, size: int) -> Iterator[str]:
        import grpc

        from octavo.client._files.folders import format_of

        text, format = _read(source), self._format or format_of(source or Path())
        try:
            for part in self._translator.translate(text, format, self._journal):
                for line, kind, message in part.warnings:
                    self._report(f"{name}: Line {line}: {message} [{kind}]")
                self.warnings += len(part.warnings)
                self._bar.advance(self._task, size * part.size / max(1, len(text)))
                yield part.text
        except grpc.RpcError as error:
            if error.code() not in (
                grpc.StatusCode.INVALID_ARGUMENT,
                grpc.StatusCode.RESOURCE_EXHAUSTED,
            ):
                raise
            raise _RefusedError(printable(f"{error.code().name}: {error.details()}")) from error

    def _report(self, line: str) -> None:
        print(printable(line), file=sys.stderr)  # which the progress bar makes room for


class _RefusedError(Exception):
    """Of one file."""


def _read(source: Path | None) -> str:
    try:
        text = (source.read_bytes() if source else sys.stdin.buffer.read()).decode()
    except UnicodeDecodeError as error:
        raise _RefusedError(f"it is not UTF-8. Save it as that. ({error})") from error
    except OSError as error:
        raise _RefusedError(error.strerror) from error
    if 4 * text.count("\0") > len(text):  # as UTF-16 has
        raise _RefusedError("it is not UTF-8 text. Save it as that.")
    return text
