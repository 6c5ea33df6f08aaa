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
    "unsure_speech",
    "missing_audio",
]
SPEECH_WARNINGS = "unsure_speech", "missing_audio"


class CallWarning(NamedTuple):
    """Offsets count the code points of that input."""

    kind: WarningKind
    message: str
    start: int
    end: int
    input_index: int = 0


def cut_warning(field: str, kept: int, keeps_end: bool, input_index: int) -> CallWarning:
    message = f"{field} was cut to {kept} tokens, and lost its {'start' if keeps_end else 'end'}"
    return CallWarning("cut_input", message, 0, 0, input_index)
