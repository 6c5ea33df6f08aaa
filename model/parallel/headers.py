"""Tells which of a header's cells name the source, and which the target."""

import re

from babel import Locale, localedata
from iso639 import Lang, is_language

from octavo.model.language_codes import language_of

Pair = tuple[str, str]

_SIDES = {"source", "src", "term", "original"}, {"target", "tgt", "trg", "translation"}
_HEADER_LANGUAGES = "en", "de", "es", "fr"  # that a header may be in, beside the table's own two
_FILLERS = {"language", "phrase", "segment", "sentence", "sentences", "text", "term", "word"}


class Headers:
    def __init__(self, languages: Pair) -> None:
        self._codes = languages
        spoken = {*_HEADER_LANGUAGES, *map(language_of, languages)}
        self._names = {
            plain(name): code
            for each in sorted(filter(localedata.exists, spoken - {""}))
            for code, name in Locale(each).languages.items()
        }
        self._wanted = [
            side
            | _codes_of(code)
            | {n for n, own in self._names.items() if own == language_of(code)}
            for side, code in zip(_SIDES, languages, strict=True)
        ]

    def find(self, cells: list[str]) -> list[list[int]]:
        """The indices of the cells that name each side."""
        spelled = [{plain(cell), _without_region(cell)} for cell in cells]
        found = [[i for i, cell in enumerate(spelled) if cell & names] for names in self._wanted]
        if all(found) and found[0] == found[1]:  # two regions of one language
            return [
                [i for i, c in enumerate(cells) if plain(c) == plain(code)] for code in self._codes
            ]
        return found if all(found) else self._find_among_words(cells) or found

    def names_languages(self, cells: list[str]) -> bool:
        """Whether two different ones head it, be they the table's or not."""
        words = (set(re.findall(r"[^\W_]+", cell.casefold())) - _FILLERS for cell in cells)
        return len({self._names.get("-".join(each)) for each in words} - {None}) > 1

    def _find_among_words(self, cells: list[str]) -> list[list[int]] | None:
        """As in `German sentence,English sentence`, where the other words must be alike."""
        words = [set(re.findall(r"[^\W_]+", cell.casefold())) for cell in cells]
        is_short = [
            len(w) <= 3 and cell[-1:] not in ".!?" for w, cell in zip(words, cells, strict=True)
        ]
        found = [
            [
                i
                for i, own in enumerate(words)
                if is_short[i] and own & names - _FILLERS and not own & other - _FILLERS
            ]
            for names, other in (self._wanted, self._wanted[::-1])
        ]
        if not all(found):
            return None
        rests = [
            words[own[0]] - names - _FILLERS for own, names in zip(found, self._wanted, strict=True)
        ]
        return found if rests[0] == rests[1] else None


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
    return set(map(plain, names))
