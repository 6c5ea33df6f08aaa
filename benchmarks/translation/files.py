"""Whether real files keep their structure, and how the time grows with their size."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from html import escape
from html.parser import HTMLParser
from pathlib import Path

from markdown_it import MarkdownIt

from benchmarks.translation.quality import Lines
from octavo.client import Format
from octavo.client._files.folders import format_of
from octavo.client._files.journal import Journal
from octavo.client._files.parts import PartTranslator

_ROOT = Path(__file__).parents[2]
_READ = "alt", "aria-label", "content", "placeholder", "title", "value"
_SMALL = 100
_WRITERS: dict[Format, Callable[[int, str], str]] = {
    "text": lambda _, line: f"{line}\n",
    "markdown": lambda _, line: f"- {escape(line, quote=False)}\n",
    "po": lambda n, line: (
        f'msgctxt "{n}"\nmsgid {json.dumps(line, ensure_ascii=False)}\nmsgstr ""\n\n'
    ),
}


class _Outline(HTMLParser):
    """Each element with its attributes and the element around it, and all code."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self._open = [""]
        self.found: Counter[object] = Counter()
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.found[self._open[-1], tag, *(each for each in attrs if each[0] not in _READ)] += 1
        self._open += [tag] * (tag not in ("br", "hr", "img", "input", "link", "meta"))

    def handle_endtag(self, tag: str) -> None:
        while tag in self._open and self._open.pop() != tag:
            pass

    def handle_data(self, data: str) -> None:
        if {"code", "pre", "script", "style"} & {*self._open}:
            self.found[data] += 1


def files(lines: Lines) -> None:
    """The README, the docs and each --file, as other parsers read them before and after."""
    for path in [_ROOT / "README.md", *sorted(_ROOT.glob("docs/*.md")), *lines.files]:
        text, format = path.read_text(encoding="utf-8"), format_of(path)
        translation = lines.client.translate(text, target="de", format=format)
        if format == "po":
            command = "msgfmt", "--check", "--statistics", "-o", "/dev/null", "-"
            check = subprocess.run(command, input=translation.text, capture_output=True, text=True)
            verdict = f"msgfmt exits with {check.returncode}: {check.stderr.splitlines()[-1]}"
        else:
            render = MarkdownIt().enable("table").render if format == "markdown" else str
            before, after = (_Outline(render(each)).found for each in (text, translation.text))
            verdict = "the same structure" if before == after else f"DIFFERS by {before - after}"
        kinds = dict(Counter(each.kind for each in translation.warnings))
        print(
            f"  {path.name}: {verdict}; {len(translation.sentences)} sentences, {kinds}", flush=True
        )


def scaling(lines: Lines) -> None:
    """100 lines, and the same ten times, in parts as the command sends them."""
    fields = {"target": "de", "unwrap": False, "glossary": None}
    translator = PartTranslator(lambda: lines.client, fields, patience=0)
    translator.start()
    for format, write in _WRITERS.items():
        seconds = []
        for times in (1, 10):
            # Numbered, so that the prefix cache has none of them.
            numbered = enumerate(lines.source[:_SMALL] * times, 1000 * times + len(format) * 10**5)
            text, start = (
                "".join(write(n, f"{n}: {line}") for n, line in numbered),
                time.perf_counter(),
            )
            for _ in translator.translate(text, format, Journal(None)):
                pass
            seconds.append(time.perf_counter() - start)
        print(f"  {format}: {seconds[1] / seconds[0]:.1f} times as long", flush=True)
