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
        self._template = ChatTemplate.shared(template, special_tokens) if template else None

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

    def encode_uncut(self, field: str, prompt: Prompt, room: int) -> list[int]:
        """For a call that cannot ask to truncate, which is the usual error's remedy."""
        try:
            return self.encode(field, prompt, room, False)
        except InputTooLongError:
            raise InputTooLongError(field, f"has more than {room} tokens. Shorten it.") from None

    def losses(self, prompt: Prompt, index: int) -> list[CallWarning]:
        """The offsets of a conversation are in the message that first loses a character."""
        if isinstance(prompt, Conversation):
            return self._vocabulary.warn_of_losses((m["content"] for m in prompt.messages), index)
        return self._vocabulary.warn_of_losses([prompt], index) if isinstance(prompt, str) else []

    def encode_target(self, field: str, text: str, room: int) -> list[int]:
        """The tokens that a decoder would have chosen to write this, less its end token."""
        may_fit = len(text) <= room * MAX_CHARACTERS_PER_TOKEN
        if may_fit and (ids := self._tokenize_target(text, room)) is not None:
            ids = [*self._before_target(field, ids), *ids]
            if max(ids, default=0) >= self._manifest.vocabulary_size:
                raise invalid(field, "has a token that the model lacks")
            if len(ids) <= room:
                return ids
        raise InputTooLongError(field, f"has more than {room} tokens. Shorten it.")

    def target_losses(self, what: str, ids: Sequence[int], index: int) -> list[CallWarning]:
        message = f"{what} has a character that the model cannot write"
        lost = CallWarning("lost_character", message, 0, 0, index)
        return [lost] if self._vocabulary.has_unknown(ids) else []

    def _tokenize_target(self, text: str, room: int) -> list[int] | None:
        """A decoder-only model's continues a prompt, so it must not gain a text's first space."""
        tokenizer = self._tokenizer.output
        if not self._manifest.max_source_tokens:
            line_end = tokenizer.encode("\n", add_special_tokens=False).ids
            tokens = tokenize(tokenizer, "\n" + text, room + len(line_end))
            if tokens is not None and tokens.ids[: len(line_end)] == line_end:
                return tokens.ids[len(line_end) :]
        return None if (tokens := tokenize(tokenizer, text, room)) is None else tokens.ids

    def _before_target(self, field: str, ids: list[int]) -> list[int]:
        """A language's tag or BART's <s>, unless the target starts with one."""
        manifest, tags = self._manifest, self._manifest.any_pair
        first = manifest.generation.forced_first_token
        if not manifest.max_source_tokens or (tags and {*ids[:1]} & {*tags.tokens.values()}):
            return []
        if tags and first is None:
            tag = self._tokenizer.output.id_to_token(tags.tokens[tags.source])
            raise invalid(field, f"must start with the tag of its language, such as {tag}")
        if first is None and manifest.family == "bart":
            first = self._tokenizer.output.token_to_id("<s>")
        return [] if first is None or ids[:1] == [first] else [first]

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
