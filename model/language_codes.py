"""Language codes in their several spellings, and the directions that a pair of them names."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from babel import Locale
from babel.core import get_global

from octavo.model.manifest import Direction, LanguageTags

_LONGEST_CODE = 64
# Where Whisper's name for a language, which OpenAI's replies have, is not Unicode's.
_SPOKEN_NAMES = {
    "bn": "bengali",
    "jw": "javanese",
    "mi": "maori",
    "my": "myanmar",
    "nn": "nynorsk",
}


class _Tag(NamedTuple):
    language: str
    script: str
    others: frozenset[str]  # such as a region


def language_of(code: str) -> str:
    """The shortest code: de for deu, ger and de_DE. Empty unless it names one known language."""
    language = _parse(code[:_LONGEST_CODE]).language
    return language if language != "und" and language in get_global("likely_subtags") else ""


def locale_of(code: str) -> str:
    """As gettext spells it: pt_BR for pt-br, and zh_Hant for cmn_Hant."""
    language, script, others = _parse(code[:_LONGEST_CODE])
    regions = [each.upper() for each in sorted(others) if len(each) == 2]
    return "_".join(filter(None, [language, script.title(), *regions]))


def spoken_name(code: str) -> str:
    """In English and in lower case."""
    return _SPOKEN_NAMES.get(code) or str(Locale("en").languages.get(code, code)).lower()


def spoken_language(codes: Collection[str], asked: str) -> str:
    """The code that `de`, `de-CH`, `deu` or `German` stands for. Empty if there is none."""
    asked = asked[:_LONGEST_CODE].strip().casefold()
    if asked in codes:
        return asked
    language, english = _parse(asked).language, Locale("en").languages
    language = "no" if language == "nb" and "nb" not in codes else language
    for code in codes:
        names = spoken_name(code), str(english.get(code, code)).casefold()
        if asked in names or _parse(code).language == language:
            return code
    return ""


def matching_directions(
    directions: Sequence[Direction], source: str, target: str
) -> list[Direction]:
    """An empty code matches any, on either side."""
    targets = _closest({each.target for each in directions}, target)
    found = [each for each in directions if each.target in targets]
    sources = _closest({each.source for each in found}, source)
    return [each for each in found if each.source in sources]


def directions_between(tags: LanguageTags, source: str, target: str) -> list[Direction]:
    """An empty code stands for the model's usual one, or where that will not do, for any."""

    def pairs(sources: str, targets: str) -> list[tuple[str, str]]:
        each = product(*(sorted(_closest({*tags.tokens}, code)) for code in (sources, targets)))
        return [(one, other) for one, other in each if one != other or (source and target)]

    return [
        Direction(
            source=one,
            target=other,
            first_token=tags.tokens[other],
            source_token=tags.tokens[one],
            ends_source=tags.ends_source,
        )
        for one, other in pairs(source or tags.source, target or tags.target)
        or pairs(source, target)
    ]


def _closest(codes: set[str], asked: str) -> set[str]:
    """`de` finds deu and de_DE too, unless there is a plain `de`. `zh` finds cmn_Hans."""
    if not asked:
        return codes
    wanted = _parse(asked[:_LONGEST_CODE])
    same = {code for code in codes if _parse(code).language == wanted.language}
    fitting = {code for code in same if _script(_parse(code)) == _script(wanted)}
    return (
        {code for code in codes if _plain(code) == _plain(asked)}
        or {code for code in fitting if _parse(code).others == wanted.others}
        or {code for code in fitting if not (_parse(code).others and wanted.others)}
        or (same if wanted[1:] == ("", frozenset()) else set())
        or codes & {""}
    )


def _plain(code: str) -> str:
    return code.casefold().replace("_", "-")


@lru_cache(1024)
def _parse(code: str) -> _Tag:
    first, *rest = re.split("[-_@.]", code.casefold())
    language, *implied = get_global("language_aliases").get(first, first).casefold().split("_")
    subtags = rest + implied
    scripts = [each for each in subtags if len(each) == 4]
    return _Tag(language, next(iter(scripts), ""), frozenset(subtags) - {*scripts, "xx"})


def _script(tag: _Tag) -> str:
    """Its own, or the one that is usual for its language in its region."""
    likely = get_global("likely_subtags")
    names = [*(f"{tag.language}_{each.upper()}" for each in sorted(tag.others)), tag.language]
    usual = next((likely[name].split("_")[1] for name in names if name in likely), "")
    return tag.script or usual.casefold()
