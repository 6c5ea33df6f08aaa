"""Plain text: line by line, or with hard-wrapped paragraphs joined."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from octavo.server.documents.blocks import LINE, Block, Document
from octavo.server.documents.passages import Passage, PassageBuilder, passage_of
from octavo.server.documents.wrapping import wrapping_of

_WORD_CHARACTER = re.compile(r"\w")
_ITEM = re.compile(r"(?:[-*+#•\u2013\u2014]+|\d{1,3}[.)])(?:\s|$)")


def read_text(document: Document) -> Iterator[Block]:
    lines = (line for line in LINE.finditer(document.text) if _WORD_CHARACTER.search(line[0]))
    if not document.unwraps:
        for line in lines:
            passage = passage_of(line[0], line.start())
            yield Block(*line.span(), [passage], partial(_write_line, passage))
        return
    paragraph: list[re.Match[str]] = []
    for line in lines:
        if paragraph and not _continues(paragraph[-1], line):
            yield _joined(document.text, paragraph)
            paragraph = []
        paragraph.append(line)
    if paragraph:
        yield _joined(document.text, paragraph)


def _write_line(passage: Passage, texts: Sequence[str]) -> str:
    return passage.expand(texts[0])


def _continues(last: re.Match[str], line: re.Match[str]) -> bool:
    """Not across a blank line, into a list's item, out of a heading, or in a table of tabs."""
    (last_indent, before), (indent, text) = _indented(last[0]), _indented(line[0])
    return (
        line.string[last.end() : line.start()] in ("\n", "\r\n", "\r")
        and last_indent.count(">") == indent.count(">")
        and not (_ITEM.match(text) or before.startswith("#") or "\t" in before + text)
    )


def _indented(line: str) -> tuple[str, str]:
    text = line.lstrip(" \t>")
    return line[: len(line) - len(text)], text.rstrip()


def _joined(file: str, lines: Sequence[re.Match[str]]) -> Block:
    builder = PassageBuilder(lines[0].start() + len(_indented(lines[0][0])[0]))
    for number, line in enumerate(lines):
        indent, text = _indented(line[0])
        if number:
            builder.add_line_break(line.start() + len(indent), text[0])
        builder.add(text, line.start() + len(indent) + len(text))
    passage, place = builder.passage(), (builder.start, builder.end)
    wrapping = wrapping_of(file, *place, builder.start)

    def write(texts: Sequence[str]) -> str:
        return wrapping.apply(passage, texts[0], lambda word: not _ITEM.match(word))

    return Block(*place, [passage], write)
