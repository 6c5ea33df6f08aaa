"""Write down what a recording says, as text, JSON or subtitles, on a running server."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from octavo.cli.calling import add_server_arguments, connect, printable, show_warnings
from octavo.cli.errors import CommandError
from octavo.cli.output import check_output, progress_bar, write_output

if TYPE_CHECKING:
    from rich.progress import Progress

    from octavo.client import Transcript

_FORMATS = "text", "json", "srt", "vtt"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "WAV, FLAC, MP3, Ogg, M4A, WebM, or an MP4 or MKV video; - is standard input"
    add("file", metavar="FILE", help=about)
    add("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    about = "default: by the output's suffix, or else text"
    add("--format", choices=_FORMATS, type=str.lower, help=about)
    add("--language", help="what is spoken, such as de or German (default: it is detected)")
    add("--translate", action="store_true", default=None, help="write it in English")
    add("--prompt", metavar="TEXT", help="text in the style wanted, with the spelling of names")
    add("--num-beams", type=int, metavar="N", help="search with this many beams")
    add("--temperature", type=float, metavar="X", help="of each window's first try (default: 0)")
    about = "a segment for each window, for a model that was trained without timestamps"
    add("--no-timestamps", dest="timestamps", action="store_false", help=about)
    about = "do not try a window again where it loops or is unsure"
    add("--no-fallback", dest="fallback", action="store_false", help=about)
    add("--strict", action="store_true", help="exit with 1 if there is any warning")
    add_server_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from octavo.client._speech import RECORDING_SUFFIXES, SpeechArguments

    source = None if arguments.file == "-" else Path(arguments.file)
    output = None if arguments.output == Path("-") else arguments.output
    if output:
        if output.suffix.lower() in RECORDING_SUFFIXES:
            raise CommandError(
                f"{output} is a recording's name. Write to a .txt, .json, .srt or .vtt"
            )
        check_output(output, source or Path("/dev/stdin"))
    suffix = output.suffix.lower().removeprefix(".") if output else ""
    kind = arguments.format or (suffix if suffix in _FORMATS else "text")
    names = *SpeechArguments.__annotations__, "model", "timeout", "priority"
    options: Any = {name: getattr(arguments, name) for name in names}
    heard: list[Transcript] = []
    with connect(arguments) as client, progress_bar(output) as bar:
        parts = client.transcribe_stream(source or sys.stdin.buffer, **options)
        write_output(_written(_following(parts, heard, bar), kind), output)
    if not any(part.segments for part in heard):
        print(f"No speech was found in {heard[-1].duration:.1f} s.", file=sys.stderr)
    elif not arguments.language and kind != "json":
        print(printable(f"Heard as {heard[-1].language}. --language sets it."), file=sys.stderr)
    if arguments.strict and (count := sum(len(part.warnings) for part in heard)):
        raise CommandError(f"--strict allows no warning, and there were {count}")


def _following(
    parts: Iterable["Transcript"], heard: list["Transcript"], bar: "Progress"
) -> Iterator["Transcript"]:
    task = bar.add_task("Transcribing", total=None)
    for part in parts:
        heard.append(part)
        show_warnings(part.warnings)
        bar.update(task, total=part.duration, completed=part.position)
        yield part


def _written(parts: Iterator["Transcript"], kind: str) -> Iterator[str]:
    from octavo.server.speech.subtitles import write_subtitles

    parts = chain([next(parts)], parts)  # so that a refusal comes before any header
    segments = (segment for part in parts for segment in part.segments)
    if kind == "text":
        yield from (" ".join(segment.text.split()) + "\n" for segment in segments)
    elif kind == "json":
        every = [*map(dataclasses.asdict, parts)]
        whole = every[-1] | {"text": "".join(part["text"] for part in every)}
        for name in ("segments", "warnings"):
            whole[name] = [each for part in every for each in part[name]]
        del whole["position"]
        yield json.dumps(whole, ensure_ascii=False) + "\n"
    else:
        yield from write_subtitles(segments, kind)
