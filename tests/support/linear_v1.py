"""LinearV1, which export no longer writes. Released bundles hold this body, and need its kernel."""

import numpy as np

from octavo.export.operators.builder import FLOAT
from octavo.export.operators.linear import finish
from octavo.export.operators.norm import normalize
from octavo.export.operators.quantization import GROUP, INT8_OFFSET, PANEL, Quantized


def linear(g, attributes, x, weight, scales, gain=None, shift=None, bias=None, residual=None):
    inputs = {"x": x, "weight": weight, "scales": scales, "gain": gain, "shift": shift}
    inputs |= {"bias": bias, "residual": residual}
    settings = {name: value for name, value in vars(attributes).items() if name != "bounded"}
    return g.call("LinearV1", _body, inputs, settings)[0]


def quantize(matrix):
    scales = np.maximum(np.abs(matrix).max(axis=1), 1e-30) / 127
    whole = np.pad(np.rint(matrix / scales[:, None]), [(0, 0), (0, -matrix.shape[1] % GROUP)])
    stored = (whole + INT8_OFFSET).astype(np.uint8).reshape(len(matrix) // PANEL, PANEL, -1, 4)
    return Quantized(stored.swapaxes(1, 2).copy(), scales)


def _body(g, x, weight, scales, gain, shift, bias, residual, *, inputs, norm, epsilon, **rest):
    padding = -inputs % GROUP
    x = g.Pad(normalize(g, x, gain, shift, norm, epsilon), [0, 0, 0, padding])
    groups = g.Reshape(x, [0, -1, GROUP])
    peak = g.Max(g.ReduceMax(g.Abs(groups), [2]), 1e-30)
    rounded = g.Mul(g.Round(g.Mul(groups, g.Div(127.0, peak))), g.Div(peak, 127.0))
    signed = g.Sub(g.Cast(g.Transpose(weight, perm=[1, 3, 0, 2]), to=FLOAT), float(INT8_OFFSET))
    matrix = g.Mul(g.Reshape(signed, [inputs + padding, -1]), scales)
    return [finish(g, g.MatMul(g.Reshape(rounded, [0, -1]), matrix), bias, residual, **rest)]
