"""Turns a prompt of any form into token ids that the model can take."""

from collections.abc import Sequence

from octavo.model.bundle import Bundle
from octavo.model.bundle_tokenizer import MAX_CHARACTERS_PER_TOKEN
from octavo.model.errors import InputTooLongError, quoted
from octavo.model.token_windows import tokenize
from octavo.server.errors import invalid
from octavo.server.text.chat import ChatTemplate, Conversation, TemplateError
from octavo.server.text.vocabulary import Vocabulary
from octavo.server.warnings import CallWarning

Prompt = str | Sequence[int] | Conversation


class Prompts:
    """Threads may share it."""

    def __init__(self, bundle: Bundle, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tokenizer, self._manifest = bundle.tokenizer, bundle.manifest
        template, special_tokens = bundle.manifest.chat_template, bundle.manifest.special_tokens
        self._template = ChatTemplate(template, special_tokens) if template else None

    def encode(self, field: str, prompt: Prompt, room: int, truncate: bool) -> list[int]:
        """At least one token and at most `room`."""
        tokenizer = self._tokenizer
        if isinstance(prompt, str):
            return tokenizer.encode_texts(field, [prompt], truncate, room).ids
        if isinstance(prompt, Conversation):
            # The template writes its own special tokens.
            own = tokenizer.split(field, self._render(field, prompt), room, truncate)
            return tokenizer.checked(field, own.ids)
        return tokenizer.fit_ids(field, prompt, room, truncate)

    def losses(self, prompt: Prompt, index: int) -> list[CallWarning]:
        """The offsets of a conversation are in the message that first loses a character."""
        if isinstance(prompt, Conversation):
            return self._vocabulary.warn_of_losses((m["content"] for m in prompt.messages), index)
        return self._vocabulary.warn_of_losses([prompt], index) if isinstance(prompt, str) else []

    def encode_target(self, field: str, text: str, room: int) -> list[int]:
        """The tokens that a decoder would have chosen to write this, less its end token."""
        first = self._manifest.generation.forced_first_token
        ids = [] if first is None else [first]
        may_fit = len(text) <= room * MAX_CHARACTERS_PER_TOKEN
        if may_fit and (tokens := tokenize(self._tokenizer.output, text, room)) is not None:
            ids += tokens.ids
            if max(ids, default=0) >= self._manifest.vocabulary_size:
                raise invalid(field, "has a token that the model lacks")
            if len(ids) <= room:
                return ids
        raise InputTooLongError(field, f"has more than {room} tokens. Shorten it.")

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
