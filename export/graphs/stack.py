"""The layers of an encoder or a decoder."""

from collections.abc import Callable

import numpy as np

from octavo.export.graphs.convolutions import embed_audio
from octavo.export.graphs.dense import Dense
from octavo.export.graphs.positions import paired_channels, sinusoids
from octavo.export.graphs.stack_attention import StackAttention
from octavo.export.operators.builder import Builder, Value
from octavo.model.errors import CheckpointError
from octavo.model.spec import (
    Attention,
    FeedForward,
    Heads,
    Learned,
    Linear,
    Norm,
    Stack,
)


def run_stack(
    g: Builder,
    dense: Dense,
    attention: StackAttention,
    stack: Stack,
    on_layer: Callable[[], None],
    tokens: Value | None = None,
    encoded: Value | None = None,
) -> Value:
    """The last layer's output, before the final norm.

    A decoder that has no cache is given its `tokens`, and its source as `encoded`, a row for each.
    """
    _refuse_inexpressible(stack)

    def before(norm: Norm | None) -> Norm | None:
        return norm if stack.norm_first else None

    def add(x: Value, inner: Value, output: Linear, part: Attention | FeedForward) -> Value:
        if part.output_norm:
            x = g.Add(dense.norm(dense.widen(dense.linear(inner, [output])), part.output_norm), x)
        else:
            x = dense.linear(inner, [output], residual=x)
        return x if stack.norm_first else dense.norm(x, part.norm)

    def attend_source(index: int, queries: Value, cross: Attention) -> Value:
        if encoded is None:
            return attention.attend_source(index, queries)
        seen = dense.linear(encoded, [cross.key, cross.value])
        return attention.attend_whole(g.Concat(queries, seen, axis=1), cross, causal=False)

    x = _embed(g, dense, stack, tokens, attention.per_token)
    for index, layer in enumerate(stack.layers):
        own = layer.attention
        turned = (
            paired_channels(each, own.rotary, stack.heads.size) for each in (own.query, own.key)
        )
        projected = dense.linear(x, [*turned, own.value], "attention input", norm=before(own.norm))
        if own.head_norms:
            projected = _norm_heads(g, dense, projected, stack.heads, *own.head_norms)
        mixed = (
            attention.attend_past(index, projected, own)
            if attention.generates
            else attention.attend_whole(projected, own, stack.is_causal)
        )
        x = add(x, mixed, own.output, own)

        if cross := layer.cross_attention:
            queries = dense.linear(x, [cross.query], norm=before(cross.norm))
            x = add(x, attend_source(index, queries, cross), cross.output, cross)

        forward = layer.feed_forward
        hidden = dense.linear(
            x,
            [forward.gate, forward.up] if forward.gate else [forward.up],
            norm=before(forward.norm),
            activation=forward.activation,
            gated=forward.gate is not None,
        )
        x = add(x, hidden, forward.down, forward)
        on_layer()
    return x


def _refuse_inexpressible(stack: Stack) -> None:
    """The spec can say these, and no graph here computes them."""
    for layer in stack.layers:
        own, cross = layer.attention, layer.cross_attention
        is_partial = own.rotary and 2 * len(own.rotary.frequencies) < stack.heads.size
        found = {
            "A sliding window in cross-attention": cross and cross.window,
            "A norm on the heads of cross-attention": cross and cross.head_norms,
            "A rotation in cross-attention": cross and cross.rotary,
            "A norm on heads that turn only in part": is_partial and own.head_norms,
        }
        for feature, is_present in found.items():
            if is_present:
                raise CheckpointError(f"{feature} is not supported")


def _embed(
    g: Builder, dense: Dense, stack: Stack, tokens: Value | None, per_token: Callable[[str], Value]
) -> Value:
    if stack.convolutions:
        x = embed_audio(g, dense, stack)
    else:
        x = dense.embed(stack.embedding, tokens or per_token("tokens"))
    if stack.embedding_scale != 1:
        x = g.Mul(x, stack.embedding_scale)
    if types := stack.token_types:
        # A model that knows one type takes both texts of a pair as that.
        x = g.Add(x, g.Gather(dense.weight(types), per_token("types") if types.shape[0] > 1 else 0))
    if isinstance(stack.positions, Learned):
        x = g.Add(x, g.Gather(dense.weight(stack.positions.table), per_token("positions")))
    elif stack.positions:
        kind = stack.positions, stack.max_length, stack.embedding.shape[1]
        table = dense.constant(dense.numbered("sinusoids", kind), lambda: sinusoids(*kind))
        x = g.Add(x, g.Gather(table, per_token("positions")))
    return dense.norm(x, stack.embedding_norm)


def _norm_heads(
    g: Builder, dense: Dense, projected: Value, heads: Heads, query: Norm, key: Norm
) -> Value:
    """Norms every head and then takes the values back, since a Concat would spoil graph replay."""
    counts = heads.count, heads.kv_count, heads.kv_count
    ones = np.ones(heads.size, np.float32)
    gains = dense.constant(
        f"{query.gain.key}/by_head",
        lambda: np.repeat([dense.read(query.gain), dense.read(key.gain), ones], counts, axis=0),
    )
    x = g.Reshape(dense.widen(projected), [0, sum(counts), heads.size])
    normed = g.Mul(g.RMSNormalization(x, ones, epsilon=query.epsilon), gains)
    is_value = np.repeat([False, False, True], counts)[:, None]
    return dense.narrow(g.Reshape(g.Where(is_value, x, normed), [0, sum(counts) * heads.size]))
