"""Tagging: labels on tokens, grouped into spans of the text."""

from statistics import fmean

from octavo.engine.backends.probe import Rows
from octavo.model.bundle_tokenizer import ModelInput
from octavo.server.tasks.encoder_task import Span, TextsTask, scores_of
from octavo.server.text.words import Word, words_of

_OUTSIDE = "O"
_BEGINS, _ENDS, _PLACES = "BSU", "ELSU", "BIELSU"  # as in the BIO, BIOES and BILOU schemes


class Tag(TextsTask[list[list[Span]]]):
    name = "tag"

    def tokenize(self) -> list[ModelInput]:
        self._tokenized = super().tokenize()
        return self._tokenized

    def read(self, encoded: list[Rows]) -> list[list[Span]]:
        return list(map(self._spans, self.inputs, self._tokenized, encoded))

    def _spans(self, text: str, given: ModelInput, logits: Rows) -> list[Span]:
        """A word takes its first token's label, which is the one that models are trained on."""
        manifest = self.model.manifest
        assert manifest.task
        words = words_of(text, given.last, len(manifest.prefix))
        scores = scores_of(logits, "softmax")[
            [given.last_start + word.first_token for word in words]
        ]
        labels = [manifest.task.labels[best] for best in scores.argmax(axis=1)]
        return group_entities(text, words, labels, scores.max(axis=1).tolist())


def group_entities(
    text: str, words: list[Word], labels: list[str], scores: list[float]
) -> list[Span]:
    groups: list[tuple[str, list[int]]] = []
    open_kind = None
    for index, label in enumerate(labels):
        place, kind = (
            (label[0], label[2:]) if label[1:2] == "-" and label[0] in _PLACES else ("I", label)
        )
        if label != _OUTSIDE:
            if kind != open_kind or place in _BEGINS:
                groups.append((kind, []))
            groups[-1][1].append(index)
        open_kind = None if label == _OUTSIDE or place in _ENDS else kind
    spans = []
    for kind, members in groups:
        start, end = words[members[0]].start, words[members[-1]].end
        spans.append(Span(kind, text[start:end], start, end, fmean(scores[i] for i in members)))
    return spans
