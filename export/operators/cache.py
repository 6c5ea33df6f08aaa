"""WriteCacheV1 and CopyPagesV1, which change a layer's pages in place.

Keys are [pages, heads, head size, 16] and values [pages, heads, 16, head size].
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from octavo.export.operators.builder import INT64, Builder, Value
from octavo.model.spec import Heads

PAGE_SIZE = 16


class Pages(NamedTuple):
    keys: Value
    values: Value


def write_cache(
    g: Builder,
    heads: Heads,
    dtype: ir.DataType,
    pages: Pages,
    projected: Value,  # [tokens, width], ending with the keys and then the values
    slots: Value,  # [tokens]: page * 16 + place in the page
    rotation: Value | None = None,
) -> Pages:
    inputs = pages._asdict() | {"projected": projected, "slots": slots, "rotation": rotation}
    return Pages(*g.call("WriteCacheV1", partial(_write, dtype), inputs, _attributes(heads)))


def copy_pages(g: Builder, heads: Heads, pages: Pages, copies: Value) -> Pages:
    """Each row of `copies` is (from, to, filled). Slots past `filled` are left unspecified.

    No page may be both read and written.
    """
    return Pages(
        *g.call("CopyPagesV1", _copy, pages._asdict() | {"copies": copies}, _attributes(heads))
    )


def rotate(g: Builder, x: Value, rotation: Value | None, size: int) -> Value:
    """Turns x [tokens, heads, size] by rotation [tokens, size]: cosines and then sines."""
    if rotation is None:
        return x
    half = size // 2
    rotation = g.Unsqueeze(rotation, [1])
    cos, sin = g.columns(rotation, 0, half), g.columns(rotation, half)
    a, b = g.columns(x, 0, half), g.columns(x, half)
    turned = g.Sub(g.Mul(a, cos), g.Mul(b, sin)), g.Add(g.Mul(b, cos), g.Mul(a, sin))
    return g.Concat(*turned, axis=2)


def keys_and_values(
    g: Builder, projected: Value, rotation: Value | None, heads: int, size: int
) -> tuple[Value, Value]:
    """Both as [tokens, heads, size], the keys turned."""
    width = heads * size
    keys = g.Reshape(g.columns(projected, -2 * width, -width), [0, heads, size])
    values = g.Reshape(g.columns(projected, -width), [0, heads, size])
    return rotate(g, keys, rotation, size), values


def _attributes(heads: Heads) -> dict[str, int]:
    return {"kv_heads": heads.kv_count, "head_size": heads.size}


def _write(
    dtype: ir.DataType,
    g: Builder,
    keys: Value,
    values: Value,
    projected: Value,
    slots: Value,
    rotation: Value | None,
    *,
    kv_heads: int,
    head_size: int,
) -> list[Value]:
    limit = float(np.finfo(dtype.numpy()).max)
    new_keys, new_values = (
        g.Cast(g.Clip(new, -limit, limit), to=dtype)
        for new in keys_and_values(g, projected, rotation, kv_heads, head_size)
    )
    slots = g.Cast(slots, to=INT64)
    page, place = g.Div(slots, PAGE_SIZE), g.Mod(slots, PAGE_SIZE)

    def indices(grid: tuple[int, ...]) -> Value:
        """(page, *point, place) for each token and each point of the grid."""
        points = np.pad(np.moveaxis(np.indices(grid), 0, -1), [*[(0, 0)] * len(grid), (1, 1)])
        axes = np.eye(len(grid) + 2, dtype=np.int64)
        shape = [-1, *[1] * (len(grid) + 1)]
        ends = g.Mul(g.Reshape(page, shape), axes[0]), g.Mul(g.Reshape(place, shape), axes[-1])
        return g.Add(g.Add(*ends), points)

    return [
        g.ScatterND(keys, indices((kv_heads, head_size)), new_keys),
        g.ScatterND(values, indices((kv_heads,)), new_values),
    ]


def _copy(g: Builder, keys: Value, values: Value, copies: Value, **_: int) -> list[Value]:
    copies = g.Cast(copies, to=INT64)
    sources, targets = g.columns(copies, 0, 1), g.columns(copies, 1, 2)
    return [g.ScatterND(cache, targets, g.GatherND(cache, sources)) for cache in (keys, values)]
