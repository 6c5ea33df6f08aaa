"""Turns a prompt of any form into token ids that the model can take."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from octavo.model.errors import BundleError
from octavo.model.manifest import SOURCE_TOKENIZER_FILE, TOKENIZER_FILE, Manifest
from octavo.server.errors import CallError, invalid, quoted
from octavo.server.limits import MAX_CHARACTERS, MAX_CHARACTERS_PER_TOKEN
from octavo.server.text.chat import ChatTemplate, Conversation, TemplateError
from octavo.server.text.spelling import Spelling

Prompt = str | Sequence[int] | Conversation

_CHARACTERS_PER_TOKEN = 8  # a first guess, generous for most text
_UNSURE_TOKENS = 64  # near a cut, the text may split in another way than it does whole
_LANGUAGE_TAG = re.compile(r">>[\w-]{1,20}<<")


class ModelInput(NamedTuple):
    """One text or a pair, with the special tokens around them."""

    ids: list[int]
    types: list[int]
    last: Encoding  # the last text's own tokens
    last_start: int  # where they are among the ids


class Prompts:
    """Safe to share between threads: the tokenizer's settings are never changed."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.output_tokenizer = self.tokenizer = _open_tokenizer(folder / TOKENIZER_FILE)
        if manifest.source_vocabulary_size:
            self.tokenizer = _open_tokenizer(folder / SOURCE_TOKENIZER_FILE)
        self.spelling = Spelling(self.output_tokenizer)
        self._manifest = manifest
        # What is continued keeps its end, and what is encoded its start.
        self._keeps_end = manifest.kind == "decoder-only"
        template = manifest.chat_template
        self._template = ChatTemplate(template, manifest.special_tokens) if template else None

    def allowed_tokens(self) -> NDArray[np.uint8]:
        """1 for each token that may be chosen. A model often has more than its tokenizer."""
        size, defaults = self._manifest.vocabulary_size, self._manifest.generation
        known = np.fromiter(self.output_tokenizer.get_vocab().values(), np.int64)
        allowed = np.zeros(size, np.uint8)
        allowed[known[known < size]] = 1
        allowed[list(defaults.banned_tokens)] = 0
        return allowed

    def encode(self, field: str, prompt: Prompt, room: int, truncate: bool) -> list[int]:
        """At least one token and at most `room`."""
        if isinstance(prompt, str):
            return self.encode_texts(field, [prompt], truncate, room).ids
        if isinstance(prompt, Conversation):
            # The template writes its own special tokens.
            return self._checked(
                field, self.split(field, self._render(field, prompt), room, truncate).ids
            )
        if len(prompt) > room and not truncate:
            raise _too_long(field, f"{len(prompt)} tokens", room)
        return self._checked(field, list(prompt[-room:] if self._keeps_end else prompt[:room]))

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
        added = self.tokenizer.num_special_tokens_to_add(len(texts) > 1)
        parts = [self.split(field, text, room, truncate, added) for text in texts]
        if (count := sum(map(len, parts)) + added) > room:
            if not truncate or added > room:
                raise _too_long(field, f"{count} tokens", room)
            shorter, longer = sorted(parts, key=len)
            shorter.truncate((room - added) // 2)
            longer.truncate(room - added - len(shorter))
        return self.join(field, parts)

    def encode_target(self, field: str, text: str, room: int) -> list[int]:
        """The tokens that a decoder would have chosen to write this, less its end token."""
        first = self._manifest.generation.forced_first_token
        ids = [] if first is None else [first]
        if len(text) <= room * MAX_CHARACTERS_PER_TOKEN:
            ids += self.output_tokenizer.encode_batch([text], add_special_tokens=False)[0].ids
            if max(ids, default=0) >= self._manifest.vocabulary_size:
                raise invalid(field, "has a token that the model lacks")
            if len(ids) <= room:
                return ids
        raise CallError("INPUT_TOO_LONG", f"has more than {room} tokens. Shorten it.", field)

    def split(
        self, field: str, text: str, room: int, truncate: bool = False, added: int = 0
    ) -> Encoding:
        """The text's own tokens, which with `added` others must fit in `room`."""
        characters = (room + _UNSURE_TOKENS) * _CHARACTERS_PER_TOKEN
        # Tokenizing takes 100 times a text's size in memory, and a run of spaces may be no token.
        most = min((room + _UNSURE_TOKENS) * MAX_CHARACTERS_PER_TOKEN, MAX_CHARACTERS)
        while True:  # only as much as overfills the room: the rest would only cost time
            characters = min(characters, most)
            part = text[-characters:] if self._keeps_end else text[:characters]
            # Unlike `encode`, this releases the GIL.
            (encoding,) = self.tokenizer.encode_batch([part], add_special_tokens=False)
            is_whole = len(part) == len(text)
            if is_whole or len(encoding) > room + _UNSURE_TOKENS or characters == most:
                break
            characters *= 4
        if len(encoding) + added > room:
            if not truncate:
                count = len(encoding) + added if is_whole else f"more than {room}"
                raise _too_long(field, f"{count} tokens", room)
            encoding.truncate(
                max(0, room - added), direction="left" if self._keeps_end else "right"
            )
        elif not is_whole and not truncate:
            raise _too_long(field, f"{len(text)} characters", most)
        return encoding

    def join(self, field: str, parts: Sequence[Encoding]) -> ModelInput:
        whole = self.tokenizer.post_process(parts[0], parts[1] if len(parts) > 1 else None)
        own = [index for index, special in enumerate(whole.special_tokens_mask) if not special]
        last_start = own[-len(parts[-1])] if len(parts[-1]) else 0
        return ModelInput(self._checked(field, whole.ids), whole.type_ids, parts[-1], last_start)

    def _checked(self, field: str, ids: list[int]) -> list[int]:
        if not ids:
            raise invalid(field, "is empty")
        size = self._manifest.source_vocabulary_size or self._manifest.vocabulary_size
        for token in (min(ids), max(ids)):
            if not 0 <= token < size:
                raise invalid(field, f"token id {token} is outside the vocabulary of {size}")
        return ids

    def _check_language(self, field: str, text: str) -> None:
        known = self._manifest.language_tags
        if known and (tag := _LANGUAGE_TAG.match(text)) and tag[0] not in known:
            raise invalid(
                field, f"the model has no language {tag[0]}. It has {quoted(' '.join(known))}."
            )

    def _render(self, field: str, conversation: Conversation) -> str:
        if not self._template:
            raise invalid(field, "this model has no chat template: send text instead of messages")
        if not all(message["role"] for message in conversation.messages):
            raise invalid(f"{field}.messages", "each needs a role, such as 'user'")
        try:
            return self._template.render(conversation)
        except TemplateError as error:
            raise invalid(
                f"{field}.messages", f"the chat template failed: {quoted(str(error))}"
            ) from error


def _open_tokenizer(path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise BundleError(f"{path} cannot be read: {error}. Export it again.") from error


def _too_long(field: str, size: str, limit: int) -> CallError:
    message = f"has {size}, and the limit is {limit}. Shorten it, or set truncate."
    return CallError("INPUT_TOO_LONG", message, field)
