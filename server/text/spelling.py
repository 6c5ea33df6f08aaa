"""The bytes that each token stands for, apart from its neighbours."""

import re

from tokenizers import Tokenizer

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# A byte-level vocabulary spells the printable bytes as themselves, and the rest from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_FROM_BYTE_LEVEL = {256 + index: byte for index, byte in enumerate(_UNPRINTABLE)}


class Spelling:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, decoder = tokenizer, repr(tokenizer.decoder)
        self._is_byte_level, self._has_bytes = "ByteLevel" in decoder, "ByteFallback" in decoder
        self._added = tokenizer.get_added_tokens_decoder()
        self.is_exact = self._is_byte_level or "▁" in decoder  # joined, they are the text

    def is_text(self, token: int) -> bool:
        if token in self._added:
            return not self._added[token].special
        return self._tokenizer.id_to_token(token) is not None

    def of(self, token: int) -> bytes:
        piece: str = self._tokenizer.id_to_token(token) or ""
        if self._is_byte_level and token not in self._added:
            return piece.translate(_FROM_BYTE_LEVEL).encode("latin-1", "replace")
        if self._has_bytes and (byte := _BYTE_TOKEN.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        return piece.replace("▁", " ").encode()
