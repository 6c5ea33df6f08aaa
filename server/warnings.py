"""What a call that succeeded still has to tell its caller."""

from typing import Literal, NamedTuple

WarningKind = Literal[
    "lost_character",
    "cut_input",
    "last_resort",
    "cut_sentence",
    "empty_sentence",
    "changed_number",
    "untranslated",
    "plural_forms",
]


class CallWarning(NamedTuple):
    """Offsets count the code points of that input."""

    kind: WarningKind
    message: str
    start: int
    end: int
    input_index: int = 0
