"""Turns a step's records into the arrays that the graphs take."""

from itertools import accumulate, chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo.server.engine.step import Packed, Selection

Feeds = dict[str, NDArray[Any]]


def page_table(packed: Packed, prefix: str = "") -> Feeds:
    widths = [len(pages) for pages in packed.tables]
    widest = max(widths)
    pages = np.fromiter(chain.from_iterable(packed.tables), np.int32, sum(widths))
    if len(pages) == len(widths) * widest:
        table = pages.reshape(-1, widest)
    else:
        table = np.zeros((len(widths), widest), np.int32)
        table[np.arange(widest) < np.array(widths)[:, None]] = pages
    return {
        f"{prefix}offsets": np.array([0, *accumulate(packed.counts)], np.int32),
        f"{prefix}lengths": np.array(packed.lengths, np.int32),
        f"{prefix}table": table,
    }


def token_feeds(packed: Packed, page_size: int) -> Feeds:
    feeds = page_table(packed)
    sequence_of = np.arange(len(packed.counts)).repeat(packed.counts)
    # A sequence's last token stands at its last key.
    shift = feeds["lengths"] - feeds["offsets"][1:]
    positions = np.arange(len(packed.tokens), dtype=np.int32) + shift[sequence_of]
    page, place = np.divmod(positions, page_size)
    feeds["tokens"] = np.array(packed.tokens, np.int32)
    feeds["positions"] = positions
    feeds["slots"] = feeds["table"][sequence_of, page] * page_size + place
    return feeds


def selection_feeds(selection: Selection) -> Feeds:
    rows = len(selection.settings)
    return {
        "settings": np.fromiter(chain.from_iterable(selection.settings), np.float32).reshape(
            rows, -1
        ),
        "penalized": _pairs(selection.penalized),
        "banned": _pairs(selection.banned),
    }


def _pairs(tokens_by_row: dict[int, set[int]]) -> NDArray[np.int32]:
    counts = [len(tokens) for tokens in tokens_by_row.values()]
    pairs = np.empty((sum(counts), 2), np.int32)
    if len(pairs):
        pairs[:, 0] = np.repeat(list(tokens_by_row), counts)
        pairs[:, 1] = np.fromiter(chain.from_iterable(tokens_by_row.values()), np.int32)
    return pairs
