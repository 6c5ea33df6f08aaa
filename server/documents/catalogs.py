"""gettext's .po and .pot: each empty msgstr is filled. Existing translations are copied."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from babel.messages.catalog import Catalog, Message
from babel.messages.plurals import PLURALS, get_plural
from babel.messages.pofile import PoFileError, PoFileParser, normalize

from octavo.model.errors import InputError, quoted
from octavo.model.language_codes import language_of, locale_of
from octavo.server.documents.access_keys import signs_in_use, with_access_key, without_access_key
from octavo.server.documents.blocks import LINE_END, Block, Document
from octavo.server.documents.passages import Passage, PassageBuilder
from octavo.server.warnings import CallWarning

_STRING = r'"(?:[^"\\\r\n]++|\\.)*+"'
_STRINGS = rf"(?:\s*+{_STRING})++"
_ENTRY = re.compile(
    rf"\s*msgid(?P<singular>{_STRINGS})\s*(?:msgid_plural(?P<plural>{_STRINGS})\s*)?"
    rf'(?P<target>(?:\s*+msgstr(?:\[\d\])?{_STRINGS})++)(?![ \t]*[^\s#]|\s*")'
)
_BYTE = r"\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{2}"
_PIECE = re.compile(rf'[^\\]+|(?:{_BYTE})+|\\[abfnrtv\\"]|(?P<unknown>\\.)')
_PRINTF_FLAG = re.compile(r"(c|objc|python|php|perl|javascript|awk|ruby|lua|go|java-printf)-format")
_BRACE_FLAG = re.compile(r"(python-brace|csharp|rust|c\+\+)-format")
_PRINTF = r"%(?:\([^()]*\))?[-+ #'*$.\d]*+(?:hh|ll|[hlLqjzt])?(?:<\w+>|\{\w+\}|.)"
_BRACES = r"\{\{[^{}]*\}\}|\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*+\}"
_FLAGS = re.compile(r"(?<![^\r\n\ufeff])#,([^\r\n]*)")
_FORMS = re.compile(r"nplurals\s*=\s*([1-6])\b")


class _Entries(Catalog):
    """Keeps messages as they come. A catalog would merge them, and be strict with the header."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[Message] = []

    @property
    def num_plurals(self) -> int:
        return 6

    def __setitem__(self, _: Any, message: Message) -> None:
        self.messages.append(message)


def read_po(document: Document) -> Iterator[Block]:
    document.check_markup("\n")
    entries = _parse(document)
    header = next((entry for entry in entries if not entry[0].id), None)
    fields = _decode(document, *header[1].span("target")).text if header else ""
    is_begun = any(message.id and any(message.string or ()) for message, _ in entries)
    filled = _fill_header(document, fields, is_begun)
    forms = int(stated[1]) if (stated := _FORMS.search(filled)) else 2
    previous_end, access_signs = 0, signs_in_use(message.id for message, _ in entries)
    for message, entry in entries:
        if header and message is header[0] and filled != fields:
            yield _header_block(entry, filled)
        elif message.id and not any(message.string or ()):
            # The parser's own flags are guesses, by which "50% done" has a placeholder.
            lines = _FLAGS.findall(document.text, previous_end, entry.start())
            yield _block(document, entry, re.split(r"[,\s]+", " ".join(lines)), forms, access_signs)
        previous_end = entry.end()


def _parse(document: Document) -> list[tuple[Message, re.Match[str]]]:
    text, catalog, position = document.text, _Entries(), 0
    starts = [document.start, *(each.end() for each in LINE_END.finditer(text))]

    def lines() -> Iterator[str]:
        nonlocal position
        for position, end in zip(starts, [*starts[1:], len(text)], strict=True):
            yield text[position:end]

    try:
        PoFileParser(catalog, ignore_obsolete=True, abort_invalid=True).parse(lines())
    except PoFileError as error:
        problem = f"this is not gettext: {quoted(str(error).rpartition(' on ')[0])[1:-1]}"
        raise document.malformed(starts[error.lineno], problem) from error
    except (ValueError, IndexError) as error:
        raise document.malformed(position, "this is not gettext") from error
    entries = []
    for message in catalog.messages:
        start = starts[(message.lineno or 1) - 1]
        if text[start : start + 200].lstrip().startswith("#"):
            continue  # the header that the parser makes up for a file of comments
        entry = _ENTRY.match(text, start)
        if not entry or bool(entry["plural"]) != entry["target"].startswith("msgstr["):
            raise document.malformed(start, "the entry has a broken string, or the wrong msgstr")
        entries.append((message, entry))
    return entries


def _decode(document: Document, start: int, end: int) -> Passage:
    strings = [*re.compile(_STRING).finditer(document.text, start, end)]
    builder = PassageBuilder(
        next((each for each in strings if each[0] != '""'), strings[0]).start()
    )
    for string in strings:
        for piece in _PIECE.finditer(document.text, string.start() + 1, string.end() - 1):
            if piece["unknown"]:
                raise document.malformed(piece.start(), f"gettext has no escape {quoted(piece[0])}")
            text = piece[0]
            if text.startswith("\\"):  # escapes spell bytes
                text = (
                    text.encode()
                    .decode("unicode_escape")
                    .encode("latin-1")
                    .decode(errors="replace")
                )
            builder.add(text, piece.end())
    return builder.passage()


def _fill_header(document: Document, fields: str, is_begun: bool) -> str:
    """A template's header says nothing of the target, or describes the source."""

    def given(name: str) -> str:
        found = re.search(f"^{name}:(.*)", fields, re.MULTILINE)
        return found[1].strip() if found else ""

    target, stated = language_of(document.target), language_of(given("Language"))
    if is_begun and target and stated and stated not in (target, language_of(document.source)):
        raise InputError(
            "target", f"is {target}, and the catalog has translations into {quoted(stated)}"
        )
    changes = {}
    if not re.search(r"charset=utf-?8", given("Content-Type"), re.IGNORECASE):
        changes["Content-Type"] = "text/plain; charset=UTF-8"
    if target and stated != target:
        changes["Language"] = locale_of(document.target)
    if not _FORMS.search(given("Plural-Forms")) or (stated and stated != target and not is_begun):
        changes["Plural-Forms"] = get_plural(target if target in PLURALS else "en").plural_forms
    for name, value in changes.items():
        fields, count = re.subn(f"(?m)^{name}:.*", f"{name}: {value}", fields)
        fields += "" if count else "\n" * (fields[-1:] not in "\n") + f"{name}: {value}\n"
    return fields


def _header_block(entry: re.Match[str], fields: str) -> Block:
    written = _spell("msgstr", fields, _line_end(entry))
    return Block(*entry.span("target"), [], lambda _: written, is_target=True)


def _block(
    document: Document, entry: re.Match[str], flags: list[str], forms: int, access_signs: str
) -> Block:
    # A program would take a sign that the model wrote for a placeholder's.
    is_printf, is_brace = (any(map(each.fullmatch, flags)) for each in (_PRINTF_FLAG, _BRACE_FLAG))
    doubled = str.maketrans({sign: 2 * sign for sign in "%" * is_printf + "{}" * is_brace})
    pattern = "|".join([_PRINTF] * is_printf + [_BRACES] * is_brace) or "(?!)"
    passages, keys = [], []
    for name in ("singular", "plural")[forms != 2 and bool(entry["plural"]) :]:
        if entry[name]:
            passage, key = without_access_key(_decode(document, *entry.span(name)), access_signs)
            keys.append(key)
            found = (passage.span(*each.span()) for each in re.finditer(pattern, passage.text))
            passages.append(passage.marked(found))

    def write(texts: Sequence[str]) -> str:
        line_end = _line_end(entry)
        texts = [*map(with_access_key, texts, keys)]
        written = [p.expand(t.translate(doubled)) for p, t in zip(passages, texts, strict=True)]
        if not entry["plural"]:
            return _spell("msgstr", written[0], line_end)
        return line_end.join(
            _spell(f"msgstr[{n}]", written[-1 if n else 0], line_end) for n in range(forms)
        )

    warnings = []
    if entry["plural"] and forms > 2:
        problem = f"all {forms} plural forms have the same translation"
        warnings.append(CallWarning("plural_forms", problem, *entry.span("plural")))
    return Block(*entry.span("target"), passages, write, True, warnings)


def _spell(keyword: str, text: str, line_end: str) -> str:
    return f"{keyword} {normalize(text)}".replace("\n", line_end)


def _line_end(entry: re.Match[str]) -> str:
    found = LINE_END.search(entry[0])
    return found[0] if found else "\n"
