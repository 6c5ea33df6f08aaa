"""Turns a sequence's tokens into text as they come. Unstreamed answers take the same path."""

from collections.abc import Sequence
from copy import copy
from typing import Self

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

_PART_OF_A_CHARACTER = "\ufffd"
_LONGEST_CONTEXT = 8


class TextStream:
    """Holds back unfinished characters, and text that may yet become a stop string."""

    _decoder: DecodeStream
    _context: list[int]  # the tokens of the text that was last sent
    _held_tokens: list[int]

    def __init__(
        self, tokenizer: Tokenizer, prompt: Sequence[int], skip_special: bool, stops: Sequence[str]
    ) -> None:
        self._tokenizer = tokenizer
        self._skip_special = skip_special
        self._stops = stops
        self._held_text = ""
        self._stopped = False
        self._restart(prompt)

    def push(self, token: int) -> str:
        """The text that is now certain."""
        self._held_tokens.append(token)
        try:
            text: str | None = self._decoder.step(self._tokenizer, token)
        except Exception:  # the library's answer to bytes that spoil a character it has sent
            text = self._decode_held()
            self._restart(self._held_tokens)
        if not text:
            return ""
        self._context, self._held_tokens = self._held_tokens or self._context, []
        return self._apply_stops(text) if self._stops else text

    def finish(self) -> str:
        """What was held back, less a character that the sequence ended in the middle of."""
        text = self._apply_stops(self._decode_held().rstrip(_PART_OF_A_CHARACTER))
        return text + self._held_text

    def stops_at(self, token: int) -> bool:
        self.push(token)
        return self._stopped

    def fork(self) -> Self:
        twin = copy(self)
        twin._decoder, twin._held_tokens = copy(self._decoder), self._held_tokens.copy()
        return twin

    def _restart(self, before: Sequence[int]) -> None:
        """Decoders drop a text's leading space, so they get the last whole characters before it."""
        self._context, self._held_tokens = [], []
        for count in range(1, min(len(before), _LONGEST_CONTEXT) + 1):
            text = self._decode(before[-count:])
            if text and _PART_OF_A_CHARACTER not in text:
                self._context = list(before[-count:])
                break
        self._decoder = DecodeStream(self._context, skip_special_tokens=self._skip_special)

    def _decode_held(self) -> str:
        before, both = self._decode(self._context), self._decode(self._context + self._held_tokens)
        return both[len(before) :] if both.startswith(before) else self._decode(self._held_tokens)

    def _decode(self, tokens: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(list(tokens), skip_special_tokens=self._skip_special)
        return text

    def _apply_stops(self, text: str) -> str:
        if self._stopped:
            return ""
        text, self._held_text = self._held_text + text, ""
        if starts := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self._stopped = True
            return text[: min(starts)]
        for start in range(len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                self._held_text = text[start:]
                return text[:start]
        return text


def token_texts(tokenizer: Tokenizer, tokens: Sequence[int], skip_special: bool) -> list[str]:
    """What each token adds to the text. A character goes to the token that completes it."""
    stream = TextStream(tokenizer, [], skip_special, ())
    return [stream.push(token) for token in tokens]
