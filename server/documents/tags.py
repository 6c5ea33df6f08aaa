"""Pairs inline tags, in any format that may hold them."""

import re

from octavo.server.documents.passages import Mark

INLINE_ELEMENTS = frozenset(
    [
        "a",
        "abbr",
        "acronym",
        "b",
        "bdi",
        "bdo",
        "big",
        "cite",
        "code",
        "data",
        "del",
        "dfn",
        "em",
        "font",
        "i",
        "img",
        "ins",
        "kbd",
        "mark",
        "math",
        "nobr",
        "q",
        "rp",
        "rt",
        "ruby",
        "s",
        "samp",
        "small",
        "span",
        "strike",
        "strong",
        "sub",
        "sup",
        "svg",
        "time",
        "tt",
        "u",
        "var",
        "wbr",
    ]
)
CODE_ELEMENTS = frozenset(
    ["code", "kbd", "math", "pre", "samp", "script", "style", "svg", "textarea", "tt", "var"]
)
_NOT_TO_TRANSLATE = re.compile(
    r"""\stranslate\s*=\s*["']?no\b|\sclass\s*=\s*(?:["'][^"'=]*\s|["'])?notranslate(?![\w-])""",
    re.IGNORECASE,
)
_BLOCK_ELEMENTS = re.compile(r"br|hr|p|div|[ou]l|li|h\d|t[dhr]|table|v|\d+")  # and WebVTT's own
_NAME = re.compile(r"</?(\w[\w-]*)")


class TagPairs:
    """A tag is a break until its partner comes, so pairs are always well nested."""

    def __init__(self, marks: dict[str, Mark]) -> None:
        self._marks = marks
        self._open: list[tuple[str, str]] = []
        self._counts: dict[str, int] = {}

    def note(self, character: str) -> None:
        """For a mark whose text is a tag in angle brackets."""
        mark = self._marks[character]
        found = _NAME.match(mark.text)
        mark.name = name = found[1].lower() if found else ""
        if mark.text.startswith("</"):
            self.close(character, name)
            return
        is_element = _BLOCK_ELEMENTS.fullmatch(name) or (
            name in INLINE_ELEMENTS and name not in ("img", "wbr")
        )
        mark.role = "break" if is_element else "span"  # as <file> is
        if not mark.text.endswith("/>"):
            self.open(character, name)

    def open(self, character: str, name: str) -> None:
        self._open.append((character, name))
        self._counts[name] = self._counts.get(name, 0) + 1

    def close(self, character: str, name: str) -> None:
        closing = self._marks[character]
        closing.role = "break"
        while self._counts.get(name):
            partner, open_name = self._open.pop()
            self._counts[open_name] -= 1
            if open_name == name:
                opening = self._marks[partner]
                opening.role, opening.partner = "open", character
                closing.role, closing.partner = "close", partner
                return


def is_inline(name: str) -> bool:
    return name in INLINE_ELEMENTS or name == "br" or may_stand_alone(name)


def may_stand_alone(name: str) -> bool:
    """It may be a part of a sentence, or an entry of a menu, as may any custom element."""
    return name in ("a", "button", "label") or "-" in name


def says_not_to_translate(tag: str) -> bool:
    return bool(_NOT_TO_TRANSLATE.search(tag))


def holds_code(tag: Mark) -> bool:
    return tag.name in CODE_ELEMENTS or says_not_to_translate(tag.text)
