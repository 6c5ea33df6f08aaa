"""Tokenizes a long text a window at a time, to the same tokens as it has whole.

The library takes up to 600 bytes a character, and cannot be interrupted. Windows overlap, and are
joined only where both give the same tokens, far from either's edge.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, models

_STEP, _MARGIN, _SHORT = 2**14, 2**9, 2**12  # in characters
_SHIFTS = 8
_ID, _WORD, _START, _END = range(4)
Rows = NDArray[np.int32]

# One window at a time bounds the memory for any number of callers, and they take turns.
_WINDOWS = ThreadPoolExecutor(1, thread_name_prefix="octavo-tokenizer")
_WIDE_WINDOWS = ThreadPoolExecutor(1, thread_name_prefix="octavo-wide-tokenizer")
_check: ContextVar[Callable[[], object]] = ContextVar("check", default=lambda: None)


class _Window(NamedTuple):
    rows: Rows
    seam: int  # tokens that start from here on are the next window's
    own: int  # its tokens past the last window's seam


class Tokens:
    """A text's own tokens, in a tenth of the memory of the library's Encoding."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.is_cut = False  # some of the text is left out

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def ids(self) -> list[int]:
        ids: list[int] = self._rows[:, _ID].tolist()
        return ids

    @property
    def word_ids(self) -> list[int]:
        words: list[int] = self._rows[:, _WORD].tolist()
        return words

    @property
    def offsets(self) -> list[tuple[int, int]]:
        return [(start, end) for start, end in self._rows[:, _START:].tolist()]

    def shift(self, characters: int) -> None:
        """For a text whose start was left out."""
        self._rows[:, _START:] += characters

    def renumber(self, is_wrong: Callable[[Rows], Any], find: Callable[[int, int], int]) -> None:
        """`find` gives the right id of the text between two offsets."""
        for row in np.flatnonzero(is_wrong(self._rows[:, _ID])):
            self._rows[row, _ID] = find(*self._rows[row, _START:])

    def truncate(self, count: int, keep_end: bool = False) -> None:
        first = max(0, len(self) - count) if keep_end else 0
        self.is_cut |= count < len(self)
        self._rows = self._rows[first : first + count].copy()


@contextmanager
def interruptible(check: Callable[[], object]) -> Iterator[None]:
    """Within it, this thread calls `check` before each text and window. It raises to stop them."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def tokenize(tokenizer: Tokenizer, text: str, most: float = math.inf) -> Tokens | None:
    """With no special tokens. None if it stopped early, having found more than `most`."""
    if len(text) <= _STEP:
        return Tokens(_window(tokenizer, text, 0, len(text)).rows)
    ends = [*range(_STEP, len(text), _STEP), len(text)]
    may_realign = isinstance(tokenizer.model, models.Unigram)
    windows: list[_Window] = []
    while ends:
        end, dropped = ends.pop(0), 1
        window = _follow(tokenizer, text, windows, end)
        if not window and may_realign:
            ends, windows, may_realign = _ends_on_tokens(tokenizer, text), [], False
            continue
        while not window:  # one wider window takes the place of those that it cannot be joined to
            del windows[-dropped:]
            # It grows by a half, or the time would go with the square of its width.
            far = end + (end - (windows[-1].seam if windows else 0)) // 2
            while ends and ends[0] < far:
                end = ends.pop(0)
            window, dropped = _follow(tokenizer, text, windows, end), 2 * dropped
        windows.append(window)
        if sum(each.own for each in windows[:-1]) > most:
            return None
    return Tokens(_joined(windows))


def _window(tokenizer: Tokenizer, text: str, start: int, end: int) -> _Window:
    _check.get()()
    if end - start <= _SHORT:
        rows = _encode(tokenizer, text, start, end)
    else:
        thread = _WINDOWS if end - start < 2 * _STEP else _WIDE_WINDOWS
        rows = thread.submit(_encode, tokenizer, text, start, end).result()
    return _Window(rows, end - _MARGIN, len(rows))


def _follow(tokenizer: Tokenizer, text: str, windows: list[_Window], end: int) -> _Window | None:
    """A window up to `end` that agrees with the last one, if there is such."""
    if not windows:
        return _window(tokenizer, text, 0, end)
    rows, seam, _ = windows[-1]
    low = seam - _MARGIN
    ours = _between(rows, low, seam)
    if not _settles(tokenizer, ours, text[low:seam]):
        return None
    # BPE splits a run of one character from its start, which a space that is put first may shift.
    start = _boundary(rows, low - _MARGIN)
    for shift in range(_SHIFTS if isinstance(tokenizer.model, models.BPE) else 1):
        window = _window(tokenizer, text, start - shift, end)
        if _agree(ours, _between(window.rows, low, seam)):
            return window._replace(own=int((window.rows[:, _START] >= seam).sum()))
    return None


def _ends_on_tokens(tokenizer: Tokenizer, text: str) -> list[int]:
    """Unigram splits a run of one character from its end, so these are found from the back."""
    ends = [len(text)]
    while (near := ends[-1] - _STEP) > _STEP // 2:
        ends.append(_boundary(_window(tokenizer, text, near - 2 * _MARGIN, ends[-1]).rows, near))
    return ends[::-1]


def _joined(windows: list[_Window]) -> Rows:
    """Empties the list as it goes, to hold one copy less."""
    (rows, seam, _), parts, word = windows.pop(0), [], -1
    while windows:
        following, next_seam, _ = windows.pop(0)
        kept, later = rows[rows[:, _START] < seam], following[following[:, _START] >= seam]
        word = kept[-1, _WORD] if len(kept) else word
        if len(shared := _between(following, seam - _MARGIN, seam)):
            later[:, _WORD] += word - shared[-1, _WORD]
            # The last token that both have may end in the later window, or even beyond it.
            kept[-1, _END] = shared[-1, _END]
            kept, later = kept[:-1], np.concatenate([kept[-1:], later])
        elif len(later):
            later[:, _WORD] += word + 1 - later[0, _WORD]
        parts.append(kept)
        rows, seam = later, next_seam
    return np.concatenate([*parts, rows])


def _encode(tokenizer: Tokenizer, text: str, start: int, end: int) -> Rows:
    # Unlike `encode`, this releases the GIL.
    (encoding,) = tokenizer.encode_batch([text[start:end]], add_special_tokens=False)
    rows = np.empty((len(encoding), 4), np.int32)
    rows[:, _ID], rows[:, _WORD] = encoding.ids, np.array(encoding.word_ids, np.int32)
    offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int32, 2 * len(rows))
    rows[:, _START:] = offsets.reshape(-1, 2) + start
    return rows


def _boundary(rows: Rows, near: int) -> int:
    """A place just before that where a word starts, or else where a token does."""
    starts = rows[1:, _START]
    is_clean = (near - _MARGIN <= starts) & (starts <= near) & (rows[:-1, _END] <= starts)
    for found in (starts[is_clean & (np.diff(rows[:, _WORD]) > 0)], starts[is_clean]):
        if len(found):
            return int(found[-1])
    return near


def _between(rows: Rows, low: int, high: int) -> Rows:
    return rows[(rows[:, _END] > low) & (rows[:, _START] < high)]


def _agree(ours: Rows, theirs: Rows) -> bool:
    """The outer ends are not compared: an unknown token may run on past either window."""

    def outline(rows: Rows) -> Rows:
        inner = rows[1:, _START], rows[:-1, _END]
        return np.concatenate([rows[:, _ID], np.diff(rows[:, _WORD]), *inner])

    return np.array_equal(outline(ours), outline(theirs))


def _settles(tokenizer: Tokenizer, shared: Rows, text: str) -> bool:
    """Whether agreeing on these tokens of this text shows that nothing reaches across it."""
    if any(space in text for space in " \n\t") or len(set(shared[:, _WORD].tolist())) > 1:
        return True
    # Characters that are dropped may stretch one word, and WordPiece judges a word as a whole.
    model = tokenizer.model
    if isinstance(model, models.WordPiece):
        return bool(shared[:, _ID].tolist() == [tokenizer.token_to_id(model.unk_token)])
    covered = int((shared[:, _END] - shared[:, _START]).sum())
    return covered > len(text) // 2
