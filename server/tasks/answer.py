"""Extractive question answering, over windows that slide along the context."""

from bisect import bisect_right

import numpy as np

from octavo.engine.backends.probe import Rows
from octavo.model.bundle_tokenizer import ModelInput
from octavo.server.errors import invalid
from octavo.server.limits import MAX_CONTEXT_TOKENS
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.encoder_task import EncoderTask, Span, scores_of
from octavo.server.text.words import words_of

_WINDOW, _OVERLAP = 384, 128  # as models are trained on SQuAD
_LONGEST_ANSWER = 30


class Answer(EncoderTask[Span]):
    name, field = "answer", "context"

    def __init__(self, model: ServedModel, question: str, context: str) -> None:
        super().__init__(model, [question + context])  # one input, for its size and the log
        self._question, self._context = question, context

    def tokenize(self) -> list[ModelInput]:
        tokenizer, window = (
            self.model.tokenizer,
            min(_WINDOW, self.model.manifest.max_source_tokens),
        )
        question = tokenizer.split(
            "question", self.model.manifest.prefix + self._question, window // 2
        )
        context = tokenizer.split("context", self._context, MAX_CONTEXT_TOKENS)
        self._words = words_of(self._context, context)
        if not len(question) or not self._words:
            raise invalid("context" if len(question) else "question", "is empty")
        for number, text in enumerate((self._question, self._context)):
            self.warnings += self.model.vocabulary.warn_of_losses([text], number)
        whole = tokenizer.join("context", [question, context])
        self._start, end = whole.last_start, whole.last_start + len(context)
        room = window - (len(whole.ids) - len(context))
        overlap = min(_OVERLAP, room // 2)
        firsts = range(0, max(1, len(context) - overlap), room - overlap)
        self._windows = [range(first, min(first + room, len(context))) for first in firsts]

        def cut(values: list[int], tokens: range) -> list[int]:
            inner = values[self._start + tokens.start : self._start + tokens.stop]
            return values[: self._start] + inner + values[end:]

        return [
            whole._replace(ids=cut(whole.ids, w), types=cut(whole.types, w)) for w in self._windows
        ]

    def read(self, encoded: list[Rows]) -> Span:
        score, *tokens = max(map(self._best_in, self._windows, encoded))
        first_tokens = [word.first_token for word in self._words]
        first, last = (
            self._words[max(0, bisect_right(first_tokens, token) - 1)] for token in tokens
        )
        return Span("", self._context[first.start : last.end], first.start, last.end, score)

    def _best_in(self, tokens: range, logits: Rows) -> tuple[float, int, int]:
        """The first row stands for "not here", so a window without the answer scores low."""
        rows = [0, *range(self._start, self._start + len(tokens))]
        starts, ends = scores_of(logits[rows].T, "softmax")[:, 1:]
        spans = np.tril(np.triu(np.outer(starts, ends)), _LONGEST_ANSWER - 1)
        first, last = divmod(int(spans.argmax()), len(tokens))
        return float(spans[first, last]), tokens[first], tokens[last]
