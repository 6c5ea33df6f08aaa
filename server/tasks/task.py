"""What the service needs of a task, and what tasks share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from octavo.engine.backends.probe import Rows, log_softmax
from octavo.model.manifest import Scoring
from octavo.server.text.prompts import ModelInput

Result_co = TypeVar("Result_co", covariant=True)


class Task(Protocol[Result_co]):
    """Both methods run off the event loop, one after the other."""

    @property
    def texts(self) -> Sequence[object]:
        """Each takes a place in the queue."""

    def prepare(self) -> list[ModelInput]: ...

    def finish(self, encoded: list[Rows]) -> Result_co:
        """`encoded` has the model's rows for each input."""


class Span(NamedTuple):
    """Offsets count code points."""

    label: str
    text: str
    start: int
    end: int
    score: float


def scores_of(logits: Rows, scoring: Scoring) -> Rows:
    if scoring == "softmax":
        return np.exp(log_softmax(logits))
    return np.exp(-np.logaddexp(0, -logits)) if scoring == "sigmoid" else logits
