"""Turns a prompt of any form into token ids that the model can take."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from octavo.model.errors import BundleError
from octavo.model.manifest import TOKENIZER_FILE, Manifest
from octavo.server.errors import CallError, invalid, quoted
from octavo.server.text.chat import ChatTemplate, Conversation

Prompt = str | Sequence[int] | Conversation

_CHARACTERS_PER_TOKEN = 8  # a first guess, generous for most text
_UNSURE_TOKENS = 64  # near a cut, the text may split in another way than it does whole


class Prompts:
    """Safe to share between threads: the tokenizer's settings are never changed."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        try:
            self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        except Exception as error:  # the library raises nothing narrower
            raise BundleError(f"{folder / TOKENIZER_FILE} cannot be read: {error}") from error
        self._manifest = manifest
        # What is continued keeps its end, and what is encoded its start.
        self._keeps_end = manifest.kind == "decoder-only"
        template = manifest.chat_template
        self._template = ChatTemplate(template, manifest.special_tokens) if template else None

    def allowed_tokens(self) -> NDArray[np.uint8]:
        """1 for each token that may be chosen. A model often has more than its tokenizer."""
        size, defaults = self._manifest.vocabulary_size, self._manifest.generation
        known = np.fromiter(self.tokenizer.get_vocab().values(), np.int64)
        allowed = np.zeros(size, np.uint8)
        allowed[known[known < size]] = 1
        allowed[list(defaults.banned_tokens)] = 0
        return allowed

    def encode(self, field: str, prompt: Prompt, room: int, truncate: bool) -> list[int]:
        """At least one token and at most `room`."""
        if isinstance(prompt, Conversation):
            # The template writes its own special tokens.
            ids = self._encode_text(field, self._render(field, prompt), False, room, truncate)
        elif isinstance(prompt, str):
            ids = self._encode_text(field, prompt, True, room, truncate)
        else:
            if len(prompt) > room and not truncate:
                raise _too_long(field, str(len(prompt)), room)
            ids = list(prompt[-room:] if self._keeps_end else prompt[:room])
        if not ids:
            raise invalid(field, "is empty")
        size = self._manifest.vocabulary_size
        for token in (min(ids), max(ids)):
            if not 0 <= token < size:
                raise invalid(field, f"token id {token} is outside the vocabulary of {size}")
        return ids

    def _encode_text(
        self, field: str, text: str, special: bool, room: int, truncate: bool
    ) -> list[int]:
        added = self.tokenizer.num_special_tokens_to_add(False) if special else 0
        encoding, is_whole = self._encode_enough(text, room)
        if len(encoding) + added > room:
            if not truncate:
                count = str(len(encoding) + added) if is_whole else f"more than {room}"
                raise _too_long(field, count, room)
            encoding.truncate(
                max(0, room - added), direction="left" if self._keeps_end else "right"
            )
        ids: list[int] = self.tokenizer.post_process(encoding, add_special_tokens=special).ids
        return ids

    def _encode_enough(self, text: str, room: int) -> tuple[Encoding, bool]:
        """All of the text, or enough of it to overfill `room`: the rest would only cost time."""
        characters = (room + _UNSURE_TOKENS) * _CHARACTERS_PER_TOKEN
        while True:
            part = text[-characters:] if self._keeps_end else text[:characters]
            # Unlike `encode`, this releases the GIL.
            (encoding,) = self.tokenizer.encode_batch_fast([part], add_special_tokens=False)
            if len(part) == len(text) or len(encoding) > room + _UNSURE_TOKENS:
                return encoding, len(part) == len(text)
            characters *= 4

    def _render(self, field: str, conversation: Conversation) -> str:
        if not self._template:
            raise invalid(field, "this model has no chat template: send text instead of messages")
        if not all(message["role"] for message in conversation.messages):
            raise invalid(f"{field}.messages", "each needs a role, such as 'user'")
        try:
            return self._template.render(conversation)
        except TemplateError as error:
            raise invalid(
                f"{field}.messages", f"the chat template says {quoted(str(error))}"
            ) from error


def _too_long(field: str, count: str, room: int) -> CallError:
    message = f"has {count} tokens, and the limit is {room}. Shorten it, or set truncate."
    return CallError("INPUT_TOO_LONG", message, field)
