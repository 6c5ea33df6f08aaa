"""Says how a step's rows choose their tokens, from arrays with an entry for each slot."""

import numpy as np
from numpy.typing import NDArray

from octavo.engine.jobs import TimestampRules
from octavo.engine.scheduling.batch import Batch, Slots, largest, widened
from octavo.engine.scheduling.plan import Rows
from octavo.engine.search.base import Search
from octavo.engine.search.single import SingleSearch
from octavo.engine.search.timestamps import timestamp_ranges
from octavo.engine.step import (
    NO_BIASES,
    NO_PAIRS,
    Floats,
    Ints,
    RowSettings,
    Selection,
    any_tokens,
    ints,
)

_UNIFORM = RowSettings._fields.index("uniform")
_SAMPLES, _PENALIZES, _HAS_MINIMUM, _BANS_REPEATS, _IS_MASKED, _IS_FORCED, _COUNTS, _IS_BIASED = (
    1 << bit for bit in range(8)
)
_BANS_FIRST, _IS_TIMED = 1 << 8, 1 << 9
_NEEDS_RECORD = _PENALIZES | _COUNTS | _BANS_REPEATS | _IS_MASKED | _IS_FORCED | _IS_TIMED
_DRAWS = 64  # that are kept ready for a sequence
_NO_TOKEN = -1


def repeating_tokens(tokens: Ints, lengths: Ints, sizes: Ints) -> tuple[Slots, Ints]:
    """The tokens that would complete an n-gram of its size that a row already holds, by row."""
    places = np.arange(tokens.shape[1])
    fits = (places >= sizes[:, None] - 1) & (places < lengths[:, None])
    last = tokens[np.arange(len(tokens)), lengths - 1]
    fits[:, 1:] &= (tokens[:, :-1] == last[:, None]) | (sizes == 1)[:, None]
    rows, ends = fits.nonzero()
    back = 2
    while (is_open := sizes[rows] > back).any():
        own = tokens[rows, np.maximum(lengths[rows] - back, 0)]
        kept = ~is_open | (tokens[rows, np.maximum(ends - back, 0)] == own)
        rows, ends, back = rows[kept], ends[kept], back + 1
    return rows, tokens[rows, ends]


class Selector:
    def __init__(self, batch: Batch, searches: dict[int, Search]) -> None:
        self._batch, self._searches, slots = batch, searches, len(batch.lengths)
        self._settings = np.zeros((slots, len(RowSettings._fields)), np.float32)
        self._features = np.zeros(slots, np.int32)
        self._candidates = np.zeros(slots, np.int32)
        self._end_tokens: Ints = np.full((slots, 1), _NO_TOKEN, np.int32)
        self._least_lengths = np.zeros(slots, np.int32)
        self._ngram_sizes = np.zeros(slots, np.int32)
        self._prompt_lengths = np.zeros(slots, np.int32)
        self._count_penalties = np.zeros((slots, 2))  # for frequency, and for presence
        self._logit_biases: dict[int, NDArray[np.float64]] = {}  # [tokens, 2]: each with its bias
        self._first_bans: dict[int, tuple[int, ...]] = {}
        self._timestamp_rules = np.zeros((slots, len(TimestampRules._fields)), np.int32)
        self._draws = np.zeros((slots, _DRAWS), np.float32)
        self._drawn_from = np.zeros(slots, np.int32)  # the length that the first draw follows

    def add(self, search: Search) -> None:
        decoding, ends = search.decoding, [*search.decoding.end_tokens]
        features = (
            _SAMPLES * bool(search.settings.temperature)
            + _PENALIZES * (decoding.repetition_penalty != 1)
            + _HAS_MINIMUM * bool(decoding.min_tokens)
            + _BANS_REPEATS * bool(decoding.no_repeat_ngram_size)
            + _IS_MASKED * bool(search.job.constraint)
            + _IS_FORCED * (decoding.forced_first_token is not None)
            + _COUNTS * bool(decoding.frequency_penalty or decoding.presence_penalty)
            + _IS_BIASED * bool(decoding.logit_bias)
            + _BANS_FIRST * bool(decoding.first_bans)
            + _IS_TIMED * bool(decoding.timestamps)
        )
        self._end_tokens = widened(self._end_tokens, len(ends), _NO_TOKEN)
        ends += [_NO_TOKEN] * (self._end_tokens.shape[1] - len(ends))
        least = len(search.job.prompt) + min(decoding.min_tokens, decoding.max_tokens)
        for slot in search.group.slots:
            self._settings[slot], self._end_tokens[slot] = search.settings, ends
            self._features[slot], self._candidates[slot] = features, search.candidates
            self._least_lengths[slot] = least
            self._ngram_sizes[slot] = decoding.no_repeat_ngram_size
            self._drawn_from[slot] = -_DRAWS
            self._prompt_lengths[slot] = len(search.job.prompt)
            if features & (_BANS_FIRST | _IS_TIMED):
                self._first_bans[slot] = decoding.first_bans
                self._timestamp_rules[slot] = decoding.timestamps or 0
            if features & (_COUNTS | _IS_BIASED):
                self._count_penalties[slot] = decoding.frequency_penalty, decoding.presence_penalty
                self._logit_biases[slot] = np.array(decoding.logit_bias)

    def is_end(self, slots: Slots, tokens: Ints) -> NDArray[np.bool_]:
        is_end: NDArray[np.bool_] = (self._end_tokens[slots] == tokens[..., None]).any(axis=-1)
        return is_end

    def needs_record(self, rows: Rows) -> bool:
        """If not, a row's last token is the one that is being chosen, and bears on nothing here."""
        return bool(np.count_nonzero(self._features[rows.slots] & _NEEDS_RECORD))

    def select(self, rows: Rows) -> Selection:
        slots, lengths, _ = rows
        features, settings = self._features[slots], self._settings[slots]
        candidates = largest(self._candidates[slots]) or 1
        if not np.count_nonzero(features):
            return Selection(settings, NO_PAIRS, NO_PAIRS, (), candidates)
        wanted = int(np.bitwise_or.reduce(features))
        penalized, bans, masks = NO_PAIRS, [], []
        if wanted & _SAMPLES:
            (own,) = (features & _SAMPLES).nonzero()
            settings[own, _UNIFORM] = self._draw(slots[own], lengths[own])
        if wanted & _PENALIZES:
            (own,) = (features & _PENALIZES).nonzero()
            history = self._batch.tokens[slots[own], : largest(lengths[own])]
            is_known = np.arange(history.shape[1]) < lengths[own, None]
            penalized = _pairs(own.repeat(lengths[own]), history[is_known])
        if wanted & _HAS_MINIMUM:
            ends, is_short = self._end_tokens[slots], lengths < self._least_lengths[slots]
            own, column = ((ends != _NO_TOKEN) & is_short[:, None]).nonzero()
            bans.append(_pairs(own, ends[own, column]))
        if wanted & _BANS_REPEATS:
            (own,) = (features & _BANS_REPEATS).nonzero()
            history = self._batch.tokens[slots[own], : largest(lengths[own])]
            which, tokens = repeating_tokens(history, lengths[own], self._ngram_sizes[slots[own]])
            bans.append(_pairs(own[which], tokens))
        if wanted & _BANS_FIRST:
            is_first = (features & _BANS_FIRST > 0) & (lengths == self._prompt_lengths[slots])
            for row in is_first.nonzero()[0].tolist():
                first_bans = ints(self._first_bans[slots.item(row)])
                bans.append(_pairs(np.full(len(first_bans), row), first_bans))
        for row in (features & _IS_MASKED).nonzero()[0].tolist() if wanted & _IS_MASKED else ():
            search = self._searches.get(slots.item(row))  # unless it has just ended
            if search and search.job.constraint:
                masks.append((row, search.job.constraint.mask))
        banned = np.concatenate([NO_PAIRS, *bans])
        if len(bans) > 1:
            banned = banned[banned[:, 0].argsort(kind="stable")]
        biases = self._biases(rows, features) if wanted & (_COUNTS | _IS_BIASED) else ()
        selection = Selection(settings, penalized, banned, tuple(masks), candidates, *biases)
        if wanted & _IS_TIMED:
            return selection._replace(ranges=self._ranges(rows, features))
        return selection

    def _ranges(self, rows: Rows, features: Ints) -> Ints:
        (own,) = (features & _IS_TIMED).nonzero()
        ranges, slots, lengths = any_tokens(len(features)), rows.slots[own], rows.lengths[own]
        history, starts = self._batch.tokens[slots, : largest(lengths)], self._prompt_lengths[slots]
        ranges[own] = timestamp_ranges(history, starts, lengths, self._timestamp_rules[slots])
        return ranges

    def _biases(self, rows: Rows, features: Ints) -> tuple[Ints, Floats]:
        """A caller's bias comes before the repetition penalty, and the other penalties after it."""
        slots, lengths, _ = rows
        (own,) = (features & _COUNTS).nonzero()
        history = self._batch.tokens[slots[own], : largest(lengths[own])]
        places, starts = np.arange(history.shape[1]), self._prompt_lengths[slots[own], None]
        keys = ((own[:, None] << 32) + history)[(places >= starts) & (places < lengths[own, None])]
        counted, counts = np.unique(keys, return_counts=True)  # a key is a row and a token
        frequency, presence = self._count_penalties[slots[counted >> 32]].T

        (own,) = (features & _IS_BIASED).nonzero()
        tables = [self._logit_biases[slot] for slot in slots[own].tolist()]
        tokens, given = np.concatenate([NO_BIASES, *tables]).T
        biased = (own.repeat([*map(len, tables)]) << 32) + tokens.astype(np.int64)

        keys = np.union1d(counted, biased)
        biases = np.zeros((len(keys), 2), np.float32)
        biases[keys.searchsorted(biased), 0] = given
        biases[keys.searchsorted(counted), 1] = -frequency * counts - presence
        return _pairs(*np.divmod(keys, 2**32)), biases

    def _draw(self, slots: Slots, lengths: Ints) -> NDArray[np.float32]:
        for slot in slots[lengths - self._drawn_from[slots] >= _DRAWS].tolist():
            self._drawn_from[slot] = length = lengths.item((slots == slot).argmax())
            if isinstance(search := self._searches.get(slot), SingleSearch):
                self._draws[slot] = search.draws(length - len(search.job.prompt), _DRAWS)
        draws: NDArray[np.float32] = self._draws[slots, lengths - self._drawn_from[slots]]
        return draws


def _pairs(rows: Slots, tokens: Ints) -> Ints:
    pairs = np.empty((len(rows), 2), np.int32)
    pairs[:, 0], pairs[:, 1] = rows, tokens
    return pairs
