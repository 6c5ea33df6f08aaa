"""Turns a step into the arrays that the graphs take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo.engine.step import Ints, Packed, RowSettings, Selection, Step, any_tokens

Feeds = dict[str, NDArray[Any]]


def page_table(packed: Packed, prefix: str = "") -> Feeds:
    return {f"{prefix}table": packed.tables, **_extents(packed, prefix)}


def text_feeds(packed: Packed) -> Feeds:
    """A sequence's last token stands at its last key."""
    feeds, total = _extents(packed), len(packed.tokens)
    if total == len(packed.counts):
        positions = packed.lengths - 1
    else:
        shifts = packed.lengths - feeds["offsets"][1:]
        positions = np.arange(total, dtype=np.int32) + shifts.repeat(packed.counts)
    return feeds | {"positions": positions, "tokens": packed.tokens}


def encoder_feeds(step: Step) -> Feeds:
    """For an encoder-only model."""
    return text_feeds(step.sources) | {"types": step.source_types}


def token_feeds(packed: Packed, page_size: int) -> Feeds:
    feeds = text_feeds(packed)
    index, place = np.divmod(feeds["positions"], page_size)
    sequences = np.arange(len(packed.counts))
    owners = sequences if len(sequences) == len(index) else sequences.repeat(packed.counts)
    pages = packed.tables[owners, index]
    if packed.features:
        feeds["features"] = np.stack(packed.features)
    return feeds | {"table": packed.tables, "slots": pages * page_size + place}


def split_encoded(
    rows: NDArray[np.float32], step: Step, per_token: bool, logits: NDArray[np.float32] | None
) -> list[NDArray[np.float32]]:
    """An output for each source. `logits` has a row for each of the step's masked tokens."""
    ends = step.sources.counts.cumsum()
    outputs = np.split(rows, ends[:-1]) if per_token else list(rows[:, None])
    if logits is not None:
        owners = ends.searchsorted(step.rows, "right")
        for source in set(owners.tolist()):
            outputs[source] = logits[owners == source]
    return outputs


def _extents(packed: Packed, prefix: str = "") -> Feeds:
    offsets = np.zeros(len(packed.counts) + 1, np.int32)
    np.add.accumulate(packed.counts, out=offsets[1:])
    return {f"{prefix}offsets": offsets, f"{prefix}lengths": packed.lengths}


def selection_feeds(selection: Selection, version: int = 2) -> Feeds:
    """For that version of the Select operator."""
    settings, penalized, banned, _, _, biased, biases, _ = selection
    feeds: Feeds = {"settings": settings, "penalized": penalized, "banned": banned}
    if version == 1:
        return feeds | {"settings": settings[:, : RowSettings._fields.index("min_p")]}
    return feeds | {"biased": biased, "biases": biases}


def token_ranges(selection: Selection, rows: int, vocabulary: int) -> Ints:
    """For a speech model's graphs, which may have more rows than the selection."""
    ranges = any_tokens(rows)
    if selection.ranges is not None:
        ranges[: len(selection.ranges)] = selection.ranges
    return np.minimum(ranges, vocabulary, out=ranges)


def masks_by_row(allowed: NDArray[np.uint8], selection: Selection) -> NDArray[np.uint8]:
    """[rows, vocabulary], for a step in which some row has a mask. `allowed` is of 0 and 1."""
    masks = allowed.reshape(1, -1).repeat(len(selection.settings), axis=0)
    for row, mask in selection.masks:
        masks[row] &= np.frombuffer(mask, np.uint8) != 0
    return masks
