"""HTML: the text between block-level tags, and the attributes that a reader sees."""

import html
import re
from collections.abc import Iterator, Sequence
from html.parser import HTMLParser
from itertools import pairwise
from typing import NamedTuple

from octavo.server.documents.blocks import LINE_END, Block, Document
from octavo.server.documents.passages import MARKS, Mark, Passage, PassageBuilder, Role
from octavo.server.documents.tags import CODE_ELEMENTS, INLINE_ELEMENTS, NOT_TO_TRANSLATE, TagPairs
from octavo.server.documents.wrapping import wrapping_of

_END = "<!---->"  # it is parsed only if nothing is left open
_VOID = frozenset(
    [
        "area",
        "base",
        "br",
        "col",
        "embed",
        "hr",
        "img",
        "input",
        "link",
        "meta",
        "source",
        "track",
        "wbr",
    ]
)
_PIECE = re.compile(
    r"(?P<space>[ \t\f\r\n]{2,}|[\t\f\r\n])|&#?\w{1,32};?|(?:[^& \t\f\r\n]| (?!\s))++|."
)
_ATTRIBUTE = re.compile(r"""([^\s/>=]++)\s*+(?:=\s*+("[^"]*+"|'[^']*+'|[^\s>]++))?""")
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


class _Event(NamedTuple):
    start: int
    kind: str
    name: str = ""


class _Events(HTMLParser):
    """Notes where each thing starts, and so where the one before it ends."""

    def __init__(self, text: str, shift: int) -> None:
        super().__init__()
        self.found: list[_Event] = []
        self._lines = [shift, *(shift + each.end() for each in re.finditer("\n", text))]

    @property
    def position(self) -> int:
        line, column = self.getpos()
        return self._lines[line - 1] + column

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.found.append(_Event(self.position, "void" if tag in _VOID else "start", tag))

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        self.found.append(_Event(self.position, "void", tag))

    def handle_endtag(self, tag: str) -> None:
        self.found.append(_Event(self.position, "end", tag))

    def handle_data(self, data: str) -> None:
        if not self.found or self.found[-1].kind != "text":
            self.found.append(_Event(self.position, "text"))

    def handle_comment(self, data: str) -> None:
        self.found.append(_Event(self.position, "other"))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def read_html(document: Document) -> Iterator[Block]:
    document.check_markup("<")
    return read_html_between(document, document.start, len(document.text))


def read_html_between(document: Document, start: int, end: int) -> Iterator[Block]:
    """It raises before it gives a block."""
    declared = _CHARSET.search(document.text, start, min(end, start + 4096))
    keeps_to_ascii = bool(declared and declared[1].lower() not in ("utf-8", "utf8"))
    return _blocks(document.text, _parse(document, start, end), keeps_to_ascii)


def _parse(document: Document, start: int, end: int) -> list[_Event]:
    text = document.text[start:end]
    if "\0" in text:
        raise document.malformed(start + text.index("\0"), "HTML may hold no NUL character")
    parser = _Events(text, start)
    try:
        parser.feed(text + _END)
    except (AssertionError, ValueError) as error:  # its ways to refuse `<![` and a huge `&#`
        raise document.malformed(parser.position, "this is not HTML") from error
    if not parser.found or parser.found[-1] != _Event(end, "other"):
        position = parser.position if parser.position < end else parser.found[-1].start
        raise document.malformed(position, "a tag, comment, script or style is never closed")
    return parser.found


def _blocks(file: str, events: list[_Event], keeps_to_ascii: bool) -> Iterator[Block]:
    run = _Run(file, events[0].start, keeps_to_ascii)
    skipped, depth = "", 0  # the element whose content is left alone
    for (start, kind, name), (end, *_) in pairwise(events):
        is_inline = kind in ("text", "other") or name in INLINE_ELEMENTS or name == "br"
        if not depth and not is_inline:
            yield from run.block()
            run = _Run(file, start, keeps_to_ascii)
        is_kept = name in CODE_ELEMENTS or (name and NOT_TO_TRANSLATE.search(file, start, end))
        if depth:
            depth += (name == skipped) * {"start": 1, "end": -1}.get(kind, 0)
            if not depth:
                run.add_kept(end, "span" if skipped in INLINE_ELEMENTS else "break")
        elif kind == "start" and is_kept and name != "textarea":
            skipped, depth = name, 1
        elif kind == "text":
            run.add_text(end)
        elif kind == "other":
            run.add_kept(end, "span" if file.startswith("<?", start) else "break")
        else:
            run.add_tag(end, is_inline, has_text=not is_kept or name == "textarea")
            skipped, depth = name, int(kind == "start" and name == "textarea")
        if not depth and not is_inline:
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

    def add_tag(self, end: int, is_inline: bool, has_text: bool) -> None:
        file, pieces, done = self._file, list[str](), self._builder.end
        for first, last in _read_attributes(file, done, end) if has_text else ():
            quote = file[first] if file[first] in "\"'" else ""
            value = PassageBuilder(first + len(quote), file)
            _add_text(value, file, last - len(quote))
            pieces += file[done:first], f"\0{len(self._attributes)}\0"
            self._attributes.append((value.passage(), quote or '"'))
            done = last
        character = self._builder.add_mark(Mark("break", "".join(pieces) + file[done:end]), end)
        if is_inline:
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
    names = [*_READ_ATTRIBUTES]
    names += ["value"] * bool(_BUTTON.match(file, start, end))
    names += ["content"] * bool(_SUMMARY.match(file, start, end))
    for attribute in _ATTRIBUTE.finditer(file, start, end):
        is_closed = attribute[2] and (
            attribute[2][0] not in "\"'" or attribute[2][0] in attribute[2][1:]
        )
        if is_closed and attribute[1].lower() in names:
            yield attribute.span(2)
