"""Abbreviations that the sentence splitter does not know, and that all but never end a sentence."""

import re

_ANYWHERE = {
    "en": "approx appx dept esp excl incl resp viz",
    "de": "abzgl allg bspw exkl gem inkl insb insbes zzgl",
    "es": "aprox dpto excl incl",
    "fr": "cf excl incl",
    "it": "escl incl",
    "nl": "bijv excl incl ong",
    "pt": "aprox excl incl",
}
# These end a sentence, or are words too, unless a number follows.
_BEFORE_NUMBER = (
    "art avg ca ch chap env eq eqs est ext figs max min nos nr para pt rev sect tel ver vol vols"
)
_LAST_WORD = re.compile(r"(?<![\w.])([^\W\d_]{2,7})\.$")
_NUMBER = re.compile(r"\s+[$€£(+]?\d")


def ends_in_abbreviation(text: str, end: int, language: str) -> bool:
    if not (word := _LAST_WORD.search(text, max(0, end - 8), end)):
        return False
    known = _ANYWHERE.get(language or "en", "").split()
    known += _BEFORE_NUMBER.split() if _NUMBER.match(text, end) else []
    return word[1].lower() in known
