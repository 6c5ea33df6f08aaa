"""LinearV1: norm, an int8 matrix product, activation and residual in one node."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from octavo.export.operators.builder import FLOAT, Builder, Value

PANEL = 64  # output channels stored together
GROUP = 64  # input channels that share an activation scale
_OFFSET = 128  # weights are stored unsigned, as VNNI wants one of its operands


@dataclass(frozen=True)
class LinearAttributes:
    inputs: int
    outputs: int
    norm: str = "none"
    epsilon: float = 0.0
    activation: str = "none"
    gated: int = 0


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
) -> Value:
    inputs = dict(x=x, weight=weight, scales=scales, gain=gain, shift=shift, bias=bias)  # noqa: C408
    return g.call("LinearV1", _body, inputs | {"residual": residual}, vars(attributes))[0]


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


def smoothing_factors(matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    """SmoothQuant scaling: what to divide each input's weights by, and multiply the input by.

    A few inputs with large weights would set every channel's scale. Half of their excess moves to
    the activations, whose scales are finer. The factors come from the weights alone.
    """
    peaks = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
    factors: NDArray[np.float32] = np.sqrt(np.maximum(peaks / (np.median(peaks) or np.inf), 1))
    return factors


def quantize(
    matrix: NDArray[np.float32], divisors: NDArray[np.float32] | float = 1
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Arranged [channels, inputs] to weights [panels, inputs / 4, 64, 4] and a scale a channel."""
    channels, inputs = matrix.shape
    scales = np.empty(channels, np.float32)
    whole = np.full((channels, inputs + -inputs % GROUP), _OFFSET, np.uint8)
    for start in range(0, channels, 16 * PANEL):  # in slices, to bound the temporaries
        rows = slice(start, start + 16 * PANEL)
        divided = matrix[rows] / divisors
        scales[rows] = np.maximum(np.abs(divided).max(axis=1), 1e-30) / 127
        whole[rows, :inputs] = np.rint(divided / scales[rows, None]) + _OFFSET
    return whole.reshape(channels // PANEL, PANEL, -1, 4).swapaxes(1, 2), scales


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
    *,
    inputs: int,
    outputs: int,
    norm: str,
    epsilon: float,
    activation: str,
    gated: int,
) -> list[Value]:
    if norm == "layer":
        x = g.Sub(x, g.ReduceMean(x, [1]))
    if norm != "none":
        x = g.Mul(x, g.Reciprocal(g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [1]), epsilon))))
    if gain is not None:
        x = g.Mul(x, gain)
    if shift is not None:
        x = g.Add(x, shift)

    padding = -inputs % GROUP
    groups = g.Reshape(g.Pad(x, [0, 0, 0, padding]), [0, -1, GROUP])
    peak = g.Max(g.ReduceMax(g.Abs(groups), [2]), 1e-30)
    rounded = g.Mul(g.Round(g.Mul(groups, g.Div(127.0, peak))), g.Div(peak, 127.0))
    signed = g.Sub(g.Cast(g.Transpose(weight, perm=[1, 3, 0, 2]), to=FLOAT), float(_OFFSET))
    matrix = g.Mul(g.Reshape(signed, [inputs + padding, -1]), scales)
    y = g.MatMul(g.Reshape(rounded, [0, -1]), matrix)
    if bias is not None:
        y = g.Add(y, bias)

    if gated:
        panels = g.Reshape(y, [0, -1, PANEL])
        gates = activate(g, g.columns(panels, 0, PANEL // 2), activation)
        y = g.Reshape(g.Mul(gates, g.columns(panels, PANEL // 2)), [0, -1])
    else:
        y = activate(g, y, activation)
    y = g.columns(y, 0, outputs)
    return [y if residual is None else g.Add(y, residual)]
