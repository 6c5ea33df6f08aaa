"""Where each of a sequence's tokens stands in its text."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from tokenizers import Tokenizer

from octavo.server.text.spelling import Spelling
from octavo.server.text.stream import TextStream


class Placed(NamedTuple):
    token: int
    offset: int  # of the character that has its first byte, or of the next one if it is hidden
    spelled: bytes  # less a space that the tokenizer drops from the start of a text


class TokenOffsets:
    """Follows the pieces of one sequence, which continues `prompt`.

    A token is placed once the text has reached it. Until then it may be a part of a character, or
    of a stop string, whose tokens all stand at the text's end.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        spelling: Spelling,
        prompt: Sequence[int],
        skip_special: bool,
        start: int = 0,  # characters that the text has before the first token's
    ) -> None:
        self._stream = TextStream(tokenizer, prompt, skip_special, ())
        self._spelling, self.skips_special = spelling, skip_special
        self._undecoded: list[int] = []
        self._waiting: deque[Placed] = deque()
        self._decoded = start  # characters, with those that a stop string holds back or cuts
        self.length = 0  # of the pieces' text

    def extend(self, tokens: Sequence[int], text: str, is_last: bool) -> list[Placed]:
        for token in tokens:
            self._undecoded.append(token)
            if decoded := self._stream.push(token):
                self._place(decoded)
        if is_last:
            self._place(self._stream.finish())
        self.length += len(text)
        placed = []
        while self._waiting and (is_last or self._waiting[0].offset <= self.length):
            token, offset, spelled = self._waiting.popleft()
            placed.append(Placed(token, min(offset, self.length), spelled))
        return placed

    def _place(self, decoded: str) -> None:
        """From the end, since the start is where a decoder drops a space or replaces bad bytes."""
        by_byte = [at for at, each in enumerate(decoded) for _ in each.encode()] + [len(decoded)]
        byte, placed = len(by_byte) - 1, []
        for token in reversed(self._undecoded):
            spelled = self._spelling.of(token)
            if self._spelling.is_text(token) or not self.skips_special:
                byte -= len(spelled)
            if byte < 0 and not self._decoded and not decoded.startswith(" "):
                spelled = spelled.removeprefix(b" ")
            placed.append(Placed(token, self._decoded + by_byte[max(byte, 0)], spelled))
        self._waiting += reversed(placed)
        self._undecoded = []
        self._decoded += len(decoded)
