"""HTML: the text between block-level tags, and the attributes that a reader sees."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from octavo.server.documents.blocks import LINE_END, Block, Document
from octavo.server.documents.html_events import Event, read_events
from octavo.server.documents.passages import MARKS, Mark, Passage, PassageBuilder, Role
from octavo.server.documents.tags import TagPairs, is_inline, says_not_to_translate
from octavo.server.documents.wrapping import wrapping_of

_PIECE = re.compile(
    r"(?P<space>[ \t\f\r\n]{2,}|[\t\f\r\n])|&#?\w{1,32};?|(?:[^& \t\f\r\n]| (?!\s))++|."
)
_ATTRIBUTE = re.compile(r"""([^\s/>=]++)\s*+(?:=\s*+("[^"]*+"|'[^']*+'|[^\s>]++))?""")
_TAG = re.compile(r"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_READ_ATTRIBUTES = "alt", "aria-label", "placeholder", "title"
_BUTTON = re.compile(
    r"""<input\s.*\btype=["']?(submit|button|reset)\b""", re.IGNORECASE | re.DOTALL
)
_SUMMARY = re.compile(
    r"""<meta\s.*\b(name|property)=["']?(og:|twitter:)?(description|title)\b""",
    re.IGNORECASE | re.DOTALL,
)
_CHARSET = re.compile(r"""<meta\s[^<>]{0,200}charset=["']?([\w-]+)""", re.IGNORECASE)
_SLOT = re.compile(r"\0(\d+)\0")  # in a tag's text, where an attribute's translation goes


def read_html(document: Document) -> Iterator[Block]:
    document.check_markup("<")
    return read_html_between(document, document.start, len(document.text))


def read_html_between(document: Document, start: int, end: int) -> Iterator[Block]:
    """It raises before it gives a block."""
    declared = _CHARSET.search(document.text, start, min(end, start + 4096))
    keeps_to_ascii = bool(declared and declared[1].lower() not in ("utf-8", "utf8"))
    return _blocks(document.text, read_events(document, start, end), keeps_to_ascii)


def _blocks(file: str, events: list[Event], keeps_to_ascii: bool) -> Iterator[Block]:
    run = _Run(file, events[0].start, keeps_to_ascii)
    for (start, kind, name), (end, *_) in pairwise(events):
        if is_apart := bool(name) and not is_inline(name):
            yield from run.block()
            run = _Run(file, start, keeps_to_ascii)
        if kind == "text":
            run.add_text(end)
        elif kind == "other":
            run.add_kept(end, "span" if file.startswith("<?", start) else "break")
        elif kind == "kept" and name != "textarea":
            run.add_kept(end, "break" if is_apart else "span")
        else:
            run.add_tag(end, is_paired=not is_apart)
        if is_apart:
            yield from run.block()
            run = _Run(file, end, keeps_to_ascii)
    yield from run.block()


class _Run:
    """Text and inline tags that make one block."""

    def __init__(self, file: str, start: int, keeps_to_ascii: bool) -> None:
        self._file, self._keeps_to_ascii = file, keeps_to_ascii
        self._builder = PassageBuilder(start, file)
        self._pairs = TagPairs(self._builder.marks)
        self._attributes: list[tuple[Passage, str]] = []  # each with its quotation mark

    def add_text(self, end: int) -> None:
        _add_text(self._builder, self._file, end)

    def add_kept(self, end: int, role: Role) -> None:
        self._builder.add_mark(Mark(role, self._file[self._builder.end : end]), end)

    def add_tag(self, end: int, is_paired: bool) -> None:
        file, pieces, done = self._file, list[str](), self._builder.end
        for first, last in _read_attributes(file, done, end):
            quote = file[first] if file[first] in "\"'" else ""
            value = PassageBuilder(first + len(quote), file)
            _add_text(value, file, last - len(quote))
            pieces += file[done:first], f"\0{len(self._attributes)}\0"
            self._attributes.append((value.passage(), quote or '"'))
            done = last
        character = self._builder.add_mark(Mark("break", "".join(pieces) + file[done:end]), end)
        if is_paired:
            self._pairs.note(character)

    def block(self) -> Iterator[Block]:
        builder, passage = self._builder, self._builder.passage()
        tags = {ord(each): " " for each, mark in passage.marks.items() if mark.role != "span"}
        visible = passage.text.translate(tags)
        if not visible.strip() and not self._attributes:
            return
        first, last = len(visible) - len(visible.lstrip()), len(visible.rstrip())
        inner = [index for index in builder.line_breaks if first <= index < last]
        # The lines of the tags around the text stay as they are.
        offsets = passage.offsets
        passage = passage.marked(
            (index, index + 1, Mark("break", self._file[offsets[index] : offsets[index + 1]]))
            for index in builder.line_breaks
            if not first <= index < last
        )
        line_break = offsets[inner[0]] if inner else None
        wrapping = wrapping_of(self._file, builder.start, builder.end, line_break)

        def write(texts: Sequence[str]) -> str:
            def value(slot: re.Match[str]) -> str:
                attribute, quote = self._attributes[int(slot[1])]
                written = attribute.expand(self._escape(texts[1 + int(slot[1])]))
                return quote + written.replace(quote, html.escape(quote)) + quote

            return _SLOT.sub(value, wrapping.apply(passage, self._escape(texts[0])))

        passages = [passage, *(attribute for attribute, _ in self._attributes)]
        yield Block(builder.start, builder.end, passages, write)

    def _escape(self, text: str) -> str:
        text = html.escape(text, quote=False).replace("\xa0", "&nbsp;")
        if not self._keeps_to_ascii:
            return text
        return re.sub(f"[^\0-\x7f{MARKS}]", lambda each: f"&#{ord(each[0])};", text)


def _add_text(builder: PassageBuilder, file: str, end: int) -> None:
    for piece in _PIECE.finditer(file, builder.end, end):
        if not piece["space"]:
            builder.add(html.unescape(piece[0]), piece.end())
        elif LINE_END.search(piece[0]):
            builder.add_line_break(piece.end(), file[piece.end() : min(end, piece.end() + 1)])
        else:
            builder.add(" ", piece.end())


def _read_attributes(file: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Where a tag has values that are shown, with their quotation marks."""
    end = tag.end() if (tag := _TAG.match(file, start, end)) else end  # a textarea's text follows
    names = [] if says_not_to_translate(file[start:end]) else [*_READ_ATTRIBUTES]
    names += ["value"] * bool(_BUTTON.match(file, start, end))
    names += ["content"] * bool(_SUMMARY.match(file, start, end))
    for attribute in _ATTRIBUTE.finditer(file, start, end):
        is_closed = attribute[2] and (
            attribute[2][0] not in "\"'" or attribute[2][0] in attribute[2][1:]
        )
        if is_closed and attribute[1].lower() in names:
            yield attribute.span(2)
