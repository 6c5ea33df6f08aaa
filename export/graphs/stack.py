"""The layers of an encoder or a decoder."""

from collections.abc import Callable

import numpy as np

from octavo.export.graphs.dense import Dense
from octavo.export.graphs.positions import sinusoids
from octavo.export.graphs.stack_attention import StackAttention
from octavo.export.operators.builder import Builder, Value
from octavo.model.errors import CheckpointError
from octavo.model.spec import Heads, Learned, Linear, Norm, Sinusoidal, Stack


def run_stack(
    g: Builder, dense: Dense, attention: StackAttention, stack: Stack, on_layer: Callable[[], None]
) -> Value:
    """The last layer's output, before the final norm."""
    _refuse_inexpressible(stack, attention.is_causal)

    def before(norm: Norm) -> Norm | None:
        return norm if stack.norm_first else None

    def add(x: Value, inner: Value, output: Linear, norm: Norm) -> Value:
        x = dense.linear(inner, [output], residual=x)
        return x if stack.norm_first else dense.norm(x, norm)

    x = _embed(g, dense, stack, attention.per_token)
    for index, layer in enumerate(stack.layers):
        own = layer.attention
        projected = dense.linear(
            x, [own.query, own.key, own.value], "attention input", norm=before(own.norm)
        )
        if own.head_norms:
            projected = _norm_heads(g, dense, projected, stack.heads, *own.head_norms)
        mixed = (
            attention.attend_past(index, projected, own.window)
            if attention.is_causal
            else attention.attend_whole(projected)
        )
        x = add(x, mixed, own.output, own.norm)

        if cross := layer.cross_attention:
            queries = dense.linear(x, [cross.query], norm=before(cross.norm))
            x = add(x, attention.attend_source(index, queries), cross.output, cross.norm)

        forward = layer.feed_forward
        hidden = dense.linear(
            x,
            [forward.gate, forward.up] if forward.gate else [forward.up],
            norm=before(forward.norm),
            activation=forward.activation,
            gated=forward.gate is not None,
        )
        x = add(x, hidden, forward.down, forward.norm)
        on_layer()
    return x


def _refuse_inexpressible(stack: Stack, is_causal: bool) -> None:
    """The spec can say these, and no graph here computes them."""
    for layer in stack.layers:
        cross = layer.cross_attention
        found = {
            "A sliding window in an encoder": layer.attention.window and not is_causal,
            "A sliding window in cross-attention": cross and cross.window,
            "A norm on the heads of cross-attention": cross and cross.head_norms,
        }
        for feature, is_present in found.items():
            if is_present:
                raise CheckpointError(f"{feature} is not supported")


def _embed(g: Builder, dense: Dense, stack: Stack, per_token: Callable[[str], Value]) -> Value:
    x = dense.embed(stack.embedding, per_token("tokens"))
    if stack.embedding_scale != 1:
        x = g.Mul(x, stack.embedding_scale)
    if types := stack.token_types:
        # A model that knows one type takes both texts of a pair as that.
        x = g.Add(x, g.Gather(dense.weight(types), per_token("types") if types.shape[0] > 1 else 0))
    if isinstance(stack.positions, Learned):
        x = g.Add(x, g.Gather(dense.weight(stack.positions.table), per_token("positions")))
    elif isinstance(stack.positions, Sinusoidal):
        shape, interleaved = (
            (stack.max_length, stack.embedding.shape[1]),
            stack.positions.interleaved,
        )
        table = dense.constant(
            f"sinusoids{shape}{interleaved}", lambda: sinusoids(*shape, interleaved)
        )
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
