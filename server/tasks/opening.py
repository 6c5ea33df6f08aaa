"""What a sequence starts from: its prompt, cut if that is allowed, and a target prefix."""

from dataclasses import replace
from typing import NamedTuple

from octavo.model.errors import InputTooLongError
from octavo.proto.v1.options import Options
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.options import input_room
from octavo.server.text.chat import Conversation
from octavo.server.text.prompts import Prompt
from octavo.server.warnings import CallWarning, cut_warning


class Opening(NamedTuple):
    source: list[int]
    tokens: list[int]  # the decoder's
    continued: list[int]  # those of them that the answer's text goes on from
    text: str  # that the answer starts with
    warnings: list[CallWarning]


class Openings:
    """Of one call's prompts."""

    def __init__(self, model: ServedModel, options: Options) -> None:
        self._model, self._options = model, options
        self._skips_special = options.skip_special_tokens is not False
        self._prefix: list[int] = []
        self._prefix_text = ""
        if text := options.target_prefix:
            room = model.manifest.context_length - 2
            self._prefix = model.prompts.encode_target("target_prefix", text, room)
            self._prefix_text = self._as_shown(text)
        # The server's setting cuts only what would be refused, and leaves it half the context.
        leaves_half = (options.max_tokens or 0) <= model.manifest.context_length // 2
        may_cut = bool(model.manifest.max_source_tokens) or leaves_half
        is_server_choice = options.truncate is None and model.truncates and may_cut
        self._truncates = options.truncate or is_server_choice
        self._uncut_room = self._room(
            replace(options, truncate=bool(options.max_tokens)) if is_server_choice else options
        )

    def of(self, field: str, prompt: Prompt, number: int) -> Opening:
        model, prefix = self._model, self._prefix
        ids, is_cut = self._fit(field, prompt)
        warnings = model.prompts.losses(prompt, number)
        if is_cut:
            warnings.append(cut_warning(field, len(ids), model.tokenizer.keeps_end, number))
        if prefix:
            warnings += model.prompts.target_losses("target_prefix", prefix, number)
        start = model.manifest.generation.start_token
        if model.manifest.max_source_tokens and start is not None:
            return Opening(ids, [start, *prefix], prefix, self._prefix_text, warnings)
        tokens, text = ids + prefix, self._prefix_text
        if self._options.echo:
            # Log-probabilities come with offsets into the text, so that must be the tokens' own.
            has_logprobs = self._options.logprobs or self._options.top_logprobs
            is_decoded = is_cut or has_logprobs or not isinstance(prompt, str)
            text = (self._decode(ids) if is_decoded else str(prompt)) + text
        starts_turn = isinstance(prompt, Conversation) and not prompt.is_continued
        continued = prefix if starts_turn else tokens
        return Opening([], tokens, continued, text, warnings)

    def _as_shown(self, prefix: str) -> str:
        """The caller's own characters, even those that the model lacks, less any hidden tokens."""
        for special in self._model.pieces.specials_in([prefix]) if self._skips_special else ():
            prefix = prefix.replace(special, "")
        prefix = prefix.lstrip() if self._model.manifest.max_source_tokens else prefix
        # A space that the model never saw would be doubled by its next token.
        return prefix if self._decode(self._prefix[-2:])[-1:].isspace() else prefix.rstrip()

    def _fit(self, field: str, prompt: Prompt) -> tuple[list[int], bool]:
        encode = self._model.prompts.encode
        try:
            return encode(field, prompt, self._uncut_room, False), False
        except InputTooLongError:
            if not self._truncates:
                raise
        return encode(field, prompt, self._room(replace(self._options, truncate=True)), True), True

    def _room(self, options: Options) -> int:
        manifest = self._model.manifest
        taken = 0 if manifest.max_source_tokens else len(self._prefix)
        if (room := input_room(options, manifest) - taken) < 1:
            raise InputTooLongError("target_prefix", "leaves the prompt no room. Shorten it.")
        return room

    def _decode(self, ids: list[int]) -> str:
        text: str = self._model.tokenizer.output.decode(
            ids, skip_special_tokens=self._skips_special
        )
        return text
