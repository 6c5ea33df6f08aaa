"""What passes between an engine and its backend. Nothing writes to a step once it is made."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from octavo.engine.sources import Audio, Source

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]


def ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int32)


NO_INTS = ints(())
NO_PAIRS, NO_COPIES = NO_INTS.reshape(0, 2), NO_INTS.reshape(0, 3)
NO_BIASES: Floats = np.empty((0, 2), np.float32)
ANY_TOKEN = 0, 2**31 - 1, 0, 0  # as a row of `Selection.ranges`


class Packed(NamedTuple):
    """Sequences laid end to end. The fields other than `tokens` have an entry per sequence."""

    tokens: Ints = NO_INTS
    counts: Ints = NO_INTS  # its tokens in this step
    lengths: Ints = NO_INTS  # its keys in the cache, after this step
    # [sequences, widest]. Its block table: the pages that hold those keys. A short row repeats its
    # own first page, so that it never reads another request's.
    tables: Ints = NO_INTS.reshape(0, 0)
    features: tuple[Floats, ...] = ()  # of sources that are audio, whose tokens are then all 0

    def followed_by(self, other: "Packed") -> "Packed":
        if not (len(self.counts) and len(other.counts)):
            return self if len(self.counts) else other
        widest = max(self.tables.shape[1], other.tables.shape[1])
        tables = np.empty((len(self.counts) + len(other.counts), widest), np.int32)
        for rows, own in (tables[: len(self.counts)], self), (tables[len(self.counts) :], other):
            rows[:, : own.tables.shape[1]] = own.tables
            rows[:, own.tables.shape[1] :] = own.tables[:, :1]
        tokens, counts, lengths = map(np.concatenate, zip(self[:3], other[:3], strict=True))
        return Packed(tokens, counts, lengths, tables)


_NOTHING = Packed()


class Packer:
    """Gathers a `Packed`."""

    __slots__ = ("_features", "_sequences", "tokens")

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._sequences: list[tuple[int, int, list[int]]] = []
        self._features: tuple[Floats, ...] = ()

    def add(self, tokens: Source, length: int, pages: Sequence[int] = ()) -> None:
        if isinstance(tokens, Audio):
            self._features, tokens = (*self._features, tokens.features), [0] * len(tokens)
        self.tokens += tokens
        self._sequences.append((len(tokens), length, list(pages)))

    def packed(self) -> Packed:
        if not self._sequences:  # as the sources of most steps are
            return _NOTHING
        counts, lengths, tables = zip(*self._sequences, strict=True)
        widest = max(map(len, tables))
        padded = [pages + pages[:1] * (widest - len(pages)) for pages in tables]
        arrays = ints(self.tokens), ints(counts), ints(lengths), np.array(padded, np.int32)
        return Packed(*arrays, self._features)


def any_tokens(rows: int) -> Ints:
    return np.tile(np.array(ANY_TOKEN, np.int32), (rows, 1))


class RowSettings(NamedTuple):
    """The columns of `Selection.settings`."""

    normalize: int = 0  # 1 takes the log-softmax before the penalty, and 2 after the bans as well
    penalty: float = 1.0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    uniform: float = 0.0
    min_p: float = 0.0
    given: int = -1  # a token that the row takes in place of a choice, to learn its log-probability


TokensByRow = Sequence[tuple[int, Collection[int]]]
Masks = tuple[tuple[int, bytes], ...]


class Selection(NamedTuple):
    """How to choose a token, for each of a step's rows."""

    settings: Floats
    penalized: Ints = NO_PAIRS  # [pairs, 2], of row and token, by row. A pair may repeat.
    banned: Ints = NO_PAIRS
    masks: Masks = ()  # by row: not 0 for an allowed token
    candidates: int = 1
    biased: Ints = NO_PAIRS  # no pair repeats
    biases: Floats = NO_BIASES  # what each of those gains before and after the penalty
    # [rows, 4], for a speech model: the start and the end of two ranges, of which a row's token is.
    # The second alone is allowed where, as a whole, it is likelier than the first's best token.
    ranges: Ints | None = None

    @classmethod
    def of(
        cls,
        settings: Sequence[RowSettings],
        penalized: TokensByRow = (),
        banned: TokensByRow = (),
        masks: Masks = (),
        candidates: int = 1,
        biases: Sequence[tuple[int, Mapping[int, tuple[float, float]]]] = (),
    ) -> "Selection":
        def pairs(by_row: TokensByRow) -> Ints:
            each = ((row, token) for row, tokens in by_row for token in tokens)
            return ints(chain.from_iterable(each)).reshape(-1, 2)

        table = np.array(settings, np.float32).reshape(-1, len(RowSettings._fields))
        gains = np.array([gain for _, own in biases for gain in own.values()], np.float32)
        edits = pairs(penalized), pairs(banned), masks
        return cls(table, *edits, candidates, pairs(biases), gains.reshape(-1, 2))

    def among(self, given: Ints, candidates: int) -> "Selection":
        """For a longer step. `given` has a token for each added row, and -1 for each of these."""
        (own,) = (given < 0).nonzero()
        settings = np.tile(np.array(RowSettings(), np.float32), (len(given), 1))
        settings[:, RowSettings._fields.index("given")] = given
        settings[own] = self.settings
        penalized, banned, biased = (
            np.stack([own[pairs[:, 0]], pairs[:, 1]], axis=1).astype(np.int32)
            for pairs in (self.penalized, self.banned, self.biased)
        )
        masks = tuple((own.item(row), mask) for row, mask in self.masks)
        most = max(self.candidates, candidates)
        ranges = None
        if self.ranges is not None:
            ranges = any_tokens(len(given))
            ranges[own] = self.ranges
        return Selection(settings, penalized, banned, masks, most, biased, self.biases, ranges)


class Step(NamedTuple):
    """A backend makes the copies, encodes the sources, and then decodes the targets.

    An encoder-only model's step has only sources, their types and rows. A source that has rows
    among its tokens gets their logits as its output.
    """

    copies: Ints = NO_COPIES  # [copies, 3]: a page, the page to copy it to, and its filled slots
    sources: Packed = Packed()
    source_types: Ints = NO_INTS  # for each token: which text of a pair it is in
    targets: Packed = Packed()
    cross_attention: Packed = Packed()  # the targets again, grouped by the source that they see
    rows: Ints = NO_INTS  # the target tokens whose successor is wanted, or the masked tokens
    selection: Selection | None = None  # None asks for the model's own outputs


class Choices(NamedTuple):
    """[rows, 1 + candidates]. Column 0 is the chosen token, and the candidates follow, best first.

    The backend may overwrite them in its next step.
    """

    tokens: Ints = NO_PAIRS
    scores: Floats = np.empty((0, 2), np.float32)  # after penalties and bans
    logprobs: Floats = np.empty((0, 2), np.float32)  # the model's own


class StepResult(NamedTuple):
    choices: Choices = Choices()  # of a step with a selection
    # Of one without: an array for each source of an encoder-only model, or one of all the logits.
    outputs: Sequence[Any] = ()
