"""LinearV2: norm, a product of 8-bit inputs with 8- or 4-bit weights, activation and residual."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from octavo.export.operators.builder import FLOAT, Builder, Value
from octavo.export.operators.norm import normalize
from octavo.export.operators.quantization import (
    GROUP,
    HADAMARD,
    INT4_OFFSET,
    INT8_OFFSET,
    PANEL,
    PEAK,
    SET_LENGTH,
)


@dataclass(frozen=True)
class LinearAttributes:
    inputs: int
    outputs: int
    norm: str = "none"
    epsilon: float = 0.0
    activation: str = "none"
    gated: int = 0
    bounded: int = 0  # see quantization.py


def linear(
    g: Builder,
    attributes: LinearAttributes,
    x: Value,  # [rows, inputs]
    weight: Value,
    scales: Value,
    gain: Value | None = None,
    shift: Value | None = None,
    bias: Value | None = None,
    residual: Value | None = None,
    group_scales: Value | None = None,  # with these, the weights have four bits
) -> Value:
    inputs = dict(x=x, weight=weight, scales=scales, gain=gain, shift=shift, bias=bias)  # noqa: C408
    inputs |= {"residual": residual, "group_scales": group_scales}
    return g.call("LinearV2", _body, inputs, vars(attributes))[0]


def arrange(channels: NDArray[np.float32], gated: bool) -> NDArray[np.float32]:
    """Pads the output channels (axis 0) to whole panels.

    Gated channels arrive as the gates and then what they gate. A panel gets 32 of each.
    """
    parts = channels.reshape(2 if gated else 1, -1, *channels.shape[1:])
    run = PANEL // len(parts)
    if missing := -parts.shape[1] % run:
        parts = np.pad(parts, [(0, 0), (0, missing), *[(0, 0)] * (channels.ndim - 1)])
    runs = parts.reshape(len(parts), -1, run, *channels.shape[1:])
    return runs.swapaxes(0, 1).reshape(-1, *channels.shape[1:])


def activate(g: Builder, x: Value, activation: str) -> Value:
    match activation:
        case "relu":
            return g.Relu(x)
        case "gelu":
            return g.Gelu(x)
        case "gelu_tanh":
            return g.Gelu(x, approximate="tanh")
        case "silu":
            return g.Mul(x, g.Sigmoid(x))
    assert activation == "none"
    return x


def _body(
    g: Builder,
    x: Value,
    weight: Value,
    scales: Value,
    gain: Value | None,
    shift: Value | None,
    bias: Value | None,
    residual: Value | None,
    group_scales: Value | None,
    *,
    inputs: int,
    outputs: int,
    norm: str,
    epsilon: float,
    activation: str,
    gated: int,
    bounded: int,
) -> list[Value]:
    padding = -inputs % GROUP
    x = g.Pad(normalize(g, x, gain, shift, norm, epsilon), [0, 0, 0, padding])
    matrix = g.Reshape(_whole_weights(g, weight, group_scales), [inputs + padding, -1])
    y = g.MatMul(_rotate_and_round(g, x, bounded), g.Mul(matrix, scales))
    return [finish(g, y, bias, residual, outputs, activation, gated)]


def finish(
    g: Builder,
    y: Value,
    bias: Value | None,
    residual: Value | None,
    outputs: int,
    activation: str,
    gated: int,
) -> Value:
    if bias is not None:
        y = g.Add(y, bias)
    if gated:
        panels = g.Reshape(y, [0, -1, PANEL])
        gates = activate(g, g.columns(panels, 0, PANEL // 2), activation)
        y = g.Reshape(g.Mul(gates, g.columns(panels, PANEL // 2)), [0, -1])
    else:
        y = activate(g, y, activation)
    y = g.columns(y, 0, outputs)
    return y if residual is None else g.Add(y, residual)


def _rotate_and_round(g: Builder, x: Value, bounded: int) -> Value:
    rotated = g.MatMul(g.Reshape(x, [0, -1, GROUP]), HADAMARD)
    pairs = g.Reshape(rotated, [0, 0, GROUP // 4, 2, 2])  # [rows, groups, fours, set, pair]
    if bounded:
        set_length = g.Sqrt(g.ReduceMax(g.ReduceSumSquare(pairs, [2, 4]), [3]))
        pair_sum = g.Max(g.ReduceMax(g.ReduceL1(pairs, [4]), [2, 3]), 2e-15)
        size, target = g.Max(set_length, g.Mul(pair_sum, SET_LENGTH / PEAK)), SET_LENGTH
    else:
        size, target = g.Max(g.ReduceMax(g.Abs(pairs), [2, 3, 4]), 1e-30), PEAK
    whole = g.Round(g.Mul(pairs, g.Div(target, size)))
    return g.Reshape(g.Mul(whole, g.Div(size, target)), [0, -1])


def _whole_weights(g: Builder, weight: Value, group_scales: Value | None) -> Value:
    """Before each channel's own scale. Inputs are on the leading axes, and channels on the rest."""
    by_input = g.Transpose(weight, perm=[1, 3, 0, 2])  # [words, 4, panels, 64]
    if group_scales is None:
        return g.Sub(g.Cast(by_input, to=FLOAT), float(INT8_OFFSET))
    both = g.Cast(by_input, to=FLOAT)
    high = g.Floor(g.Div(both, 16.0))
    nibbles = g.Concat(g.Sub(both, g.Mul(high, 16.0)), high, axis=1)
    grouped = g.Reshape(g.Sub(nibbles, float(INT4_OFFSET)), [-1, GROUP, 0, 0])
    scales = g.Transpose(g.Cast(group_scales, to=FLOAT), perm=[1, 0, 2])
    return g.Mul(grouped, g.Unsqueeze(scales, [1]))
