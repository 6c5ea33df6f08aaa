"""Cuts a step into runs of the CUDA graphs, and makes each run's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backends.feeds import Feeds, page_table, token_feeds
from octavo.engine.step import Packed, PageCopy, Step

REPLAY_SIZES = (1, 4, 16, 32, 64, 128, 256)
PADDED_TOKENS = 8192  # in an encoder run, which pads its sources to the longest
GATHERED_KEYS = 2**19  # in a decoder run that gathers every key for every token
_KEY_MULTIPLE = 8  # fused attention takes a mask only if its rows are aligned
_LEAST_REPLAY_KEYS = 64


@dataclass(frozen=True)
class DecoderStyle:
    page_size: int
    by_token: bool  # each token has its own row of the page table
    gathers: bool
    source_pages: int  # of the longest source


def copy_feeds(copies: Sequence[PageCopy]) -> Feeds:
    sources, targets, filled = np.array(copies, np.int64).T
    places = np.arange(filled.sum()) - (filled.cumsum() - filled).repeat(filled)
    return {
        "from": np.stack([sources.repeat(filled), places], axis=1),
        "to": np.stack([targets.repeat(filled), places], axis=1),
    }


def source_feeds(sources: Packed, page_size: int) -> Feeds:
    feeds = token_feeds(sources, page_size)
    return feeds | {"places": _places(feeds["slots"], page_size)}


def encoder_runs(feeds: Feeds) -> Iterator[Feeds]:
    by_token = feeds.keys() & {"tokens", "positions", "places", "types"}
    offsets, first = feeds["offsets"], 0
    while first < len(feeds["lengths"]):
        lengths = feeds["lengths"][first:]
        padded = np.maximum.accumulate(lengths + -lengths % _KEY_MULTIPLE)
        count = max(1, int((padded * np.arange(1, len(lengths) + 1) <= PADDED_TOKENS).sum()))
        lengths, keys = lengths[:count], np.arange(padded[count - 1], dtype=np.int32)
        starts, tokens = (
            offsets[first : first + count],
            slice(offsets[first], offsets[first + count]),
        )
        is_token = keys < lengths[:, None]
        yield {name: feeds[name][tokens] for name in by_token} | {
            "padding": ((starts - starts[0])[:, None] + keys) * is_token,
            "unpadding": np.flatnonzero(is_token).astype(np.int32),
            "past": lengths - 1,
            "key_positions": keys,
        }
        first += count


def decoder_runs(step: Step, style: DecoderStyle) -> Iterator[tuple[Feeds, int]]:
    """Each run, with the number of the step's rows in it. They must run in this order."""
    feeds, rows = _decoder_feeds(step, style), np.array(step.rows, np.int32)
    total = len(feeds["tokens"])
    widest = max(feeds[name].shape[1] for name in ("table", "source_table") if name in feeds)
    size = max(1, GATHERED_KEYS // (widest * style.page_size)) if style.gathers else total
    for start in range(0, total, size):
        part = (
            {name: array[start : start + size] for name, array in feeds.items()}
            if size < total
            else feeds
        )
        own = rows[(rows >= start) & (rows < start + size)] - start
        # A run that only prefills wants no row, but the graph needs one.
        yield (
            _complete(part, style) | {"rows": own if len(own) else np.zeros(1, np.int32)},
            len(own),
        )


def is_replayable(step: Step) -> bool:
    """Each sequence has one token, and wants its successor."""
    return (
        len(step.rows) == len(step.targets.counts) == len(step.targets.tokens) <= REPLAY_SIZES[-1]
    )


def replay_feeds(step: Step, style: DecoderStyle, spare_page: int) -> Feeds:
    """Pads a decode step to one of a few shapes. Padding rows write to the spare page."""
    feeds, count = _decoder_feeds(step, style), len(step.rows)
    size = next(size for size in REPLAY_SIZES if size >= count)
    width = max(feeds["table"].shape[1], _LEAST_REPLAY_KEYS // style.page_size)
    shapes = {"table": (1 << (width - 1).bit_length(),), "source_table": (style.source_pages,)}
    fills = {
        "table": spare_page,
        "source_table": spare_page,
        "slots": spare_page * style.page_size,
        "counts": 1,
    }
    padded = {}
    for name, array in feeds.items():
        padded[name] = np.full((size, *shapes.get(name, ())), fills.get(name, 0), np.int32)
        padded[name][tuple(map(slice, array.shape))] = array
    return _complete(padded, style) | {"rows": np.arange(size, dtype=np.int32)}


def _decoder_feeds(step: Step, style: DecoderStyle) -> Feeds:
    """Arrays with a row per token, or where the style allows it, per sequence."""
    targets = token_feeds(step.targets, style.page_size)
    feeds = {name: targets[name] for name in ("tokens", "positions", "slots", "table")}
    counts = np.array(step.targets.counts, np.int32)
    if not style.by_token:
        return feeds | {"counts": counts, "past": targets["lengths"] - counts}
    feeds["table"] = feeds["table"].repeat(counts, axis=0)
    if step.cross_attention.counts:
        sources, each = page_table(step.cross_attention), step.cross_attention.counts
        feeds["source_table"] = sources["table"].repeat(each, axis=0)
        feeds["source_past"] = (sources["lengths"] - 1).repeat(each)
    return feeds | {"counts": np.ones_like(feeds["tokens"]), "past": feeds["positions"]}


def _complete(feeds: Feeds, style: DecoderStyle) -> Feeds:
    """Adds what follows from the rest. Bounds follow from shapes, so they hold for every replay."""
    counts = feeds["counts"]
    added: Feeds = {
        "offsets": np.concatenate([[0], counts.cumsum()]).astype(np.int32),
        "places": _places(feeds["slots"], style.page_size),
        "no_slots": np.full_like(feeds["slots"], -1),
    }
    for prefix in ("", "source_"):
        if f"{prefix}table" in feeds:
            keys = feeds[f"{prefix}table"].shape[1] * style.page_size
            added[f"{prefix}bounds"] = np.array([counts.max(), keys], np.int32)
            added[f"{prefix}key_positions"] = np.arange(keys, dtype=np.int32)
    return feeds | added


def _places(slots: NDArray[np.int32], page_size: int) -> NDArray[np.int64]:
    return np.stack(np.divmod(slots, page_size), axis=1).astype(np.int64)
