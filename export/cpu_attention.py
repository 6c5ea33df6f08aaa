"""Attention and the cache in a CPU bundle's graphs."""

from functools import cached_property

import numpy as np
import onnx_ir as ir

from octavo.export import positions
from octavo.export.builder import INT32, Builder, Value
from octavo.export.dense import Dense
from octavo.export.operators.attention import PageTable, packed_attention, paged_attention
from octavo.export.operators.cache import PAGE_SIZE, Pages, copy_pages, write_cache
from octavo.model.manifest import CacheLayout, Precision, cache_names, written
from octavo.model.spec import RelativeBias, Rotary, Stack


def cache_layout(decoder: Stack, precision: Precision) -> CacheLayout:
    heads = decoder.heads
    return CacheLayout(
        dtype="float32" if precision == "fp32" else "float16",
        page_size=PAGE_SIZE,
        layers=len(decoder.layers),
        key_page=(heads.kv_count, heads.size, PAGE_SIZE),
        value_page=(heads.kv_count, PAGE_SIZE, heads.size),
    )


class CpuAttention:
    """The attention of one stack in one graph."""

    def __init__(self, g: Builder, dense: Dense, stack: Stack, causal: bool, layout: CacheLayout):
        self._g, self._dense, self._stack = g, dense, stack
        self._causal = causal
        self._layout = layout
        self._dtype = ir.DataType.from_numpy(np.dtype(layout.dtype))
        self._written: dict[int, Pages] = {}

    def attend_self(self, layer: int, projected: Value, window: int | None) -> Value:
        """`projected` is [tokens, queries + keys + values]."""
        g, heads = self._g, self._stack.heads
        if not self._causal:
            offsets = g.input("offsets", INT32, ["offsets"])
            return packed_attention(g, heads, projected, offsets, self._rotation, self._bias)
        self._write(layer, projected, self._rotation)
        return paged_attention(
            g,
            heads,
            self._written[layer],
            projected,
            self._table(""),
            causal=True,
            window=window,
            rotation=self._rotation,
            bias=self._bias,
        )

    def attend_source(self, layer: int, queries: Value) -> Value:
        pages, table = self._written[layer], self._table("source_")
        return paged_attention(self._g, self._stack.heads, pages, queries, table, causal=False)

    def store_source(self, layer: int, projected: Value) -> None:
        """`projected` is [tokens, keys + values]."""
        self._write(layer, projected, None)

    def copy_pages(self, layer: int) -> None:
        copies = self._g.input("copies", INT32, ["copies", 3])
        self._publish(layer, copy_pages(self._g, self._stack.heads, self._pages(layer), copies))

    def _write(self, layer: int, projected: Value, rotation: Value | None) -> None:
        g, heads = self._g, self._stack.heads
        slots = g.input("slots", INT32, ["tokens"])
        pages = write_cache(g, heads, self._dtype, self._pages(layer), projected, slots, rotation)
        self._publish(layer, pages)

    def _pages(self, layer: int) -> Pages:
        shapes = self._layout.tensors()
        names = cache_names(layer)
        return Pages(
            *(self._g.input(name, self._dtype, ["pages", *shapes[name]]) for name in names)
        )

    def _publish(self, layer: int, pages: Pages) -> None:
        """One node writes a cache tensor, straight into a graph output. Other ways copy it."""
        shapes = self._layout.tensors()
        for name, value in zip(cache_names(layer), pages, strict=True):
            self._g.output(value, written(name), self._dtype, ["pages", *shapes[name]])
        self._written[layer] = pages

    def _table(self, prefix: str) -> PageTable:
        return PageTable(
            self._g.input(f"{prefix}offsets", INT32, [f"{prefix}offsets"]),
            self._g.input(f"{prefix}lengths", INT32, [f"{prefix}sequences"]),
            self._g.input(f"{prefix}table", INT32, [f"{prefix}sequences", f"{prefix}table_width"]),
        )

    @cached_property
    def _rotation(self) -> Value | None:
        rotary, length = self._stack.positions, self._stack.max_length
        if not isinstance(rotary, Rotary):
            return None
        table = self._dense.constant("rotation", lambda: positions.rotation_table(rotary, length))
        return self._g.Gather(table, self._g.input("positions", INT32, ["tokens"]))

    @cached_property
    def _bias(self) -> Value | None:
        bias = self._stack.positions
        if not isinstance(bias, RelativeBias):
            return None
        return self._dense.constant(
            f"{bias.table.name}/by_distance",
            lambda: positions.bias_by_distance(
                self._dense.read(bias.table), bias.max_distance, self._causal
            ),
        )
