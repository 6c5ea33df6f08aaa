"""Embedding and classifying, which give one row a text."""

import numpy as np

from octavo.engine.backends.probe import Rows
from octavo.server.tasks.encoder_task import TextsTask, scores_of


class Embed(TextsTask[list[list[float]]]):
    name = "embed"

    def read(self, encoded: list[Rows]) -> list[list[float]]:
        vectors: list[list[float]] = np.concatenate(encoded).tolist()
        return vectors


class Classify(TextsTask[list[list[tuple[str, float]]]]):
    name, field = "classify", "inputs"

    def read(self, encoded: list[Rows]) -> list[list[tuple[str, float]]]:
        """Every label with its score, best first."""
        task = self.model.manifest.task
        assert task
        scores = scores_of(np.concatenate(encoded), task.scoring).tolist()
        return [
            sorted(zip(task.labels, row, strict=True), key=lambda pair: -pair[1]) for row in scores
        ]
