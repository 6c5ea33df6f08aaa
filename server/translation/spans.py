"""Finds what must come back exactly: addresses, names of files, code, placeholders and tags."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from octavo.server.documents.passages import MARK, MARKS, Mark, Passage
from octavo.server.documents.tags import TagPairs, holds_code
from octavo.server.text.sentences import LETTER, Place
from octavo.server.text.words import is_in_word

_WIDE = "\u2e80-\u9fff\uac00-\ud7af\uff00-\uffef"  # these scripts touch a span with no space
_W = rf"[^\W{_WIDE}]"
_NAME = rf"(?:{_W}|[-+~@%])"
_URL = rf'[^\s<>"`()\[\]{{}}“”„«»{_WIDE}{MARKS}]'
_PATH = rf"(?:{_NAME}|[./\\*:=])"
_PLAIN = rf"[^{{}}\n{MARKS}]"
_VALUE = rf"""(?:"[^"<{MARKS}]*+"|'[^'<{MARKS}]*+'|[^\s<>{MARKS}]++)"""
_ATTRIBUTES = rf"(?:\s+[\w:@.-]+={_VALUE}(?:\s+[a-z]+(?![\w=-]))*)*+"
_SUFFIXES = "csv|docx?|exe|gif|html?|jpe?g|json|mp[34]|pdf|png|pptx?|txt|xlsx?|xml|zip"


def _braces(depth: int) -> str:
    inner = f"|{_braces(depth - 1)}" if depth > 1 else ""
    return rf"\{{(?:{_PLAIN}++{inner})*+\}}"


# Each starts only where a word does, or is bounded, so the time is linear.
_KINDS = {
    "tag": [rf"</?[A-Za-z0-9][\w:-]{{0,40}}+{_ATTRIBUTES}\s?/?>"],
    "placeholder": [
        # Anything in braces, but not {several plain words}.
        rf"[$%#]?(?!\{{[^\W\d_]++(?: [^\W\d_]++){{2,}}+\}}){_braces(6)}",
        rf"<%[^%{MARKS}]{{1,200}}+%>|\x1b\[[\d;]{{0,32}}m|(?<![^\s(\"']):[a-z_]{{2,40}}+:?(?!\w)",
        r"(?<![\d%])%(?:\(\w{1,64}\)|\d{1,2}\$)?[-+#0]?(?:\d{1,3}|\*)?(?:\.\d{1,2})?"
        r"(?:hh|ll|[hlz])?[A-Za-z@](?![a-z]{3})",
        r"%%|(?<!\d)%\d\b|(?<!\w)\$(?:t\([\w.:]++\)|[A-Za-z_]\w*+\$?)|&(?:#\d{1,7}|#x\w{1,6}|[a-zA-Z]{2,8});",
        rf"\[\[[^\[\]\n{MARKS}]{{1,200}}\]\]|\[\^\w{{1,40}}\]",
    ],
    "address": [
        rf"(?<!{_W})(?:[a-zA-Z][a-zA-Z+-]{{1,15}}://|www\.|mailto:)"
        rf"(?:{_URL}|\({_URL}*+\)|\[{_URL}*+\]|\{{{_URL}*+\}}|(?<=[/=#])[^\W\0-\xff]++)+(?<![.,;:!?'\u2019*])",
        rf"(?<!{_NAME})(?<!\.)(?:{_W}|[.+%-])*+@{_W}(?:{_W}|[-.](?={_W}))*+",
        r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?(?!\.?\d)",
        # A path from its root, and a name with a suffix: Report.PDF, but not rained.We or e.g.
        rf"(?<![^\s(\"'“„{_WIDE}{MARKS}])(?:~?/|\.\.?/|[A-Z]:\\|\\\\|\*?\.(?=[a-z]|[A-Z]{{2}}))\.?{_W}{_PATH}*(?<![.:*])",
        rf"(?<!{_NAME})(?<![./\\])(?:{_NAME}++[./\\])*{_NAME}++\."
        rf"(?:[a-z][a-z\d_]++|[A-Z][A-Z\d]{{1,4}}+|7z|(?i:{_SUFFIXES})|(?<=[a-z_]{{2}}\.)[chR])(?!{_W})"
        rf"(?:\(\)|(?:/|:\d|\?\w+=){_URL}*(?<![.,;:!?'\u2019]))?",
    ],
    "code": [
        rf"(?<!`)(?P<ticks>`{{1,3}}+)[^`\n{MARKS}]{{1,1000}}+(?P=ticks)",
        rf"(?<![\w-])--[a-z](?:{_W}|[-=](?={_W}))++",
        rf"(?<!{_W})(?:(?=[^\W_]++_++[^\W_]|__\w){_W}++(?:\(\))?|{_W}++\(\))",
    ],
}
_SPAN = re.compile("|".join(f"(?P<{kind}>{'|'.join(each)})" for kind, each in _KINDS.items()))
_MAY_HAVE_SPAN = re.compile(r"[<{%$&\[/@\\`_]|\.\w|--|\(\)|mailto:|:[a-z]|\x1b")


def protect_syntax(passage: Passage) -> Passage:
    if _MAY_HAVE_SPAN.search(passage.text):
        known = len(passage.marks)
        found = _SPAN.finditer(passage.text)
        passage = passage.marked(passage.span(*each.span(), each.lastgroup or "") for each in found)
        # In HTML or Markdown a tag that is still text was escaped, and is only shown.
        pairs = TagPairs(passage.marks)
        for character in [*passage.marks][known:] if passage.file is None else ():
            if passage.marks[character].name == "tag":
                pairs.note(character)
    return passage.marked(_whole_elements(passage)) if passage.marks else passage


def protect_characters(sentence: Passage, lost: Iterable[int]) -> Passage:
    """Each that the model cannot read, with its word if it is a letter or stands inside one."""
    text, places = sentence.text, list[Place]()

    def in_word(index: int) -> bool:
        return 0 <= index < len(text) and is_in_word(text[index])

    for index in lost:
        if text[index] in sentence.marks or (places and index < places[-1][1]):
            continue
        start, end, floor = index, index + 1, places[-1][1] if places else 0
        is_inside = in_word(index) or (in_word(index - 1) and in_word(end))
        while start > floor and in_word(start - 1) and (is_inside or text[start - 1].isdigit()):
            start -= 1
        while in_word(end) and (is_inside or text[end].isdigit() or _is_modifier(text[end])):
            end += 1
        # Words that follow each other, as a name's do, stay together.
        if places and start - floor <= 1 and text[floor:start] in ("", " ", "-", "\u200d"):
            start = places.pop()[0]
        places.append((start, end))
    return sentence.marked(sentence.span(*place, "characters") for place in places)


def _is_modifier(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _whole_elements(passage: Passage) -> Iterator[tuple[int, int, Mark]]:
    """A pair of tags around code, or around no word, moves as one span."""
    text, done = passage.text, 0
    places = {found[0]: found.start() for found in MARK.finditer(text)}
    letter = -1  # the index of the next
    for character, start in places.items():
        if start >= done and (mark := passage.marks[character]).role == "open":
            end = places[mark.partner] + 1
            if letter < start:
                letter = found.start() if (found := LETTER.search(text, start)) else len(text)
            if letter >= end or holds_code(mark):
                yield passage.span(start, done := end, "code")
