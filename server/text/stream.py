"""Turns a sequence's tokens into text as they come. Unstreamed answers take the same path."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from octavo.server.text.pieces import ANY_TEXT, Pieces, signature_of

_PART_OF_A_CHARACTER = "\ufffd"
_LONGEST_CONTEXT = 8
_SURROGATES = range(0xD800, 0xE000)


class TextRecipe(NamedTuple):
    """All that it takes to make a new stream again, in another process."""

    prompt: Sequence[int]
    skip_special: bool
    stops: Sequence[str]


class TextStream:
    """Holds back unfinished characters, and text that may yet become a stop string.

    With `pieces` it gives the same text, faster.
    """

    _decoder: DecodeStream | None  # made from the context when it is needed
    _context: list[int]  # the tokens of the text that was last sent
    _held_tokens: list[int]

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt: Sequence[int],
        skip_special: bool,
        stops: Sequence[str],
        pieces: Pieces | None = None,
    ) -> None:
        self._tokenizer, self._pieces = tokenizer, pieces
        self._skip_special = skip_special
        self._given_stops = self._stops = tuple(stops)
        self._first_characters = {stop[0] for stop in stops}
        self._marks: dict[int, str] = {}
        if stops and skip_special and pieces is not None:
            self._mark_specials(pieces.specials_in(stops))
        self._held_text = ""
        self._stopped = False
        self._restart(prompt)

    def extend(self, tokens: Sequence[int]) -> str:
        """The text that is now certain."""
        pieces, text, start = self._pieces, "", 0
        texts = [""] * len(tokens) if pieces is None else [*map(pieces.__getitem__, tokens)]
        texts.append("")
        while start < len(tokens):
            if not texts[start] or self._held_tokens or not self._context:
                text += self.push(tokens[start])
                start += 1
                continue
            run = texts[start : (start := texts.index("", start))]
            self._context, self._decoder = [tokens[start - 1]], None
            whole = "".join(run)
            # Which of two stops comes first may depend on where the text is cut.
            is_near_stop = self._held_text or not self._first_characters.isdisjoint(whole)
            text += "".join(map(self._apply_stops, run)) if is_near_stop or self._stopped else whole
        return text

    def push(self, token: int) -> str:
        """Likewise, by the decoder."""
        if token in self._marks:
            return self._apply_stops(self._marks[token])
        if self._decoder is None:
            self._decoder = DecodeStream(self._context, skip_special_tokens=self._skip_special)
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
        held = self._decode_held().rstrip(_PART_OF_A_CHARACTER) if self._held_tokens else ""
        text = self._apply_stops(held)
        return text + self._unmarked(self._held_text)

    @property
    def recipe(self) -> TextRecipe:
        return TextRecipe(self._context, self._skip_special, self._given_stops)

    @property
    def signatures(self) -> NDArray[np.uint64]:
        assert self._pieces is not None
        return self._pieces.signatures

    @property
    def mask(self) -> int:
        """A stop needs its last character, from the next token or from one that is held."""
        if self._held_tokens or not self._context:
            return ANY_TEXT
        return signature_of(stop[-1] for stop in self._stops)

    def stops_in(self, tokens: Sequence[int]) -> bool:
        self.extend(tokens)
        return self._stopped

    def fork(self) -> Self:
        twin = object.__new__(type(self))  # several times faster than `copy`
        twin.__dict__.update(self.__dict__)
        twin._decoder = self._decoder and copy(self._decoder)
        twin._held_tokens = self._held_tokens.copy()
        return twin

    def _mark_specials(self, specials: Mapping[str, int]) -> None:
        """A hidden token that a stop names is matched as a character that no text can have."""
        marked = [*self._stops]
        for code, (name, token) in zip(_SURROGATES, specials.items(), strict=False):
            self._marks[token] = chr(code)
            marked = [stop.replace(name, chr(code)) for stop in marked]
        self._stops = (*{*self._stops, *marked},)
        self._first_characters |= {stop[0] for stop in marked}

    def _unmarked(self, text: str) -> str:
        return text.encode(errors="ignore").decode() if self._marks else text

    def _restart(self, before: Sequence[int]) -> None:
        """Decoders drop a text's leading space, so they get the last whole characters before it."""
        self._context, self._held_tokens, self._decoder = [], [], None
        for count in range(1, min(len(before), _LONGEST_CONTEXT) + 1):
            text = self._decode(before[-count:])
            if text and _PART_OF_A_CHARACTER not in text:
                self._context = list(before[-count:])
                break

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
            return self._unmarked(text[: min(starts)])
        for start in range(len(text)) if not self._first_characters.isdisjoint(text) else ():
            if any(stop.startswith(text[start:]) for stop in self._stops):
                self._held_text = text[start:]
                return self._unmarked(text[:start])
        return self._unmarked(text)


def token_texts(tokenizer: Tokenizer, tokens: Sequence[int], skip_special: bool) -> list[str]:
    """What each token adds to the text. A character goes to the token that completes it."""
    stream = TextStream(tokenizer, [], skip_special, ())
    return [stream.push(token) for token in tokens]
