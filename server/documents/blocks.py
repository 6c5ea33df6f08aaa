"""What passes between a format and the translation."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from octavo.model.errors import InputError, InputTooLongError
from octavo.server.documents.passages import Passage
from octavo.server.limits import MAX_MARKUP
from octavo.server.warnings import CallWarning

LINE = re.compile(r"[^\r\n]+")
LINE_END = re.compile(r"\r\n|[\r\n]")
BOM = "\ufeff"


class Document(NamedTuple):
    text: str
    source: str = ""  # language codes
    target: str = ""
    unwraps: bool = False

    @property
    def start(self) -> int:
        return int(self.text.startswith(BOM))

    def malformed(self, position: int, problem: str) -> InputError:
        line = 1 + len(LINE_END.findall(self.text, 0, position))
        return InputError("text", f"line {line}: {problem}")

    def check_markup(self, signs: str) -> None:
        """A parser's memory grows with these, and far less with the text between them."""
        if (count := sum(map(self.text.count, signs))) > MAX_MARKUP:
            raise InputTooLongError(
                "text", f"has {count} signs of markup, and the limit is {MAX_MARKUP}. Split it."
            )


class Block(NamedTuple):
    """A stretch of the file that is written anew. All that lies outside blocks is copied."""

    start: int
    end: int
    passages: Sequence[Passage]
    # From each passage's translation, with its marks. None if the format cannot hold it.
    write: Callable[[Sequence[str]], str | None]
    is_target: bool = False  # it is filled in, and its passages are elsewhere
    warnings: Sequence[CallWarning] = ()
