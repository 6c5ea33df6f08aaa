"""What a model's vocabulary cannot read or write."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from tokenizers import Tokenizer

from octavo.model.bundle_tokenizer import BundleTokenizer
from octavo.model.errors import quoted
from octavo.model.token_windows import tokenize
from octavo.server.text.stream import token_texts
from octavo.server.warnings import CallWarning

UNKNOWN = "\ufffd"  # in a text, where the model wrote its unknown token
# Normalizing these changes the meaning: 10² becomes 102.
_MEANINGFUL_FORMS = "<super>", "<sub>", "<fraction>", "<circle>", "<square>"
_REST_OF_WORD = re.compile(rf"(?<!\w){UNKNOWN}([^\W\d_]+)")
# The letters of a token that tell a word: fewer if it starts words, as öpfe of Köpfe does not.
_SURE_START, _SURE_PIECE = 4, 5


class Vocabulary:
    """Threads may share it."""

    def __init__(self, tokenizer: BundleTokenizer) -> None:
        self._input, self._output = tokenizer.input, tokenizer.output
        self._unknown_input, self._unknown_output = map(_unknown, (self._input, self._output))
        self._input_size = tokenizer.input_size
        self._reads_all = self._unknown_input is None and not self._input.normalizer
        self._loses = lru_cache(2**14)(self._try)

    def lost_in(self, text: str) -> Iterator[int]:
        """The index of each character that would not reach the model."""
        if self._reads_all or not any(map(self._loses, set(text))):
            return
        for index, character in enumerate(text):
            # An accent may be known as a part of the letter before it.
            cluster = text[max(0, index - bool(unicodedata.combining(character))) : index + 1]
            if self._loses(character) and self._loses(cluster):
                yield index

    def warn_of_losses(self, texts: Iterable[str], input_index: int) -> list[CallWarning]:
        """One at most, at the first character that is lost from the texts of one input."""
        for text in () if self._reads_all else texts:
            for index in self.lost_in(text):
                message = f"the model cannot read {quoted(text[index])}, which its vocabulary lacks"
                return [CallWarning("lost_character", message, index, index + 1, input_index)]
        return []

    def has_unknown(self, output: Sequence[int]) -> bool:
        return self._unknown_output in output

    def spell(self, output: Sequence[int], unknown: str = UNKNOWN) -> list[str]:
        """What each token adds to the text, with a character for each unknown token."""
        texts = token_texts(self._output, output, skip_special=True)
        pairs = zip(output, texts, strict=True)
        return [unknown if token == self._unknown_output else text for token, text in pairs]

    def restore_capitals(self, text: str) -> str:
        """T5 lacks Ö and has öffnen, so <unk>ffnen can only be Öffnen. No offset moves."""

        def restored(word: re.Match[str]) -> str:
            fitting = [
                each for each in self._without_capitals if self._starts_token(each + word[1])
            ]
            return fitting[0].upper() + word[1] if len(fitting) == 1 else word[0]

        return _REST_OF_WORD.sub(restored, text)

    @cached_property
    def _without_capitals(self) -> list[str]:
        letters = (chr(code) for code in range(0x500) if chr(code).islower())
        known = (each for each in letters if self._writes(each) and len(each.upper()) == 1)
        return [each for each in known if not self._writes(each.upper())]

    def _writes(self, text: str) -> bool:
        return not self.has_unknown(self._output.encode(text).ids)

    def _starts_token(self, word: str) -> bool:
        offsets = self._output.encode(word, add_special_tokens=False).offsets
        longest = max(end for start, end in offsets if start == 0)
        return bool(offsets[0][1] >= _SURE_START or longest >= _SURE_PIECE)

    def _try(self, cluster: str) -> bool:
        character = cluster[-1]
        if character.isspace() or unicodedata.category(character) == "Cf":
            return False
        tokens = tokenize(self._input, cluster)
        ids = tokens.ids if tokens else []
        # A sign often stands alone. A letter is rather a part of a word, with no space before it.
        pieces = [self._input.token_to_id(character) or 0] if character.isalnum() else ids
        if self._unknown_input in ids or max(pieces, default=0) >= self._input_size:
            return True
        normalizer = self._input.normalizer
        read = normalizer.normalize_str(cluster) if normalizer else cluster
        if unicodedata.decomposition(character).startswith(_MEANINGFUL_FORMS):
            return character not in read
        return not read.strip() and not unicodedata.category(character).startswith("M")


def _unknown(tokenizer: Tokenizer) -> int | None:
    token: int | None = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", "") or "<unk>")
    return token
