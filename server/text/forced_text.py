"""Text that a grammar leaves no choice about, and the tokens that such text usually takes.

Left to itself a model may spell that text letter by letter, which is slow, and is unlike anything
that it was trained on. llguidance can force tokens too, but it scans all of a fixed text at once
and tokenizes the rest again in each step, which the engine's thread cannot wait for.
"""

from bisect import bisect_left
from collections.abc import Sequence
from copy import copy
from typing import Self

from llguidance import LLMatcher
from tokenizers import Tokenizer

END = 255  # in a vocabulary of single bytes. UTF-8 never has this one.
_LOOKAHEAD = 64  # bytes, which bound the work of a step
_RECENT_TOKENS = 3
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_ANCHOR = "\ue000"  # a private character, which joins no other in a token


class Scout:
    """Runs ahead of a sequence through its grammar, for as long as only one byte may come next."""

    def __init__(self, matcher: LLMatcher) -> None:
        """The matcher's tokens are single bytes, and `END`."""
        self._matcher = matcher
        self.recent: tuple[bytes, ...] = ()  # the sequence's last tokens
        self.forced = b""
        self.next_bytes = b""  # those that may come after that. Empty if it has not looked.
        self._run_ahead()

    def accept(self, spelled: bytes) -> None:
        self.recent = (*self.recent, spelled)[-_RECENT_TOKENS:]
        if unseen := spelled[len(self.forced) :]:
            self._matcher.consume_tokens([*unseen])
        self.forced = self.forced[len(spelled) :]
        self._run_ahead()

    def fork(self) -> Self:
        other = copy(self)
        other._matcher = self._matcher.deep_copy()
        return other

    def _run_ahead(self) -> None:
        self.next_bytes = b""
        while len(self.forced) < _LOOKAHEAD:
            mask = self._matcher.compute_logit_bias()
            if mask[END] or mask.count(0) != END:
                if self.forced:
                    self.next_bytes = bytes(byte for byte in range(END) if mask[byte])
                return
            byte = len(mask.rstrip(b"\0")) - 1
            self._matcher.consume_token(byte)
            self.forced += bytes([byte])


class UsualTokens:
    """How a model's own tokenizer splits forced text."""

    def __init__(self, tokenizer: Tokenizer, spellings: Sequence[bytes]) -> None:
        self._tokenizer, self._spellings, self._sorted = tokenizer, spellings, sorted(spellings)
        # SentencePiece puts a space before a text, which the middle of an answer must not get.
        adds_space = b"".join(map(self.spell, self._encode("a"))) != b"a"
        self._lead = _ANCHOR if adds_space else ""
        self._lead_tokens = len(self._encode(self._lead))

    def spell(self, token: int) -> bytes:
        """A token that is no text, or that the model lacks, starts with `END`."""
        return self._spellings[token] if token < len(self._spellings) else bytes([END])

    def next_tokens(self, scout: Scout) -> set[int]:
        """Those that the text may start with, however it goes on. Empty if the model must choose.

        What follows the forced text may share a token with its end, and so change how the rest is
        split. Each place where such a token may start counts, or one choice would lose its tokens.
        """
        if not scout.forced:
            return set()
        recent = b"".join(scout.recent).lstrip(_CONTINUATION_BYTES)
        size = len((recent + scout.forced).decode(errors="ignore").encode()) - len(recent)
        forced = scout.forced[: max(size, 0)]  # in whole characters
        next_bytes = scout.forced[len(forced) :][:1] or scout.next_bytes
        cuts = [cut for cut in range(len(forced)) if self._joins(forced[cut:], next_bytes)]
        tokens = set()
        for cut in (*cuts, len(forced)):
            token = self._first_token(recent, forced[:cut])
            if token is None:  # the model's own last token may have been an unusual one
                token = self._first_token(b"", forced[:cut])
            if token is None:
                return set()
            tokens.add(token)
        return tokens

    def _joins(self, start: bytes, next_bytes: bytes) -> bool:
        """Whether any token begins with `start` and then one of those bytes."""
        return self._begins_a_token(start) and any(
            self._begins_a_token(start + bytes([byte])) for byte in next_bytes
        )

    def _begins_a_token(self, start: bytes) -> bool:
        place = bisect_left(self._sorted, start)
        return place < len(self._sorted) and self._sorted[place].startswith(start)

    def _first_token(self, before: bytes, text: bytes) -> int | None:
        """None if no token starts there, or if the tokenizer would not give back the same text."""
        whole, position = before + text, 0
        for token in self._encode(self._lead + whole.decode(errors="ignore"))[self._lead_tokens :]:
            spelled = self.spell(token)
            if position > len(before) or not whole.startswith(spelled, position):
                break
            if position == len(before):
                return token
            position += len(spelled)
        return None

    def _encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids
