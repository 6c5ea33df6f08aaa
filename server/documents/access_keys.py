"""The letter that a menu underlines: _Quit in GTK, and E&xit in Qt."""

import re
from collections.abc import Iterable
from dataclasses import replace

from octavo.server.documents.passages import Passage

_FIRST = re.compile(r"([_&])[A-Z][a-z]+\b(?!;)")
_KEY = re.compile(r"(?<!\S)(?:[A-Z][a-z]*(?=.[a-z])|)([_&])[A-Za-z]++(?![\w;])")
_LONGEST_LABEL = 60


def signs_in_use(messages: Iterable[object]) -> str:
    """Elsewhere they are a part of a name, so a catalog must show that it has such keys."""
    found = (_FIRST.match(each) for each in messages if isinstance(each, str))
    return "".join({each[1] for each in found if each})


def without_access_key(passage: Passage, signs: str) -> tuple[Passage, str]:
    """With the sign and the letter, if it has one."""
    text = passage.text
    found = _KEY.search(text) if len(text) <= _LONGEST_LABEL else None
    if not found or found[1] not in signs or text.count(found[1]) > 1:
        return passage, ""
    at = found.start(1)
    offsets = [*passage.offsets[: at + 1], *passage.offsets[at + 2 :]]
    return replace(passage, text=text[:at] + text[at + 1 :], offsets=offsets), text[at : at + 2]


def with_access_key(text: str, key: str) -> str:
    """On the same letter where the translation has it, and else on its first."""
    found = key and (re.search(key[1], text, re.IGNORECASE) or re.search(r"\w", text))
    return text[: found.start()] + key[0] + text[found.start() :] if found else text
