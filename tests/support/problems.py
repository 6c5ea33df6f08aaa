"""Random inputs for each operator, and the graphs that take them."""

import numpy as np
import onnx_ir as ir

from octavo.export.operators.attention import PageTable, paged_attention
from octavo.export.operators.cache import Pages, copy_pages, write_cache
from octavo.export.operators.linear import LinearAttributes, arrange, linear
from octavo.export.operators.quantization import quantize
from support import linear_v1
from support.operators import normal

PAGES = 12


FORMATS = ["v1", "full range", "bounded", "int4"]


def weights_in(form, matrix):
    quantized = linear_v1.quantize(matrix) if form == "v1" else quantize(matrix, form)
    return {name: array for name, array in quantized._asdict().items() if array is not None}


def layer(form, rows, inputs, outputs, extras=(), **attributes):
    rng = np.random.default_rng(rows)
    attributes = LinearAttributes(
        inputs, outputs, epsilon=1e-5, bounded=int(form == "bounded"), **attributes
    )
    gated = bool(attributes.gated)
    channels = outputs * (2 if gated else 1)
    matrix = normal(rng, channels, inputs) / np.float32(inputs**0.5)
    optional = {
        "gain": normal(rng, inputs),
        "shift": normal(rng, inputs),
        "bias": arrange(normal(rng, channels), gated),
        "residual": normal(rng, rows, outputs),
    }
    arrays = {"x": normal(rng, rows, inputs) + 1} | weights_in(form, arrange(matrix, gated))
    operator = linear_v1.linear if form == "v1" else linear
    return (
        lambda g, **values: operator(g, attributes, **values),
        arrays | {k: optional[k] for k in extras},
        matrix,
    )


def inputs(heads, sequences, extras=(), dtype=np.float16):
    rng = np.random.default_rng(0)
    counts, earlier = np.array(sequences).T
    tokens = counts.sum()
    angles = normal(rng, tokens, heads.size // 2)
    optional = {
        "rotation": np.hstack([np.cos(angles), np.sin(angles)]),
        "bias": normal(rng, heads.count, 41),
    }
    return {
        "keys": normal(rng, PAGES, heads.kv_count, heads.size, 16, dtype=dtype),
        "values": normal(rng, PAGES, heads.kv_count, 16, heads.size, dtype=dtype),
        "projected": normal(rng, tokens, (heads.count + 2 * heads.kv_count) * heads.size),
        "offsets": np.array([0, *counts.cumsum()], np.int32),
        "lengths": (counts + earlier).astype(np.int32),
        "table": rng.integers(0, PAGES, (len(counts), 8), np.int32),
        "slots": rng.permutation(PAGES * 16)[:tokens].astype(np.int32),
    } | {name: optional[name] for name in extras}


def paged(heads, **attributes):
    def build(g, keys, values, projected, offsets, lengths, table, slots, **extras):
        pages, table = Pages(keys, values), PageTable(offsets, lengths, table)
        return paged_attention(g, heads, pages, projected, table, **attributes, **extras)

    return build


def write(heads, dtype=np.float16):
    def build(g, keys, values, projected, slots, rotation=None, **_):
        stored = ir.DataType.from_numpy(np.dtype(dtype))
        return write_cache(g, heads, stored, Pages(keys, values), projected, slots, rotation)

    return build


def copy(heads):
    return lambda g, keys, values, copies, **_: copy_pages(g, heads, Pages(keys, values), copies)
