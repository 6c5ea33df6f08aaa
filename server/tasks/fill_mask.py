"""Filling a mask: the likeliest tokens for one place in a text."""

from typing import NamedTuple

import numpy as np

from octavo.engine.backends.probe import Rows
from octavo.engine.jobs import Caller, EncodingJob
from octavo.model.bundle_tokenizer import ModelInput
from octavo.model.errors import InputTooLongError
from octavo.server.errors import invalid
from octavo.server.limits import MAX_FILLS
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.encoder_task import EncoderTask, scores_of
from octavo.server.tasks.task import Lane

_ANY_MODELS_MASK = "[MASK]"
_FILLS = 5


class Fill(NamedTuple):
    text: str
    token_id: int
    score: float


class FillMask(EncoderTask[list[Fill]]):
    name, field = "fill_mask", "text"

    def __init__(self, model: ServedModel, text: str, top_k: int | None) -> None:
        super().__init__(model, [text])
        if top_k is not None and not 1 <= top_k <= MAX_FILLS:
            raise invalid("top_k", f"must be from 1 to {MAX_FILLS}, not {top_k}")
        assert model.manifest.mask_token is not None
        self._count, self._mask = top_k or _FILLS, model.manifest.mask_token

    @property
    def output_lane(self) -> Lane:
        return "writer"  # a large vocabulary takes milliseconds to rank

    def tokenize(self) -> list[ModelInput]:
        tokenizer, (text,) = self.model.tokenizer, self.inputs
        own = str(tokenizer.input.id_to_token(self._mask))
        spelled = text.replace(_ANY_MODELS_MASK, own)
        try:
            given = tokenizer.encode_texts("text", [spelled], truncate=False)
        except InputTooLongError:  # its own remedy is to truncate, which could cut the mask off
            room = self.model.manifest.max_source_tokens
            raise InputTooLongError("text", f"has more than {room} tokens. Shorten it.") from None
        if (count := given.ids.count(self._mask)) != 1:
            names = " or ".join(dict.fromkeys([_ANY_MODELS_MASK, own]))
            raise invalid("text", f"must have one {names}, and has {count}")
        self.warnings += self.model.vocabulary.warn_of_losses([text], 0)
        return [given]

    def job_for(self, given: ModelInput, caller: Caller) -> EncodingJob:
        return EncodingJob(given.ids, given.types, caller, given.ids.index(self._mask))

    def read(self, encoded: list[Rows]) -> list[Fill]:
        (scores,), decode = scores_of(encoded[0], "softmax"), self.model.tokenizer.output.decode
        allowed = np.flatnonzero(self.model.bundle.allowed_tokens)
        count = min(self._count, len(allowed))
        best = allowed[np.argpartition(-scores[allowed], count - 1)[:count]].tolist()
        return [
            Fill(decode([token], skip_special_tokens=False).strip(), token, float(scores[token]))
            for token in sorted(best, key=lambda token: (-scores[token], token))
        ]
