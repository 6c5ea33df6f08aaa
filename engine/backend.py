"""The one contract between an engine and whatever runs its steps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from octavo.engine.step import Step, StepResult


@dataclass(frozen=True, slots=True)
class Limits:
    """The largest step that a backend takes."""

    page_size: int = 1  # in tokens
    step_tokens: int = 512  # of the targets
    source_tokens: int = 1024  # a longer source is encoded in a step of its own
    rows: int = 256  # sequences running at once; at most step_tokens
    speculation_rows: int = 0  # so many rows take about as long as one, so drafts may fill them

    def pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_size)


class Backend(ABC):
    """One model on one device. One thread uses it at a time, though any may read its statistics."""

    limits: Limits
    pages = 0  # in its cache. An encoder-only model has none.
    is_asynchronous = False  # `submit` returns early, and the host is free until `collect`

    def reserve(self, pages: int) -> None:
        """Replaces the cache with an empty one. A model that generates needs it before a step."""
        self.pages = pages

    def discard(self, pages: Sequence[int]) -> None:  # noqa: B027
        """Frees the memory of pages that will be written before they are read, where it can."""

    @abstractmethod
    def submit(self, step: Step) -> None:
        """Starts a step, and may return before it ends. The last one has been collected."""

    @abstractmethod
    def collect(self) -> StepResult:
        """Waits for the step that was submitted. A step that fails may raise here or there."""

    @abstractmethod
    def probe(self) -> None:
        """Raises unless it gives the right answers. It overwrites pages, so none may be held."""

    def statistics(self) -> Mapping[str, float]:
        """Figures of the device, by the names of their metrics."""
        return {}

    def close(self) -> None:  # noqa: B027  (not all hold anything)
        """Gives its memory back. It runs nothing afterwards."""
