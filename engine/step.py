"""The records that pass between the engine and a runner."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable


@dataclass(slots=True)
class Packed:
    """Sequences laid end to end. The lists other than `tokens` have an entry per sequence."""

    tokens: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # its tokens in this run
    lengths: list[int] = field(default_factory=list)  # its keys in the cache, after this run
    tables: list[list[int]] = field(default_factory=list)  # its pages

    def add(self, count: int, length: int, pages: list[int]) -> None:
        self.counts.append(count)
        self.lengths.append(length)
        self.tables.append(pages)


class PageCopy(NamedTuple):
    source: int
    target: int
    filled: int


@dataclass(slots=True)
class Step:
    """A runner makes the copies, encodes the sources, and then runs the targets."""

    copies: list[PageCopy] = field(default_factory=list)
    sources: Packed = field(default_factory=Packed)
    targets: Packed = field(default_factory=Packed)
    # The same tokens as `targets`, grouped by the source that they attend to.
    crossings: Packed = field(default_factory=Packed)
    rows: list[int] = field(default_factory=list)  # the target tokens whose successor is wanted


class RowSettings(NamedTuple):
    normalize: int = 0  # 1 takes the log-softmax before the penalty, and 2 after the bans as well
    penalty: float = 1.0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    uniform: float = 0.0


@dataclass(slots=True)
class Selection:
    """How to choose, for each of a step's rows."""

    settings: list[RowSettings] = field(default_factory=list)
    penalized: dict[int, set[int]] = field(default_factory=dict)  # tokens by row, rows in order
    banned: dict[int, set[int]] = field(default_factory=dict)
    masks: dict[int, bytes] = field(default_factory=dict)  # by row: not 0 for an allowed token
    candidates: int = 1


@dataclass(frozen=True, slots=True)
class Choices:
    """By row. Column 0 is the chosen token, and the candidates follow, best first."""

    tokens: list[list[int]]
    scores: list[list[float]]  # after penalties and bans
    logprobs: list[list[float]]  # the model's own


class Runner(Protocol):
    def run(self, step: Step, selection: Selection) -> Choices: ...

    def clear(self, pages: list[int]) -> None:
        """Makes these pages, which may hold infinities, harmless to their next user."""


@runtime_checkable
class Encoder(Protocol):
    def encode(self, texts: Packed, types: list[int]) -> list[Any]:
        """Each text's rows. `types` has an entry per token."""
