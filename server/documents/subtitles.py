"""SRT and WebVTT: the text of each cue. Numbers, timings, settings and notes are copied."""

import html
import re
from collections.abc import Iterator, Sequence

import pysubs2

from octavo.server.documents.blocks import LINE, LINE_END, Block, Document
from octavo.server.documents.passages import Mark, Passage, PassageBuilder
from octavo.server.documents.tags import TagPairs
from octavo.server.documents.wrapping import Wrapping
from octavo.server.text.sentences import is_unspaced
from octavo.server.warnings import CallWarning

_PIECES = {
    "srt": re.compile(r"(?P<tag></?[a-zA-Z][^<>]*>)|(?P<style>\{\\[^{}]*\})|[^<{]+|."),
    "vtt": re.compile(r"(?P<tag><[^<>]+>)|(?P<escape>&#?\w{1,32};)|[^<&]+|."),
}
_NOT_A_CUE = re.compile(r"(?:NOTE|STYLE|REGION)(?:\s|$)")
_NEW_SPEAKER = re.compile(r"(?:<[^<>]*>)*[-\u2010-\u2015♪]|<v[ .]|>>|&gt;&gt;|[A-Z][A-Z ]+: ")
_TIMED_WORD = re.compile(r"<\d+:[\d:.]+>")
_TIMING = {"srt": "00:01:02,500 --> 00:01:04,000", "vtt": "01:02.500 --> 01:04.000"}


def read_srt(document: Document) -> Iterator[Block]:
    for lines in _groups(document):
        yield from _cue(document, lines, "srt")


def read_vtt(document: Document) -> Iterator[Block]:
    for number, lines in enumerate(_vtt_groups(document)):
        if not number and not lines[0][0].startswith("WEBVTT"):
            raise document.malformed(lines[0].start(), "WebVTT starts with the line WEBVTT")
        if number and not _NOT_A_CUE.match(lines[0][0]):
            yield from _cue(document, lines, "vtt")
        elif not number and any("-->" in line[0] for line in lines):
            raise document.malformed(lines[0].start(), "a blank line must follow the header")


def _groups(document: Document) -> Iterator[list[re.Match[str]]]:
    """The lines between blank ones."""
    group: list[re.Match[str]] = []
    for line in LINE.finditer(document.text, document.start):
        if line[0].strip():
            if group and not LINE_END.fullmatch(document.text, group[-1].end(), line.start()):
                yield group
                group = []
            group.append(line)
    if group:
        yield group


def _vtt_groups(document: Document) -> list[list[re.Match[str]]]:
    """A line of spaces ends no cue here, unless another cue follows."""
    groups: list[list[re.Match[str]]] = []
    for lines in _groups(document):
        gap = document.text[groups[-1][-1].end() : lines[0].start()] if groups[1:] else ""
        if (
            gap
            and all(LINE_END.split(gap)[1:-1])
            and not any("-->" in line[0] for line in lines[:2])
        ):
            groups[-1] += lines
        else:
            groups.append(lines)
    return groups


def _count_cues(lines: Sequence[str], kind: str) -> int:
    """A cue at a time, since the library passes over what it cannot read, and keeps no places."""
    return len(pysubs2.SSAFile.from_string("\n".join(lines), format_=kind))


def _cue(document: Document, lines: list[re.Match[str]], kind: str) -> Iterator[Block]:
    texts = [line[0] for line in lines]
    timing = int(len(lines) > 1 and "-->" not in texts[0])
    if "-->" not in texts[timing] or _count_cues(texts[timing : timing + 1], kind) != 1:
        problem = f"a cue needs a timing such as {_TIMING[kind]}, and may hold no blank line"
        raise document.malformed(lines[timing].start(), problem)
    body = lines[timing + 1 :]
    for line in body:
        if "-->" in line[0] and _count_cues([line[0]], kind):
            raise document.malformed(line.start(), "a blank line must come before each cue")
    if not body:
        return
    builder = _read_lines(document.text, body, kind)
    passage, line_end = (
        builder.passage(),
        LINE_END.findall(document.text, lines[timing].end(), body[0].start())[0],
    )
    wrapped = len(body) - sum(mark.name == "line" for mark in passage.marks.values())

    def write(texts: Sequence[str]) -> str:
        return _balanced(passage, escape_cue(texts[0], kind), wrapped, line_end)

    warnings = []
    if _TIMED_WORD.search(document.text, builder.start, builder.end):
        problem = "a cue was translated in pieces, between the timings of its words"
        warnings.append(CallWarning("last_resort", problem, builder.start, builder.end))
    yield Block(builder.start, builder.end, [passage], write, warnings=warnings)


def _read_lines(file: str, lines: list[re.Match[str]], kind: str) -> PassageBuilder:
    builder = PassageBuilder(lines[0].start(), file)
    pairs = TagPairs(builder.marks)
    for number, line in enumerate(lines):
        start, end = line.end() - len(line[0].lstrip()), line.start() + len(line[0].rstrip())
        if number and _NEW_SPEAKER.match(file, start, end):
            builder.add_mark(Mark("break", file[builder.end : start], "line"), start)
        elif number:
            builder.add_line_break(start, file[start])
        for piece in _PIECES[kind].finditer(file, start if number else line.start(), end):
            if piece.lastgroup in ("tag", "style"):
                character = builder.add_mark(Mark("break", piece[0]), piece.end())
                if piece["tag"]:
                    pairs.note(character)
            else:
                builder.add(html.unescape(piece[0]) if piece.lastgroup else piece[0], piece.end())
    return builder


def escape_cue(text: str, kind: str) -> str:
    if kind == "vtt":
        return html.escape(LINE_END.sub(" ", text), quote=False).replace("\xa0", "&nbsp;")
    # SRT has no escapes, so a space parts what would be a tag, a style or a timing.
    return re.sub(r"<(?=/?[a-zA-Z])|\{(?=\\)|(?<=-)-(?=>)", r"\g<0> ", text)


def _balanced(passage: Passage, text: str, lines: int, line_end: str) -> str:
    """In so many lines of about one length, where each further speaker adds one."""
    if lines > 1 and " " not in text and any(map(is_unspaced, text)) and not passage.marks:
        size = -(-len(text) // lines)
        return passage.expand(line_end.join(text[n : n + size] for n in range(0, len(text), size)))
    most = lines + len(LINE_END.findall(passage.expand(text)))
    low, high = 1, len(passage.expand(text)) + 1
    while low < high:
        width = (low + high) // 2
        count = 1 + len(LINE_END.findall(Wrapping(width, line_end).apply(passage, text)))
        low, high = (low, width) if count <= most else (width + 1, high)
    return Wrapping(high, line_end).apply(passage, text)
