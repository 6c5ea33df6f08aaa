"""Markdown, as CommonMark with GitHub's extensions: the text of paragraphs, headings and cells."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyromark
from pyromark import Options

from octavo.model.errors import InputError
from octavo.server.documents.blocks import LINE_END, Block, Document
from octavo.server.documents.pages import read_html_between
from octavo.server.documents.passages import MARK, Mark, Passage, PassageBuilder
from octavo.server.documents.tags import TagPairs
from octavo.server.documents.wrapping import lead_of, wrapping_of
from octavo.server.text.sentences import LETTER
from octavo.server.warnings import CallWarning

_OPTIONS = (
    Options.ENABLE_TABLES
    | Options.ENABLE_FOOTNOTES
    | Options.ENABLE_STRIKETHROUGH
    | Options.ENABLE_TASKLISTS
    | Options.ENABLE_HEADING_ATTRIBUTES
    | Options.ENABLE_MATH
    | Options.ENABLE_GFM
)
# The parser's own option would also take any two rules further down for front matter.
_FRONT_MATTER = re.compile(
    r"(---|\+\+\+)[ \t]*\r?\n(?=.*\S)(?s:.*?)^(?:\1|\.\.\.)[ \t\r]*$", re.MULTILINE
)
# Not CommonMark: the admonitions of MkDocs and Docusaurus, and the lines of a template.
_DIRECTIVE = re.compile(r":::|!!! |\?\?\?\+? |=== |\{%.*%\}$|\{\{[<%].*\}\}$")
_PAIRS = {"Emphasis": 1, "Strong": 2, "Strikethrough": 1, "Link": 1, "Image": 2}  # opening lengths
_SPANS = "Code", "InlineMath", "DisplayMath", "FootnoteReference"
_INLINE = {"Text", "SoftBreak", "HardBreak", "InlineHtml", *_SPANS, *_PAIRS}
_INDENT = re.compile(r"[ \t>]*")
_SPECIAL = re.compile(r"[\\`*\[\]<~]|(?<![^\W_])_|_(?![^\W_])|\$(?=.*\$)|(?<= )#(?=#*$)")
_BLOCK_SIGN = re.compile(r"^(\d{1,9}(?=[.)](?: |$))|(?=[-+](?: |$)|[#>]|[-=]+ *$))")
_STARTS_BLOCK = re.compile(r"[-+#>=|:<~]|[*_]+$|```|\$\$|\[\^|\d+[.)]$")


class _Event(NamedTuple):
    side: str  # Start, End, or empty for what has no content
    name: str
    value: Any
    start: int = 0
    end: int = 0


def read_markdown(document: Document) -> Iterator[Block]:
    document.check_markup("*_[<`|\n")
    run: list[_Event] = []
    holder, quotes = "", 0
    for event in _events(document):
        if event.name in _INLINE:
            if holder not in ("CodeBlock", "HtmlBlock"):
                run.append(event)
            continue
        if any(each.name == "Text" for each in run):
            yield _Inline(document.text, run, holder == "TableCell").block()
        run = []
        if event.side:
            holder = event.name if event.side == "Start" else ""
            quotes += (event.name == "BlockQuote") * (1 if holder else -1)
        if event[:2] == ("Start", "HtmlBlock"):
            yield from _html_blocks(document, event.start, event.end, is_quoted=quotes > 0)


def _html_blocks(document: Document, start: int, end: int, is_quoted: bool) -> Iterator[Block]:
    """Markdown takes any such block, whether HTML would or not."""
    source = document.text[start:end]
    if not (is_quoted and LINE_END.search(source.rstrip())):  # its lines would start with >
        with suppress(InputError):
            return read_html_between(document, start, end)
    if source.startswith("<!--") or not LETTER.search(re.sub("<[^<>]*>", "", source)):
        return iter(())
    problem = "a block of HTML is quoted or malformed, so it is kept as it was"
    warning = CallWarning("untranslated", problem, start, end)
    return iter([Block(start, end, [], lambda _: source, warnings=[warning])])


def _events(document: Document) -> Iterator[_Event]:
    front = _FRONT_MATTER.match(document.text, document.start)
    shift = front.end() if front else document.start
    text = document.text[shift:]
    # The parser counts bytes. Each that continues a character is one too many.
    extra = np.flatnonzero(np.frombuffer(text.encode(), np.uint8) >> 6 == 2)
    for event, place in pyromark.events_with_range(text, options=_OPTIONS):
        start, end = place["start"], place["end"]
        before, within = extra.searchsorted((start, end)).tolist() if len(extra) else (0, 0)
        yield _Event(*_unpack(event), shift + start - before, shift + end - within)


def _unpack(event: Any) -> tuple[str, str, Any]:
    name, value = (event, None) if isinstance(event, str) else next(iter(event.items()))
    return (name, *_unpack(value)[1:]) if name in ("Start", "End") else ("", name, value)


class _Inline:
    """One run of text, with its emphasis, links and code."""

    def __init__(self, file: str, events: list[_Event], is_cell: bool) -> None:
        self._file, self._is_cell = file, is_cell
        start = events[0].start
        self._builder = PassageBuilder(start - (file[start - 1 : start] == "\\"), file)
        self._pairs = TagPairs(self._builder.marks)
        self._definitions = ""  # of its references, for it to be parsed by itself
        self._links: list[Any] = []
        for event, following in zip(events, [*events[1:], None], strict=True):
            self._add(event, following)

    def block(self) -> Block:
        builder, passage = self._builder, self._builder.passage()
        line_break = passage.offsets[builder.line_breaks[0]] if builder.line_breaks else None
        wrapping = wrapping_of(self._file, builder.start, builder.end, line_break)
        passage = passage.marked(self._directives(passage))

        def write(texts: Sequence[str]) -> str | None:
            text = self._escape(passage, texts[0])
            before = self._structure(self._file[builder.start : builder.end])
            for each in (text, _spaced(passage, text)):
                written = wrapping.apply(passage, each, lambda word: not _STARTS_BLOCK.match(word))
                if self._structure(written) == before:
                    return written
            return None

        return Block(builder.start, builder.end, [passage], write)

    def _directives(self, passage: Passage) -> Iterator[tuple[int, int, Mark]]:
        """Each such line is kept, with the line ends around it."""
        done = 0
        for before, after in pairwise([-1, *self._builder.line_breaks, len(passage.text)]):
            line = passage.text[before + 1 : after]
            if _DIRECTIVE.match(line) and not MARK.search(line):
                start, done = max(done, before), min(after + 1, len(passage.text))
                written = self._file[passage.offsets[start] : passage.offsets[done]]
                yield start, done, Mark("break", written)

    def _add(self, event: _Event, following: _Event | None) -> None:
        builder, file, (side, name, value, start, end) = self._builder, self._file, event
        if name in ("SoftBreak", "HardBreak"):
            limit = following.end if following and following.side == "End" else None
            limit = limit or (following.start if following else end)
            end += len(indent[0]) if (indent := _INDENT.match(file, end, limit)) else 0
        elif side == "Start":
            end = start + _PAIRS[name] + file.startswith("~~", start)
        written = file[builder.end : end]
        if self._links and self._links[-1]["link_type"] in ("Autolink", "Email") and side != "End":
            return
        if name == "Text":
            builder.add(value, end)
        elif name == "InlineMath" and (
            file[start - 1 : start].isalnum() or file[end : end + 1].isdigit()
        ):
            builder.add(written, end)  # prices, as in US$5 or 10$
        elif name == "SoftBreak":
            builder.add_line_break(end, file[end : end + 1])
        elif name == "HardBreak":
            builder.add_mark(Mark("break", written), end)
        elif name == "InlineHtml":
            self._pairs.note(builder.add_mark(Mark("span", written), end))
        elif name in _SPANS:
            builder.add_mark(Mark("span", written), end)
            self._definitions += f"\n\n[^{value}]: x" * (name == "FootnoteReference")
        elif side == "Start":
            self._links += [value] * (name in ("Link", "Image"))
            mark = Mark("break", written, "a" if name == "Link" else name)
            self._pairs.open(builder.add_mark(mark, end), f"{name} {start}")
        else:
            if name in ("Link", "Image"):
                written, end = self._link_end(self._links.pop(), end)
            self._pairs.close(builder.add_mark(Mark("break", written), end), f"{name} {start}")

    def _link_end(self, link: Any, end: int) -> tuple[str, int]:
        self._definitions += f"\n\n[{link['id']}]: x" * bool(link["id"])
        if link["link_type"] == "Collapsed" and self._file.startswith("[]", end):
            end += 2
        written = self._file[self._builder.end : end]
        if link["link_type"] in ("Shortcut", "Collapsed"):  # its text is its label no longer
            written = f"{written.removesuffix('[]')}[{link['id']}]"
        return written, end

    def _escape(self, passage: Passage, text: str) -> str:
        def before_link(found: re.Match[str]) -> str:
            return "\\" * passage.expand(found[1]).startswith("[") + found[0]

        text = re.sub(f"!({MARK.pattern})", before_link, _SPECIAL.sub(r"\\\g<0>", text))
        has_entity = self._file.find("&amp;", self._builder.start, self._builder.end) >= 0
        text = re.sub("&" if has_entity else r"&(?=#?\w+;)", "&amp;", text)
        if self._is_cell:
            return text.replace("|", "\\|")
        return _BLOCK_SIGN.sub(r"\1\\", text)

    def _structure(self, written: str) -> list[str]:
        """All but the words, when that is parsed with what its lines have before and after it."""
        start, end = self._builder.start, self._builder.end
        if self._is_cell:
            lines = f"|{written}|x|\n|-|-|"
        else:
            rest = LINE_END.split(self._file[end : end + 200])[0]
            lines = lead_of(self._file, start).lstrip("\ufeff \t") + written + rest
        events = map(_unpack, pyromark.events(lines + self._definitions, options=_OPTIONS))
        found, depth = [], 0
        for side, name, value in events:
            depth += {"Start": 1, "End": -1}.get(side, 0)
            if name not in ("Text", "SoftBreak", "InlineMath"):
                value = value | {"link_type": ""} if isinstance(value, dict) else value
                found.append(repr((depth, side, name, value)))
        return sorted(found)


def _spaced(passage: Passage, text: str) -> str:
    """Emphasis that touches a word on its outside may not count as emphasis."""

    def padded(found: re.Match[str]) -> str:
        mark, index = passage.marks[found[0]], found.start()
        if mark.text[:1] not in "*_~" or mark.role not in ("open", "close"):
            return found[0]
        if mark.role == "open":
            return " " * bool(text[index - 1 : index].strip()) + found[0]
        return found[0] + " " * bool(text[index + 1 : index + 2].strip())

    return MARK.sub(padded, text)
