"""Turns a step's records into the arrays that the graphs take."""

from itertools import accumulate, chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo.engine.step import Packed, Selection, Step, TokensByRow

Feeds = dict[str, NDArray[Any]]


def page_table(packed: Packed, prefix: str = "") -> Feeds:
    widths = [len(pages) for pages in packed.tables]
    widest = max(widths)
    pages = np.fromiter(chain.from_iterable(packed.tables), np.int32, sum(widths))
    if len(pages) == len(widths) * widest:
        table = pages.reshape(-1, widest)
    else:
        # A short row repeats its own first page, so that it never reads another request's.
        table = np.array([own[0] for own in packed.tables], np.int32)[:, None].repeat(
            widest, axis=1
        )
        table[np.arange(widest) < np.array(widths)[:, None]] = pages
    return {f"{prefix}table": table, **_extents(packed, prefix)}


# Lists, since NumPy's code has left the CPU's caches by the time that a small step needs it again.
def text_feeds(packed: Packed) -> Feeds:
    positions = [*chain.from_iterable(_positions(packed))]
    return _extents(packed) | {
        "positions": np.array(positions, np.int32),
        "tokens": np.array(packed.tokens, np.int32),
    }


def encoder_feeds(step: Step) -> Feeds:
    """For an encoder-only model."""
    return text_feeds(step.sources) | {"types": np.array(step.source_types, np.int32)}


def token_feeds(packed: Packed, page_size: int) -> Feeds:
    slots = [
        pages[position // page_size] * page_size + position % page_size
        for pages, positions in zip(packed.tables, _positions(packed), strict=True)
        for position in positions
    ]
    return text_feeds(packed) | page_table(packed) | {"slots": np.array(slots, np.int32)}


def _positions(packed: Packed) -> list[range]:
    """A sequence's last token stands at its last key."""
    pairs = zip(packed.counts, packed.lengths, strict=True)
    return [range(length - count, length) for count, length in pairs]


def split_encoded(
    rows: NDArray[np.float32], texts: Packed, per_token: bool
) -> list[NDArray[np.float32]]:
    return np.split(rows, list(accumulate(texts.counts[:-1]))) if per_token else list(rows[:, None])


def _extents(packed: Packed, prefix: str = "") -> Feeds:
    return {
        f"{prefix}offsets": np.array([0, *accumulate(packed.counts)], np.int32),
        f"{prefix}lengths": np.array(packed.lengths, np.int32),
    }


def selection_feeds(selection: Selection) -> Feeds:
    rows = len(selection.settings)
    return {
        "settings": np.fromiter(chain.from_iterable(selection.settings), np.float32).reshape(
            rows, -1
        ),
        "penalized": token_pairs(selection.penalized),
        "banned": token_pairs(selection.banned),
    }


def masks_by_row(allowed: NDArray[np.uint8], selection: Selection) -> NDArray[np.uint8]:
    """[rows, vocabulary], for a step in which some row has a mask. `allowed` is of 0 and 1."""
    masks = allowed.reshape(1, -1).repeat(len(selection.settings), axis=0)
    for row, mask in selection.masks:
        masks[row] &= np.frombuffer(mask, np.uint8) != 0
    return masks


def token_pairs(tokens_by_row: TokensByRow) -> NDArray[np.int32]:
    """[pairs, 2], of row and token."""
    if not tokens_by_row:
        return np.empty((0, 2), np.int32)
    rows, tokens = zip(*tokens_by_row, strict=True)
    counts = [*map(len, tokens)]
    pairs = np.empty((sum(counts), 2), np.int32)
    pairs[:, 0] = np.repeat(rows, counts)
    pairs[:, 1] = np.fromiter(chain.from_iterable(tokens), np.int32)
    return pairs
