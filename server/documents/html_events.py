"""A page's tags and texts with their places, where an element that is left alone is one event."""

import re
from collections import Counter
from collections.abc import Iterator
from html.parser import HTMLParser
from itertools import pairwise
from typing import NamedTuple

from octavo.server.documents.blocks import Document
from octavo.server.documents.tags import CODE_ELEMENTS, is_inline, says_not_to_translate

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
# Elements whose end tag may be left out, each with the start tags that then end it.
_ENDED_BY = {
    "li": "li",
    "dt": "dt dd",
    "dd": "dt dd",
    "td": "td th tr",
    "th": "td th tr",
    "tr": "tr",
    "option": "option optgroup",
}
_CONTAINERS = "dl", "menu", "ol", "select", "table", "ul"


class Event(NamedTuple):
    start: int
    kind: str  # start, end, void, text, kept, or other: a comment, a doctype or <?...>
    name: str = ""


class _Parser(HTMLParser):
    """Notes where each thing starts, and so where the one before it ends."""

    def __init__(self, text: str, shift: int) -> None:
        super().__init__()
        self.found: list[Event] = []
        self._lines = [shift, *(shift + each.end() for each in re.finditer("\n", text))]

    @property
    def position(self) -> int:
        line, column = self.getpos()
        return self._lines[line - 1] + column

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.found.append(Event(self.position, "void" if tag in _VOID else "start", tag))

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        self.found.append(Event(self.position, "void", tag))

    def handle_endtag(self, tag: str) -> None:
        self.found.append(Event(self.position, "end", tag))

    def handle_data(self, data: str) -> None:
        if not self.found or self.found[-1].kind != "text":
            self.found.append(Event(self.position, "text"))

    def handle_comment(self, data: str) -> None:
        self.found.append(Event(self.position, "other"))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def read_events(document: Document, start: int, end: int) -> list[Event]:
    """Each ends where the next starts, and the last only marks the end."""
    return [*_with_kept_elements(document.text, _parse(document, start, end))]


def _parse(document: Document, start: int, end: int) -> list[Event]:
    text = document.text[start:end]
    if "\0" in text:
        raise document.malformed(start + text.index("\0"), "HTML may hold no NUL character")
    parser = _Parser(text, start)
    try:
        parser.feed(text + _END)
    except (AssertionError, ValueError) as error:  # its ways to refuse `<![` and a huge `&#`
        raise document.malformed(parser.position, "this is not HTML") from error
    if not parser.found or parser.found[-1] != Event(end, "other"):
        position = parser.position if parser.position < end else parser.found[-1].start
        raise document.malformed(position, "a tag, comment, script or style is never closed")
    return parser.found


def _with_kept_elements(file: str, events: list[Event]) -> Iterator[Event]:
    kept, outer, inner = "", Counter[str](), Counter[str]()  # of the elements that are open
    for event, following in pairwise(events):
        step = {"start": 1, "end": -1}.get(event.kind, 0)
        if kept and _ends_before(kept, event, outer, inner):
            kept = ""
        counts = inner if kept else outer
        counts[event.name] = max(0, counts[event.name] + step)
        if kept:
            kept = kept if inner[kept] else ""
        elif step > 0 and (
            event.name in CODE_ELEMENTS
            or says_not_to_translate(file[event.start : following.start])
        ):
            kept, inner = event.name, Counter([event.name])
            outer[kept] -= 1
            yield event._replace(kind="kept")
        else:
            yield event
    yield events[-1]


def _ends_before(kept: str, event: Event, outer: Counter[str], inner: Counter[str]) -> bool:
    """With no end tag of its own: at its parent's, or at a start tag that it cannot hold."""
    if event.kind == "end":
        return bool(outer[event.name] and not inner[event.name])
    if event.kind != "start" or any(inner[each] for each in _CONTAINERS):
        return False
    return event.name in _ENDED_BY.get(kept, "").split() or (
        kept == "p" and not is_inline(event.name)
    )
