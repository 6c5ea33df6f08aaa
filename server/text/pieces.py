"""The tokens that add the same text wherever they stand, which need no decoder."""

import re
from collections.abc import Iterable
from functools import partial

import numpy as np
from tokenizers import Tokenizer

ANY_TEXT = 2**64 - 1
_BYTE_TOKEN = re.compile(r"<0x[0-9A-Fa-f]{2}>")
# These look at no neighbour of a whole piece, and treat only the start of a text in another way.
_PIECEWISE = re.compile(
    r"(ByteLevel|Metaspace)\([^()]*\)"
    r'|Sequence\(decoders=\[Replace\(pattern=String\("▁"\), content=" "\), '
    r'ByteFallback\(\), Fuse\(\)(, Strip\(content=" ", start=1, stop=0\))?\]\)'
)


def signature_of(characters: Iterable[str]) -> int:
    """Two texts that share a character share a bit."""
    return sum({1 << ord(character) % 64 for character in characters})


class Pieces(dict[int, str]):
    """By token: its text, or "" if that depends on its neighbours. Threads may share it.

    A token is looked into when it is first asked for.
    """

    def __init__(self, tokenizer: Tokenizer, vocabulary_size: int) -> None:
        self._tokenizer, self._added = tokenizer, tokenizer.get_added_tokens_decoder()
        self._special_starts = {each.content[:1] for each in self._added.values() if each.special}
        self.signatures = np.full(vocabulary_size, ANY_TEXT, np.uint64)  # of each one's text
        self._anchor = (
            tokenizer.token_to_id("a") if _PIECEWISE.fullmatch(repr(tokenizer.decoder)) else None
        )

    def specials_in(self, texts: Iterable[str]) -> dict[str, int]:
        """The special tokens that they name, with their ids."""
        encode = partial(self._tokenizer.encode, add_special_tokens=False)
        suspects = (text for text in texts if not self._special_starts.isdisjoint(text))
        return {
            added.content: token
            for text in suspects
            for token in encode(text).ids
            if (added := self._added.get(token)) and added.special and added.content in text
        }

    def __missing__(self, token: int) -> str:
        text, name = "", self._tokenizer.id_to_token(token)
        if (
            self._anchor is not None
            and name
            and not (token in self._added or _BYTE_TOKEN.match(name))
        ):
            decoded: str = self._tokenizer.decode([self._anchor, token], skip_special_tokens=False)
            if len(decoded) > 1 and "\ufffd" not in decoded:
                text = decoded[1:]
                self.signatures[token] = signature_of(text)
        self[token] = text
        return text
