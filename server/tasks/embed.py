"""Embedding: a vector for each text."""

from collections.abc import Sequence

import numpy as np

from octavo.engine.backends.probe import Rows
from octavo.model.errors import quoted
from octavo.server.errors import invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.encoder_task import TextsTask

_ROUNDING = 1e-4  # of a unit vector's length


class Embed(TextsTask[list[list[float]]]):
    name = "embed"

    def __init__(
        self,
        model: ServedModel,
        texts: Sequence[str],
        truncate: bool | None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
    ) -> None:
        super().__init__(model, texts, truncate)
        task = model.manifest.task
        assert task
        if dimensions is not None and not 1 <= dimensions <= task.size:
            raise invalid("dimensions", f"must be from 1 to {task.size}, not {dimensions}")
        self._dimensions = dimensions or task.size
        if prompt_name is not None:
            if prompt_name not in task.prompts:
                known = ", ".join(task.prompts) or "none, so put any prefix in the texts"
                raise invalid(
                    "prompt_name", f"the model has no prompt {quoted(prompt_name)}. It has {known}."
                )
            self._prefix = task.prompts[prompt_name]

    def read(self, encoded: list[Rows]) -> list[list[float]]:
        whole = np.concatenate(encoded)
        kept = whole[:, : self._dimensions]
        if kept.shape != whole.shape:
            # Callers take a dot product of unit vectors for their cosine.
            is_unit = np.abs(np.linalg.norm(whole, axis=1) - 1) < _ROUNDING
            lengths = np.linalg.norm(kept, axis=1)
            kept /= np.where(is_unit & (lengths > 0), lengths, 1)[:, None]
        vectors: list[list[float]] = kept.tolist()
        return vectors
