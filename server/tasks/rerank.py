"""Reranking: a cross-encoder scores a query with each document."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from octavo.engine.backends.probe import Rows
from octavo.model.bundle_tokenizer import ModelInput
from octavo.server.errors import invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.encoder_task import TextsTask, scores_of
from octavo.server.tasks.task import Lane


class RankedDocument(NamedTuple):
    number: int  # among the call's documents
    score: float  # from 0 to 1


class Rerank(TextsTask[list[RankedDocument]]):
    name, field = "rerank", "documents"

    def __init__(
        self,
        model: ServedModel,
        query: str,
        documents: Sequence[str],
        top_n: int | None,
        truncate: bool | None,
    ) -> None:
        super().__init__(model, documents, truncate)
        if not query.strip():
            raise invalid("query", "is empty")
        if top_n is not None and top_n < 1:
            raise invalid("top_n", f"must be at least 1, not {top_n}")
        self._query, self._top_n = query, top_n

    @property
    def input_lane(self) -> Lane:
        return "worker"

    def tokenize(self) -> list[ModelInput]:
        if not self._truncate:  # or a document would be blamed for it
            tokenizer, room = self.model.tokenizer, self.model.manifest.max_source_tokens
            added = tokenizer.input.num_special_tokens_to_add(True)
            tokenizer.split("query", self._prefix + self._query, room, added=added)
        return [self._encode(n, [self._query, document]) for n, document in enumerate(self.inputs)]

    def _what_is_cut(self, number: int) -> str:
        return f"the pair of the query and {self.field_of(number)}"

    def read(self, encoded: list[Rows]) -> list[RankedDocument]:
        """By logit, since the best documents' scores may all round to 1."""
        logits = np.concatenate(encoded)[:, 0]
        best = np.argsort(-logits, kind="stable")[: self._top_n]
        return [*map(RankedDocument, best.tolist(), scores_of(logits[best], "sigmoid").tolist())]
