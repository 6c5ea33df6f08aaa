"""Reranking: a cross-encoder scores a query with each document."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from octavo.engine.backends.probe import Rows
from octavo.model.bundle_tokenizer import MAX_CHARACTERS_PER_TOKEN, ModelInput
from octavo.model.token_windows import tokenize
from octavo.server.errors import invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.encoder_task import TextsTask, scores_of
from octavo.server.tasks.task import Lane
from octavo.server.warnings import CallWarning

_SPARE_TOKENS = 16  # so that no word near the cut is split in another way than it is whole


class RankedDocument(NamedTuple):
    number: int  # among the call's documents
    score: float  # from 0 to 1


class Rerank(TextsTask[list[RankedDocument]]):
    """What `document_tokens` leaves of a document must still fit, or be cut again by `truncate`."""

    name, field = "rerank", "documents"

    def __init__(
        self,
        model: ServedModel,
        query: str,
        documents: Sequence[str],
        top_n: int | None,
        truncate: bool | None,
        document_tokens: int | None = None,
    ) -> None:
        super().__init__(model, documents, truncate)
        if not query.strip():
            raise invalid("query", "is empty")
        if top_n is not None and top_n < 1:
            raise invalid("top_n", f"must be at least 1, not {top_n}")
        self._query, self._top_n, self._most = query, top_n, document_tokens

    @property
    def input_lane(self) -> Lane:
        return "worker"

    def tokenize(self) -> list[ModelInput]:
        # The model reads no further than its own limit, so a higher one changes no score.
        if self._most and self._most < self.model.manifest.max_source_tokens:
            self.inputs = [self._start_of(*each, self._most) for each in enumerate(self.inputs)]
        if not self._truncate:  # or a document would be blamed for it
            tokenizer, room = self.model.tokenizer, self.model.manifest.max_source_tokens
            added = tokenizer.input.num_special_tokens_to_add(True)
            tokenizer.split("query", self._prefix + self._query, room, added=added)
        return [self._encode(n, [self._query, document]) for n, document in enumerate(self.inputs)]

    def _start_of(self, number: int, document: str, most: int) -> str:
        start = document[: (most + _SPARE_TOKENS) * MAX_CHARACTERS_PER_TOKEN]  # bounds the work
        tokens = tokenize(self.model.tokenizer.input, start)
        assert tokens is not None, "it was given no count to stop at"
        if len(tokens) > most:
            (_, kept_end), (cut_start, _) = tokens.offsets[most - 1 : most + 1]
            start = start[: min(kept_end, cut_start)]  # a character may have several tokens
        if len(start) < len(document):
            message = f"{self.field_of(number)} was cut to its first {most} tokens"
            self.warnings.append(
                CallWarning("cut_input", message, len(start), len(document), number)
            )
        return start

    def _what_is_cut(self, number: int) -> str:
        return f"the pair of the query and {self.field_of(number)}"

    def read(self, encoded: list[Rows]) -> list[RankedDocument]:
        """By logit, since the best documents' scores may all round to 1."""
        logits = np.concatenate(encoded)[:, 0]
        best = np.argsort(-logits, kind="stable")[: self._top_n]
        return [*map(RankedDocument, best.tolist(), scores_of(logits[best], "sigmoid").tolist())]
