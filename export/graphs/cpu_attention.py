"""Attention and the cache in a CPU bundle, by Octavo's own operators."""

from octavo.export.graphs.stack_attention import StackAttention
from octavo.export.operators.attention import PageTable, packed_attention, paged_attention
from octavo.export.operators.builder import FLOAT, INT64, Builder, Value
from octavo.export.operators.cache import PAGE_SIZE, Pages, copy_pages, write_cache
from octavo.model.manifest import CacheLayout, Pooling, Precision
from octavo.model.spec import Attention, Stack


def cpu_layout(decoder: Stack, precision: Precision) -> CacheLayout:
    heads = decoder.heads
    return CacheLayout(
        dtype="float32" if precision == "fp32" else "float16",
        page_size=PAGE_SIZE,
        layers=len(decoder.layers),
        key_page=(heads.kv_count, heads.size, PAGE_SIZE),
        value_page=(heads.kv_count, PAGE_SIZE, heads.size),
    )


class CpuAttention(StackAttention):
    def attend_whole(self, projected: Value, part: Attention, causal: bool) -> Value:
        offsets, rotation = self._integers("offsets", "offsets"), self._rotation(part.rotary)
        inputs = projected, offsets, rotation, self._bias
        return packed_attention(self._g, self._heads, *inputs, causal=causal, window=part.window)

    def pool(self, x: Value, pooling: Pooling) -> Value:
        g = self._g
        offsets = g.Cast(self._integers("offsets", "offsets"), to=INT64)
        if pooling in ("first", "last"):
            return g.Gather(
                x,
                g.columns(offsets, 0, -1)
                if pooling == "first"
                else g.Sub(g.columns(offsets, 1), 1),
            )

        # One sequence at a time, so that the order of its sum does not depend on the others.
        def reduce(g: Builder, sequence: Value) -> Value:
            start, end = g.Gather(offsets, sequence), g.Gather(offsets, g.Add(sequence, 1))
            rows, count = g.Slice(x, start, end), g.Cast(g.Sub(end, start), to=FLOAT)
            if pooling == "max":
                return g.ReduceMax(rows, [0])
            return g.Div(g.ReduceSum(rows, [0]), count if pooling == "mean" else g.Sqrt(count))

        return g.concatenate_each(g.Sub(g.Size(offsets), 1), self._stack.embedding.shape[1], reduce)

    def attend_past(self, layer: int, projected: Value, part: Attention) -> Value:
        rotation = self._rotation(part.rotary)
        return paged_attention(
            self._g,
            self._heads,
            self._write(layer, projected, rotation),
            projected,
            self._table(""),
            causal=True,
            window=part.window,
            rotation=rotation,
            bias=self._bias,
        )

    def attend_source(self, layer: int, queries: Value) -> Value:
        pages, table = self._written[layer], self._table("source_")
        return paged_attention(self._g, self._heads, pages, queries, table, causal=False)

    def store_source(self, layer: int, projected: Value) -> None:
        self._write(layer, projected, None)

    def copy_pages(self, layer: int) -> None:
        copies = self._integers("copies", "copies", 3)
        self._publish(layer, copy_pages(self._g, self._heads, self._pages(layer), copies))

    def _write(self, layer: int, projected: Value, rotation: Value | None) -> Pages:
        pages, slots = self._pages(layer), self._integers("slots", "tokens")
        return self._publish(
            layer,
            write_cache(self._g, self._heads, self._page_type, pages, projected, slots, rotation),
        )

    def _table(self, prefix: str) -> PageTable:
        return PageTable(
            self._integers(f"{prefix}offsets", f"{prefix}offsets"),
            self._integers(f"{prefix}lengths", f"{prefix}sequences"),
            self._integers(f"{prefix}table", f"{prefix}sequences", f"{prefix}table_width"),
        )
