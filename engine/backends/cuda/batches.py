"""Cuts a step into runs of the CUDA graphs, and makes each run's inputs."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backends.feeds import Feeds, page_table, token_feeds
from octavo.engine.step import Ints, Packed, Step

REPLAY_SIZES = (1, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256)
PADDED_TOKENS = 8192  # in an encoder run, which pads its sources to the longest
GATHERED_KEYS = 2**19  # in a decoder run that gathers every key for every token
PROMPT_KEYS = 2**16  # in a run with a prompt, where `PagedAttention` gathers them for every head
_KEY_MULTIPLE = 8  # fused attention takes a mask only if its rows are aligned
_LEAST_REPLAY_KEYS = 64
_BY_TOKEN = ("tokens", "positions", "slots")


@dataclass(frozen=True)
class DecoderStyle:
    page_size: int
    by_token: bool  # each token has its own row of the page table
    gathers: bool  # the graph copies each row's keys out of the pages
    prompts_gather: bool  # so does `PagedAttention`, unless each sequence has one token
    source_pages: int  # of the longest source
    bounds: int  # how many of them the graph takes. Older bundles have no lower bound.


def copy_feeds(copies: Ints) -> Feeds:
    sources, targets, filled = copies.astype(np.int64).T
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
        own = {name: feeds[name][tokens] for name in by_token}
        if "features" in feeds:
            own["features"] = feeds["features"][first : first + count]
        yield own | {
            "padding": ((starts - starts[0])[:, None] + keys) * is_token,
            "unpadding": np.flatnonzero(is_token).astype(np.int32),
            "past": lengths - 1,
            "key_positions": keys,
        }
        first += count


def decoder_runs(step: Step, style: DecoderStyle) -> Iterator[tuple[Feeds, int]]:
    """Each run, with the number of the step's rows in it. They must run in this order."""
    feeds, rows = _decoder_feeds(step, style), step.rows
    offsets = np.concatenate([[0], feeds["counts"].cumsum()])
    for first, last in pairwise(cuts := _cuts(feeds, style)):
        start, end, part = offsets[first], offsets[last], feeds
        if len(cuts) > 2:
            part = {
                name: array[start:end] if name in _BY_TOKEN else array[first:last]
                for name, array in feeds.items()
            }
            longest = (part["past"] + part["counts"]).max()
            part["table"] = part["table"][:, : -(-longest // style.page_size)]
        own = rows[(rows >= start) & (rows < end)] - np.int32(start)
        # A run that only prefills wants no row, but the graph needs one.
        yield (
            _complete(part, style) | {"rows": own if len(own) else np.zeros(1, np.int32)},
            len(own),
        )


def _cuts(feeds: Feeds, style: DecoderStyle) -> list[int]:
    """Where runs start and end, by row of the page table, so that none gathers too many keys."""
    total = len(feeds["counts"])
    if style.gathers:
        widest = max(feeds[name].shape[1] for name in ("table", "source_table") if name in feeds)
        return [*range(0, total, max(1, GATHERED_KEYS // (widest * style.page_size))), total]
    cuts = [0]
    if style.prompts_gather:
        longest, has_prompt = 0, False
        counts, lengths = feeds["counts"].tolist(), (feeds["past"] + feeds["counts"]).tolist()
        for row, (count, length) in enumerate(zip(counts, lengths, strict=True)):
            length += -length % style.page_size
            longest, has_prompt = max(longest, length), has_prompt or count > 1
            if has_prompt and row > cuts[-1] and (row + 1 - cuts[-1]) * longest > PROMPT_KEYS:
                cuts.append(row)
                longest, has_prompt = length, count > 1
    return [*cuts, total]


def replay_size(rows: int) -> int:
    return REPLAY_SIZES[bisect_left(REPLAY_SIZES, rows)]


def is_replayable(step: Step, style: DecoderStyle) -> bool:
    """Each sequence has one token, and wants its successor. One run must hold them all."""
    targets = step.targets
    if not 0 < len(step.rows) == len(targets.counts) == len(targets.tokens) <= REPLAY_SIZES[-1]:
        return False
    if not style.gathers:
        return True
    keys = _replay_width(targets.tables.shape[1], style) * style.page_size
    return replay_size(len(step.rows)) * keys <= GATHERED_KEYS


def _replay_width(pages: int, style: DecoderStyle) -> int:
    return 1 << (max(pages, _LEAST_REPLAY_KEYS // style.page_size) - 1).bit_length()


def replay_feeds(step: Step, style: DecoderStyle, spare_page: int) -> Feeds:
    """Pads a decode step to one of a few shapes. Padding rows write to the spare page."""
    feeds, size = _decoder_feeds(step, style), replay_size(len(step.rows))
    width = _replay_width(feeds["table"].shape[1], style)
    shapes = {"table": (width,), "source_table": (style.source_pages,)}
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
    counts = step.targets.counts
    if not style.by_token:
        return feeds | {"counts": counts, "past": targets["lengths"] - counts}
    feeds["table"] = feeds["table"].repeat(counts, axis=0)
    if len(step.cross_attention.counts):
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
            # Some row has more keys than the third, which lets FlashAttention split long ones.
            least = (
                keys // 2 if not prefix and keys > max(_LEAST_REPLAY_KEYS, style.page_size) else 0
            )
            bounds = [counts.max(), keys, least]
            added[f"{prefix}bounds"] = np.array(bounds[: style.bounds], np.int32)
            added[f"{prefix}key_positions"] = np.arange(keys, dtype=np.int32)
    return feeds | added


def _places(slots: NDArray[np.int32], page_size: int) -> NDArray[np.int64]:
    return np.stack(np.divmod(slots, page_size), axis=1).astype(np.int64)
