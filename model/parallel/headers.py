"""Tells which of a header's cells name the source, and which the target."""

import re

from babel import Locale, localedata
from iso639 import Lang, is_language

from octavo.model.language_codes import language_of

Pair = tuple[str, str]

_SIDES = {"source", "src"}, {"target", "tgt", "trg"}
_SYNONYMS = {"input", "original", "term"}, {"output", "translation"}
# That a header may be in, beside the table's own two.
_HEADER_LANGUAGES = "de", "en", "es", "fr", "it", "ja", "ko", "nl", "pl", "pt", "ru", "tr", "zh"
_FILLERS = {"language", "phrase", "segment", "sentence", "sentences", "text", "word"}


class Headers:
    """Its searches give the indices of the cells that name each side."""

    def __init__(self, languages: Pair) -> None:
        self._codes = languages
        self._exact = [side | _codes_of(code) for side, code in zip(_SIDES, languages, strict=True)]
        spoken = {*_HEADER_LANGUAGES, *map(language_of, languages)}
        self._names = {
            plain(name): code
            for each in sorted(filter(localedata.exists, spoken - {""}))
            for code, name in Locale(each).languages.items()
        }
        self._loose = [
            exact | synonyms | {name for name, code in self._names.items() if code in exact}
            for exact, synonyms in zip(self._exact, _SYNONYMS, strict=True)
        ]

    def find(self, cells: list[str]) -> list[list[int]]:
        """By a code, an English name, `source` or `target`."""
        found = _naming([{plain(cell), _without_region(cell)} for cell in cells], self._exact)
        if all(found) and found[0] == found[1]:  # two regions of one language
            return _naming([{plain(cell)} for cell in cells], [{plain(c)} for c in self._codes])
        return found

    def find_loosely(self, cells: list[str]) -> list[list[int]] | None:
        """Also `Deutsch`, `German (Austria)` and `German sentence`, which a row of text may be."""
        bare = [{plain(re.sub(r"\s*\([^()]*\)$", "", cell))} for cell in cells]
        if all(found := _naming(bare, self._loose)) and found[0] != found[1]:
            return found
        words = [_words(cell) if cell[-1:] not in ".!?" else set() for cell in cells]
        words = [each - {"term"} if len(each) <= 3 else set() for each in words]
        if not all(found := _naming(words, self._loose)) or found[0] == found[1]:
            return None
        first, second = (words[own[0]] - self._loose[side] for side, own in enumerate(found))
        return found if first == second else None

    def names_languages(self, cells: list[str]) -> bool:
        """Whether two different ones head it, be they the table's or not."""
        return len({self._names.get("-".join(_words(cell))) for cell in cells} - {None}) > 1


def _naming(cells: list[set[str]], sides: list[set[str]]) -> list[list[int]]:
    return [[index for index, cell in enumerate(cells) if cell & names] for names in sides]


def _words(cell: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", cell.casefold())) - _FILLERS


def plain(name: str) -> str:
    return name.casefold().replace("_", "-").replace(" ", "-")


def _without_region(cell: str) -> str:
    tag = re.fullmatch(r"([a-z]{2,3})[-_][a-z]{2,4}", cell.casefold())
    return tag[1] if tag else plain(cell)


def _codes_of(code: str) -> set[str]:
    """What a header may call a language: zh-Hans may also be zh, zho, chi or Chinese."""
    names, language = [code], plain(code).partition("-")[0]
    if is_language(language):
        known = Lang(language)
        names += filter(None, [known.name, known.pt1, known.pt2b, known.pt3])
        names += [each.pt3 for each in known.individuals()]  # such as cmn, for zh
        if macro := known.macro():  # such as Norwegian, for nb
            names.append(macro.name)
    return set(map(plain, names))
