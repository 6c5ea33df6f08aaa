"""What passes between an engine and its backend. A step shares nothing that can change."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Packed(NamedTuple):
    """Sequences laid end to end. The fields other than `tokens` have an entry per sequence."""

    tokens: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()  # its tokens in this step
    lengths: tuple[int, ...] = ()  # its keys in the cache, after this step
    tables: tuple[tuple[int, ...], ...] = ()  # its block table: the pages that hold those keys


_NOTHING = Packed()


class Packer:
    """Gathers a `Packed`."""

    __slots__ = ("_sequences", "tokens")

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._sequences: list[tuple[int, int, tuple[int, ...]]] = []

    def add(self, tokens: Sequence[int], length: int, pages: Sequence[int] = ()) -> None:
        self.tokens += tokens
        self._sequences.append((len(tokens), length, tuple(pages)))

    def packed(self) -> Packed:
        if not self._sequences:  # as the sources of most steps are
            return _NOTHING
        return Packed(tuple(self.tokens), *zip(*self._sequences, strict=True))


class PageCopy(NamedTuple):
    source: int
    target: int
    filled: int


class RowSettings(NamedTuple):
    normalize: int = 0  # 1 takes the log-softmax before the penalty, and 2 after the bans as well
    penalty: float = 1.0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    uniform: float = 0.0


TokensByRow = tuple[tuple[int, frozenset[int]], ...]  # rows in order


class Selection(NamedTuple):
    """How to choose a token, for each of a step's rows."""

    settings: tuple[RowSettings, ...] = ()
    penalized: TokensByRow = ()
    banned: TokensByRow = ()
    masks: tuple[tuple[int, bytes], ...] = ()  # by row: not 0 for an allowed token
    candidates: int = 1


class Step(NamedTuple):
    """A backend makes the copies, encodes the sources, and then decodes the targets.

    An encoder-only model's step has only sources and their types.
    """

    copies: tuple[PageCopy, ...] = ()
    sources: Packed = Packed()
    source_types: tuple[int, ...] = ()  # for each token: which text of a pair it is in
    targets: Packed = Packed()
    cross_attention: Packed = Packed()  # the targets again, grouped by the source that they see
    rows: tuple[int, ...] = ()  # the target tokens whose successor is wanted
    row_ranges: tuple[range, ...] = ()  # those rows, by the job that they belong to
    selection: Selection | None = None  # None asks for the model's own outputs


class Choices(NamedTuple):
    """By row. Column 0 is the chosen token, and the candidates follow, best first."""

    tokens: Sequence[list[int]] = ()
    scores: Sequence[list[float]] = ()  # after penalties and bans
    logprobs: Sequence[list[float]] = ()  # the model's own


class StepResult(NamedTuple):
    choices: Choices = Choices()  # of a step with a selection
    # Of one without: an array for each source of an encoder-only model, or one of all the logits.
    outputs: Sequence[Any] = ()
