"""Embedding and classifying, which give one row a text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from octavo.engine.backends.probe import Rows
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.task import scores_of
from octavo.server.text.prompts import ModelInput


@dataclass
class Embed:
    model: ServedModel
    texts: Sequence[str]
    truncate: bool

    def prepare(self) -> list[ModelInput]:
        encode = self.model.prompts.encode_texts
        return [
            encode(f"texts[{number}]", [text], self.truncate)
            for number, text in enumerate(self.texts)
        ]

    def finish(self, encoded: list[Rows]) -> list[list[float]]:
        vectors: list[list[float]] = np.concatenate(encoded).tolist()
        return vectors


@dataclass
class Classify:
    model: ServedModel
    texts: Sequence[Sequence[str]]  # each one text, or a pair
    truncate: bool

    def prepare(self) -> list[ModelInput]:
        encode = self.model.prompts.encode_texts
        return [
            encode(f"inputs[{number}]", texts, self.truncate)
            for number, texts in enumerate(self.texts)
        ]

    def finish(self, encoded: list[Rows]) -> list[list[tuple[str, float]]]:
        """Every label with its score, best first."""
        task = self.model.manifest.task
        assert task
        scores = scores_of(np.concatenate(encoded), task.scoring).tolist()
        return [
            sorted(zip(task.labels, row, strict=True), key=lambda pair: -pair[1]) for row in scores
        ]
