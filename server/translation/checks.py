"""What a caller should know about a sentence's translation."""

import re
import unicodedata
from collections.abc import Iterator

from octavo.model.errors import quoted
from octavo.server.documents.passages import MARK, Passage
from octavo.server.text.sentences import LETTER
from octavo.server.text.vocabulary import UNKNOWN
from octavo.server.translation.ways import Outcome
from octavo.server.warnings import CallWarning, WarningKind

# Languages differ in the marks inside a number, so 1,000.5 is the same as 1 000,5.
_NUMBER = re.compile(r"\d+(?:[,. \xa0\u202f'\u2019]\d{3}(?!\d))*")
_DIGITS = re.compile(r"\d+")
_CHOICES = re.compile(r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,")


def check_sentence(sentence: Passage, outcome: Outcome, is_fragment: bool) -> Iterator[CallWarning]:
    for kind, message in _problems(sentence, outcome, is_fragment):
        yield CallWarning(kind, message, sentence.offsets[0], sentence.offsets[-1])


def check_spans(passage: Passage) -> Iterator[CallWarning]:
    for found in MARK.finditer(passage.text) if passage.marks else ():
        mark = passage.marks[found[0]]
        if mark.name == "placeholder" and _CHOICES.match(mark.text):
            place = passage.offsets[found.start()], passage.offsets[found.end()]
            yield CallWarning("untranslated", "an ICU plural or select is kept as it was", *place)


def _problems(
    sentence: Passage, outcome: Outcome, is_fragment: bool
) -> Iterator[tuple[WarningKind, str]]:
    if not LETTER.search(sentence.text):
        yield "untranslated", "the model can read no word of a sentence, so it is kept as it was"
    if outcome.is_last_resort or is_fragment:
        yield "last_resort", "a sentence was translated in pieces, around its tags or spans"
    if any(draft.is_cut for draft in outcome.drafts):
        yield "cut_sentence", "a translation was cut at its max tokens"
    if not all(draft.text for draft in outcome.drafts):
        yield "empty_sentence", "the model wrote nothing, so the source is kept"
    if any(UNKNOWN in draft.text for draft in outcome.drafts):
        yield "lost_character", f"{UNKNOWN} stands for a character that the model cannot write"
    if number := _changed_number(sentence.text, outcome.text):
        yield "changed_number", f"the translation lacks the number {quoted(number)}"


def _changed_number(source: str, translation: str) -> str | None:
    """A group of three digits may be a number by itself, or go on the one before it."""
    if not (numbers := _NUMBER.findall(source)):
        return None
    kept = {_value(each) for pattern in (_NUMBER, _DIGITS) for each in pattern.findall(translation)}
    for number in numbers:
        if _value(number) not in kept and not kept >= {*map(_value, number.split())}:
            return str(number)
    return None


def _value(number: str) -> str:
    return "".join(str(unicodedata.decimal(each, "")) for each in number).lstrip("0")
