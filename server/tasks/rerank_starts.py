"""Reranking by no more than so many tokens of each document."""

from collections.abc import Sequence

from octavo.model.bundle_tokenizer import MAX_CHARACTERS_PER_TOKEN, ModelInput
from octavo.model.token_windows import tokenize
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.rerank import Rerank
from octavo.server.warnings import CallWarning

_SPARE_TOKENS = 16  # so that no word near the cut is split in another way than it is whole


class RerankStarts(Rerank):
    """What is left of a document must still fit the model, or be cut again by `truncate`."""

    def __init__(
        self,
        model: ServedModel,
        query: str,
        documents: Sequence[str],
        top_n: int | None,
        truncate: bool | None,
        document_tokens: int | None,
    ) -> None:
        super().__init__(model, query, documents, top_n, truncate)
        self._most = document_tokens

    def tokenize(self) -> list[ModelInput]:
        # The model reads no further than its own limit, so a higher one changes no score.
        if self._most and self._most < self.model.manifest.max_source_tokens:
            self.inputs = [self._start_of(*each, self._most) for each in enumerate(self.inputs)]
        return super().tokenize()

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
