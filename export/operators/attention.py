"""PagedAttention, over the cache, and PackedAttention, over an encoder's own tokens.

Sequence s has the queries in rows offsets[s] to offsets[s + 1], and its last query stands at the
position of its last key. `bias` is [heads, 2 * reach + 1], by key minus query position; keys
further away than `reach` take the value at its edge.

Version 2 of each adds `score_cap`, and lets packed attention be causal or have a window. A graph
that needs none of that takes version 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from octavo.export.operators.builder import FLOAT, INT64, Builder, Value
from octavo.export.operators.cache import Pages, keys_and_values, rotate
from octavo.model.spec import Heads


class PageTable(NamedTuple):
    offsets: Value  # [sequences + 1]
    lengths: Value  # [sequences]: keys in the cache
    table: Value  # [sequences, pages]


def paged_attention(
    g: Builder,
    heads: Heads,
    pages: Pages,
    projected: Value,  # [tokens, width], starting with the queries
    table: PageTable,
    *,
    causal: bool,
    window: int | None = None,
    rotation: Value | None = None,
    bias: Value | None = None,
) -> Value:
    inputs: dict[str, Value | None] = {**pages._asdict(), "projected": projected, **table._asdict()}
    attributes = _attributes(heads) | {"causal": int(causal), "window": (window or 0) * causal}
    inputs |= {"rotation": rotation, "bias": bias}
    if not heads.score_cap:
        return g.call("PagedAttentionV1", _paged, inputs, attributes)[0]
    attributes["score_cap"] = heads.score_cap
    return g.call("PagedAttentionV2", _paged, inputs, attributes)[0]


def packed_attention(
    g: Builder,
    heads: Heads,
    projected: Value,  # [tokens, width]: queries, keys, values
    offsets: Value,
    rotation: Value | None = None,
    bias: Value | None = None,
    *,
    causal: bool = False,
    window: int | None = None,
) -> Value:
    inputs = {"projected": projected, "offsets": offsets, "rotation": rotation, "bias": bias}
    added = {"causal": int(causal), "window": window or 0, "score_cap": heads.score_cap or 0.0}
    if not any(added.values()):
        return g.call("PackedAttentionV1", _packed, inputs, _attributes(heads))[0]
    return g.call("PackedAttentionV2", _packed, inputs, _attributes(heads) | added)[0]


def _attributes(heads: Heads) -> dict[str, Any]:
    return {
        "heads": heads.count,
        "kv_heads": heads.kv_count,
        "head_size": heads.size,
        "scale": heads.scale,
    }


def _paged(
    g: Builder,
    keys: Value,
    values: Value,
    projected: Value,
    offsets: Value,
    lengths: Value,
    table: Value,
    rotation: Value | None,
    bias: Value | None,
    **attributes: Any,
) -> list[Value]:
    def gather(g: Builder, sequence: Value, start: Value, end: Value) -> list[Value]:
        length = g.Cast(g.Gather(lengths, sequence), to=INT64)
        used = g.Slice(g.Squeeze(g.Gather(table, sequence), [0]), [0], g.Div(g.Add(length, 15), 16))
        shape = [-1, attributes["kv_heads"], attributes["head_size"]]
        by_token = (
            g.Reshape(g.Transpose(g.Cast(g.Gather(cache, used), to=FLOAT), perm=perm), shape)
            for cache, perm in ((keys, [0, 3, 1, 2]), (values, [0, 2, 1, 3]))
        )
        return [g.Slice(tensor, [0], length) for tensor in by_token]

    return [_attend_each(g, projected, offsets, rotation, bias, gather, **attributes)]


def _packed(
    g: Builder,
    projected: Value,
    offsets: Value,
    rotation: Value | None,
    bias: Value | None,
    **attributes: Any,
) -> list[Value]:
    both = keys_and_values(g, projected, rotation, attributes["kv_heads"], attributes["head_size"])

    def gather(g: Builder, sequence: Value, start: Value, end: Value) -> list[Value]:
        return [g.Slice(tensor, start, end) for tensor in both]

    return [_attend_each(g, projected, offsets, rotation, bias, gather, **attributes)]


def _attend_each(
    g: Builder,
    projected: Value,
    offsets: Value,
    rotation: Value | None,
    bias: Value | None,
    gather: Callable[[Builder, Value, Value, Value], list[Value]],
    *,
    heads: int,
    kv_heads: int,
    head_size: int,
    scale: float,
    causal: int = 0,
    window: int = 0,
    score_cap: float = 0.0,
) -> Value:
    """`gather` gives a sequence's keys and values, both [keys, kv_heads, head_size]."""
    width = heads * head_size
    queries = g.Reshape(g.columns(projected, 0, width), [0, heads, head_size])
    queries = rotate(g, queries, rotation, head_size)
    offsets = g.Cast(offsets, to=INT64)
    kv_head_of = [head // (heads // kv_heads) for head in range(heads)]

    def attend(g: Builder, sequence: Value) -> Value:
        start, end = g.Gather(offsets, sequence), g.Gather(offsets, g.Add(sequence, 1))
        keys, values = (g.Gather(x, kv_head_of, axis=1) for x in gather(g, sequence, start, end))
        weights = attention_weights(
            g, g.Slice(queries, start, end), keys, bias, scale, causal, window, score_cap
        )
        return mix_values(g, weights, values, width)

    return g.concatenate_each(g.Sub(g.Size(offsets), 1), width, attend)


def attention_weights(
    g: Builder,
    queries: Value,  # [queries, heads, head size]
    keys: Value,  # [keys, heads, head size]
    bias: Value | None,
    scale: float,
    causal: int,
    window: int,
    score_cap: float | None,
) -> Value:
    """[heads, queries, keys], for one sequence."""
    by_head = g.Transpose(queries, perm=[1, 0, 2]), g.Transpose(keys, perm=[1, 2, 0])
    scores = soft_cap(g, g.Mul(g.MatMul(*by_head), scale), score_cap)

    count, length = (g.Squeeze(g.Shape(x, end=1)) for x in (queries, keys))
    positions = g.Range(g.Sub(length, count), length, 1)
    distance = g.Sub(g.Range(0, length, 1), g.Unsqueeze(positions, [1]))  # [queries, keys]
    if bias is not None:
        reach = g.Div(g.Squeeze(g.Shape(bias, start=1)), 2)
        index = g.Add(g.Clip(distance, g.Neg(reach), reach), reach)
        scores = g.Add(scores, g.Gather(bias, index, axis=1))
    if causal:
        scores = g.Where(g.Greater(distance, 0), float("-inf"), scores)
    if window:
        scores = g.Where(g.Greater(distance, -window), scores, float("-inf"))
    if window and not causal:
        scores = g.Where(g.Less(distance, window), scores, float("-inf"))
    return g.Softmax(scores, axis=2)


def soft_cap(g: Builder, x: Value, cap: float | None) -> Value:
    return g.Mul(g.Tanh(g.Div(x, cap)), cap) if cap else x


def mix_values(g: Builder, weights: Value, values: Value, width: int) -> Value:
    mixed = g.MatMul(weights, g.Transpose(values, perm=[1, 0, 2]))
    return g.Reshape(g.Transpose(mixed, perm=[1, 0, 2]), [-1, width])
