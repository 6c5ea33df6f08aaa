"""Finds the sentences of a document, and puts their translations in their places."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import sentencex

from octavo.model.language_codes import language_of
from octavo.server.text.abbreviations import ends_in_abbreviation

Place = tuple[int, int]

_RUN = re.compile(r"[^\n\r\t\v\f\x85\u2028\u2029]+")  # a sentence crosses no line end and no tab
LETTER = re.compile(r"[^\W\d_]")
_WINDOW = 2000  # characters that the splitter sees at once: on some text its time is quadratic
_NUMBERING = re.compile(r"(?<!\S)\d{1,3}[.)]\s+")
# The splitter would leave a whole quotation as one sentence, so it is not shown these.
_MARKS = '"()[]\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d\u300e\u300f\uff08\uff09'
_QUOTING = re.compile(rf"[{re.escape(_MARKS)}]|(?<!\w)['\u2018\u2019]|['\u2018\u2019](?!\w)")
_WORD = re.compile(r"\S+")
_BULLETS = "-*#•\u2013\u2014\ufeff"
_BREAKS = (
    re.compile(r"[;:,]\s|[\uff1b\uff1a\uff0c\u3001]"),  # the second set are Chinese
    re.compile(r"\s"),
)


def find_sentences(text: str, language: str) -> Iterator[Place]:
    """What lies between them is layout: spaces, bullets, emoji, and text without a letter."""
    language = language_of(language)
    for run in _RUN.finditer(text):
        start, end = run.span()
        if numbering := _NUMBERING.match(text, end - len(run[0].lstrip()), end):
            start = numbering.end()
        for first, last in _split_run(text, start, end, language):
            if LETTER.search(text, first, last):
                yield trimmed(text, first, last)


def halves(text: str, start: int, end: int) -> list[Place]:
    """Cuts near the middle: after a clause where it can, or else after a word."""
    quarter = (end - start) // 4
    cut = _nearest_break(text, start + quarter, end - quarter, (start + end) // 2)
    parts = (start, cut), (cut, end)
    return [trimmed(text, *part) for part in parts if LETTER.search(text, *part)]


def trimmed(text: str, start: int, end: int) -> Place:
    """Without the spaces and ornaments at its edges, which a model would drop."""
    words = [*_WORD.finditer(text, start, end)]
    first = next(word for word in words if not _is_ornament(word[0]))
    last = next(word for word in reversed(words) if not _is_ornament(word[0]))
    start, end = first.start(), last.end()
    while _is_emoji(text[start]) or text[start] == "\ufeff":
        start += 1
    while _is_emoji(text[end - 1]):
        end -= 1
    return start, end


def rejoin(text: str, places: Sequence[Place], parts: Sequence[str]) -> tuple[str, list[Place]]:
    """The text with each place's part in it, and where the parts are."""
    joined: list[str] = []
    length, previous, new_places = 0, 0, []
    for (start, end), part in zip(places, parts, strict=True):
        gap = text[previous:start]
        if joined and gap in ("", " "):
            gap = "" if is_unspaced(joined[-1][-1]) else " "
        joined += gap, part
        length, previous = length + len(gap) + len(part), end
        new_places.append((length - len(part), length))
    return "".join(joined) + text[previous:], new_places


def _split_run(text: str, start: int, end: int, language: str) -> Iterator[Place]:
    while start < end:
        stop = min(end, start + _WINDOW)
        cuts = sorted(
            {start + cut for cut in _find_cuts(text[start:stop], language)} - {start} | {stop}
        )
        if stop < end:  # the last may go on past the window
            cuts = cuts[:-1] or [_nearest_break(text, stop - _WINDOW // 2, stop, stop)]
        for cut in cuts:
            yield start, cut
            start = cut


def _find_cuts(text: str, language: str) -> Iterator[int]:
    """Where each sentence but the last ends."""
    masked = _QUOTING.sub(" ", text)
    for sentence in sentencex.get_sentence_boundaries(language, masked)[:-1]:
        cut = end = len(masked[: sentence["end_index"]].rstrip())
        while cut < len(text) and masked[cut] != text[cut]:
            cut += 1
        if text[cut : cut + 1].strip():  # with no space after them, some marks open the next
            while cut > end and unicodedata.category(text[cut - 1]) not in ("Pe", "Pf"):
                cut -= 1
        if cut == end and ends_in_abbreviation(masked, cut, language):
            continue
        if cut == end or not masked[cut:].lstrip()[:1].islower():  # "Why?" he asked.
            yield cut


def _nearest_break(text: str, start: int, end: int, wanted: int) -> int:
    for pattern in _BREAKS:
        if cuts := [match.end() for match in pattern.finditer(text, start, end)]:
            return min(cuts, key=lambda cut: abs(cut - wanted))
    return wanted


def _is_ornament(word: str) -> bool:
    """Bullets, quoting marks and emoji, with their joiners and modifiers."""
    kinds = ("So", "Sk", "Sm", "Cf", "Mn")
    return all(each in _BULLETS or unicodedata.category(each) in kinds for each in word)


def _is_emoji(character: str) -> bool:
    is_picture = character >= "\u2600" and unicodedata.category(character) in ("So", "Sk")
    return is_picture or character in "\u200d\ufe0f"


def is_unspaced(character: str) -> bool:
    """Chinese and Japanese put no space after it."""
    is_wide = unicodedata.east_asian_width(character) in "WF"
    return is_wide and not unicodedata.name(character, "").startswith("HANGUL")
