"""TokenRangesV1: narrows what each row may choose to two ranges, as timestamps need.

A time is spread over many neighbouring tokens, none of which may be the likeliest. So the second
range competes as a whole: where it is likelier than the first's best token, only it is allowed.
"""

from functools import partial

import numpy as np
import onnx_ir as ir

from octavo.export.operators.builder import INT32, Builder, Value

_NEVER = -1e38


def ranges_input(g: Builder) -> Value:
    """The start and the end of a row's first range, and those of its second."""
    return g.input("ranges", INT32, ["rows", 4])


def narrow_allowed(g: Builder, logits: Value, allowed: Value, vocabulary: int) -> Value:
    """[rows, vocabulary] of 0 and 1."""
    inputs = {"logits": logits, "allowed": allowed, "ranges": ranges_input(g)}
    return g.call("TokenRangesV1", partial(_body, vocabulary), inputs, {})[0]


def within_ranges(
    g: Builder, scores: Value, is_allowed: Value, ranges: Value, vocabulary: int
) -> Value:
    """In operators that a GPU can replay, with no cuDNN."""
    tokens = np.arange(vocabulary, dtype=np.int32)[None]

    def within(column: int) -> Value:
        start, end = (g.columns(ranges, n, n + 1) for n in (column, column + 1))
        return g.And(is_allowed, g.And(g.GreaterOrEqual(tokens, start), g.Less(tokens, end)))

    first, second = within(0), within(2)
    best, _ = g.node("TopK", [g.Where(first, scores, _NEVER), [1]], {}, outputs=2)
    weights = g.Where(second, g.Exp(g.Min(g.Sub(scores, best), 1.0)), 0.0)
    total = g.MatMul(weights, np.ones((vocabulary, 1), np.float32))
    return g.Or(second, g.And(first, g.Not(g.Greater(total, 1.0))))


def _body(vocabulary: int, g: Builder, logits: Value, allowed: Value, ranges: Value) -> list[Value]:
    kept = within_ranges(g, logits, g.Cast(allowed, to=ir.DataType.BOOL), ranges, vocabulary)
    return [g.Cast(kept, to=ir.DataType.UINT8)]
