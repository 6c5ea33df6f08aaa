"""A bundle's tokenizers, which turn text into ids that fit the model."""

import math
import re
from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from tokenizers import Encoding, Tokenizer

from octavo.model.digests import content_digest
from octavo.model.errors import BundleError, InputError, InputTooLongError, quoted
from octavo.model.manifest import SOURCE_TOKENIZER_FILE, TOKENIZER_FILE, Manifest
from octavo.model.token_windows import Tokens, tokenize

MAX_CHARACTERS = 2**21  # in one text
MAX_CHARACTERS_PER_TOKEN = 64
_CHARACTERS_PER_TOKEN = 8  # a first guess, generous for most text
_UNSURE_TOKENS = 64  # near a cut, the text may split in another way than it does whole
_PLACEHOLDER = 2**31  # and the next: ids that no vocabulary has
_LANGUAGE_TAG = re.compile(r">>[\w-]{1,20}<<")
# By digest. Each takes tens of MiB, and holds the GIL as it is read, so a new version reuses it.
_open = WeakValueDictionary[str, Tokenizer]()


class ModelInput(NamedTuple):
    """One text or a pair, with the special tokens around them."""

    ids: list[int]
    types: list[int]
    last: Tokens  # the last text's own tokens
    last_start: int  # where they are among the ids
    is_cut: bool = False


class BundleTokenizer:
    """Safe to share between threads: the tokenizers' settings are never changed."""

    def __init__(self, folder: Path, manifest: Manifest, digests: Mapping[str, str]) -> None:
        """`digests` has those of the files that were verified."""
        self.input = self.output = _open_tokenizer(folder / TOKENIZER_FILE, digests)
        if manifest.source_vocabulary_size:
            self.input = _open_tokenizer(folder / SOURCE_TOKENIZER_FILE, digests)
        self._manifest = manifest
        # From here on, the input tokenizer's ids are of pieces that the model has no id for.
        self.input_size = self.output.get_vocab_size() if manifest.source_shares_ids else math.inf
        # What is continued keeps its end, and what is encoded usually its start.
        self.keeps_end = manifest.kind == "decoder-only" or manifest.truncation_side == "left"
        self._templates = {count: _template(self.input, count) for count in (1, 2)}

    def encode_texts(
        self,
        field: str,
        texts: Sequence[str],
        truncate: bool,
        room: int | None = None,
        prefix: str | None = None,
    ) -> ModelInput:
        """One text or a pair, after the prefix. Truncating a pair cuts the longer first."""
        room = self._manifest.max_source_tokens if room is None else room
        texts = [(self._manifest.prefix if prefix is None else prefix) + texts[0], *texts[1:]]
        self._check_language(field, texts[0])
        added = self.input.num_special_tokens_to_add(len(texts) > 1)
        parts = [self.split(field, text, room, truncate, added) for text in texts]
        if (count := sum(map(len, parts)) + added) > room:
            if not truncate or added > room:
                raise _too_long(field, f"{count} tokens", room)
            shorter, longer = sorted(parts, key=len)
            shorter.truncate((room - added) // 2, self.keeps_end)
            longer.truncate(room - added - len(shorter), self.keeps_end)
        return self.join(field, parts)

    def split(
        self, field: str, text: str, room: int, truncate: bool = False, added: int = 0
    ) -> Tokens:
        """The text's own tokens, which with `added` others must fit in `room`."""
        characters = (room + _UNSURE_TOKENS) * _CHARACTERS_PER_TOKEN
        # A run of spaces may be no token, so the room alone does not bound the work.
        most = min((room + _UNSURE_TOKENS) * MAX_CHARACTERS_PER_TOKEN, MAX_CHARACTERS)
        enough = math.inf if truncate else room + _UNSURE_TOKENS
        while True:  # only as much as overfills the room: the rest would only cost time
            characters = min(characters, most)
            part = text[-characters:] if self.keeps_end else text[:characters]
            encoding = tokenize(self.input, part, enough)
            if encoding is None:
                raise _too_long(field, f"more than {room} tokens", room)
            is_whole = len(part) == len(text)
            if is_whole or len(encoding) > room + _UNSURE_TOKENS or characters == most:
                break
            characters *= 4
        if self._manifest.source_shares_ids:
            self._renumber(encoding, part)
        if self.keeps_end:
            encoding.shift(len(text) - len(part))
        if len(encoding) + added > room:
            if not truncate:
                count = len(encoding) + added if is_whole else f"more than {room}"
                raise _too_long(field, f"{count} tokens", room)
            encoding.truncate(max(0, room - added), self.keeps_end)
        elif not is_whole and not truncate:
            raise _too_long(field, f"{len(text)} characters", most)
        encoding.is_cut |= not is_whole
        return encoding

    def shortened(self, tokens: Tokens, count: int) -> Tokens:
        (tokens := copy(tokens)).truncate(count, self.keeps_end)
        return tokens

    def join(self, field: str, parts: Sequence[Tokens]) -> ModelInput:
        ids: list[int] = []
        types: list[int] = []
        last_start = 0
        for token, kind in self._templates[len(parts)]:
            own = [token]
            if token >= _PLACEHOLDER:
                own = parts[token - _PLACEHOLDER].ids
                last_start = len(ids) if own else 0
            ids += own
            types += [kind] * len(own)
        is_cut = any(part.is_cut for part in parts)
        return ModelInput(self.checked(field, ids), types, parts[-1], last_start, is_cut)

    def fit_ids(self, field: str, ids: Sequence[int], room: int, truncate: bool) -> list[int]:
        if len(ids) > room and not truncate:
            raise _too_long(field, f"{len(ids)} tokens", room)
        return self.checked(field, list(ids[-room:] if self.keeps_end else ids[:room]))

    def checked(self, field: str, ids: list[int]) -> list[int]:
        if not ids:
            raise InputError(field, "is empty")
        size = self._manifest.source_vocabulary_size or self._manifest.vocabulary_size
        for token in (min(ids), max(ids)):
            if not 0 <= token < size:
                raise InputError(field, f"token id {token} is outside the vocabulary of {size}")
        return ids

    def _renumber(self, tokens: Tokens, text: str) -> None:
        """As in transformers: a piece that SentencePiece lacks may be the target language's."""
        unknown, normalizer = self.output.token_to_id("<unk>") or 0, self.input.normalizer

        def find(start: int, end: int) -> int:
            piece = normalizer.normalize_str(text[start:end]) if normalizer else text[start:end]
            found: int | None = self.output.token_to_id(piece)
            return unknown if found is None else found

        tokens.renumber(lambda ids: ids == unknown, find)
        tokens.renumber(lambda ids: ids >= self.input_size, lambda *_: unknown)

    def _check_language(self, field: str, text: str) -> None:
        known = self._manifest.language_tags
        if known and (tag := _LANGUAGE_TAG.match(text)) and tag[0] not in known:
            raise InputError(
                field, f"the model has no language {tag[0]}. It has {quoted(' '.join(known))}."
            )


def _open_tokenizer(path: Path, digests: Mapping[str, str]) -> Tokenizer:
    try:
        if not (digest := digests.get(path.name)):
            return Tokenizer.from_file(str(path))
        if (tokenizer := _open.get(digest)) is None:
            content = path.read_bytes()  # which may have changed since, and must not be shared then
            tokenizer = _open[content_digest(content)] = Tokenizer.from_buffer(content)
        return tokenizer
    except Exception as error:  # the library raises nothing narrower
        raise BundleError(f"{path} cannot be read: {error}. Export it again.") from error


def _template(tokenizer: Tokenizer, texts: int) -> list[tuple[int, int]]:
    """The ids and types of a model's input, where a placeholder stands for each text."""
    parts = [Encoding() for _ in range(texts)]
    for number, part in enumerate(parts):
        part.pad(1, pad_id=_PLACEHOLDER + number)
    whole = tokenizer.post_process(parts[0], parts[1] if texts > 1 else None)
    return list(zip(whole.ids, whole.type_ids, strict=True))


def _too_long(field: str, size: str, limit: int) -> InputTooLongError:
    message = f"has {size}, and the limit is {limit}. Shorten it, or set truncate."
    return InputTooLongError(field, message)
