"""Attention and the cache in a CUDA bundle: by standard operators, and by fused ones.

Pages are [pages, page size, heads, head size]. No node reads a tensor's shape, because ONNX
Runtime would run it on the host. So the backend also supplies each run's `key_positions`.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from octavo.export.graphs.stack_attention import StackAttention
from octavo.export.operators.attention import soft_cap
from octavo.export.operators.builder import CONTRIB, FLOAT, INT64, Value
from octavo.export.operators.cache import Pages, rotate
from octavo.model.manifest import CacheLayout, Pooling, Precision
from octavo.model.spec import Attention, Rotary, Stack

_MASKED = -30_000.0  # finite in fp16, even with a score added


def cuda_layout(decoder: Stack, precision: Precision) -> CacheLayout:
    heads = decoder.heads
    # FlashAttention needs pages of whole tiles. Beams need small ones, since they copy them.
    tile = 256 if heads.size <= 64 else 128 if heads.size <= 128 else 64
    page = (16 if decoder.layers[0].cross_attention else tile, heads.kv_count, heads.size)
    return CacheLayout(
        dtype="bfloat16" if precision == "bf16" else "float16",
        page_size=page[0],
        layers=len(decoder.layers),
        key_page=page,
        value_page=page,
    )


def can_fuse(stack: Stack) -> bool:
    return stack.heads.size % (16 if stack.layers[0].attention.rotary else 8) == 0


class StandardAttention(StackAttention):
    """Each decoder token has its own row of the page table, and gathers its keys."""

    @cached_property
    def _masks(self) -> dict[tuple[str | bool, int | None], Value]:
        """Layers share them."""
        return {}

    def attend_whole(self, projected: Value, part: Attention, causal: bool) -> Value:
        g, width = self._g, self._heads.count * self._heads.size
        padding = self._integers("padding", "sequences", "keys")  # the token in each place
        padded = (g.Gather(each, padding) for each in self._split(projected, part.rotary))
        if (causal, part.window) not in self._masks:
            self._masks[causal, part.window] = self._encoder_mask(causal, part.window)
        mixed = self._attend(*padded, mask=self._masks[causal, part.window])
        return g.Gather(g.Reshape(mixed, [-1, width]), self._integers("unpadding", "tokens"))

    def pool(self, x: Value, pooling: Pooling) -> Value:
        g = self._g
        padding, past = (
            self._integers("padding", "sequences", "keys"),
            self._integers("past", "sequences"),
        )
        first = g.Squeeze(g.columns(padding, 0, 1), [1])
        if pooling in ("first", "last"):
            return g.Gather(x, first if pooling == "first" else g.Add(first, past))
        past = g.Reshape(past, [-1, 1, 1])
        is_padding = g.Greater(g.Reshape(self._integers("key_positions", "keys"), [1, -1, 1]), past)
        if pooling == "max":  # ReduceMax would need cuDNN, which nothing else does
            rows = g.Where(is_padding, float("-inf"), g.Gather(x, padding))
            return g.Squeeze(g.node("TopK", [rows, [1]], {"axis": 1}, outputs=2)[0], [1])
        count = g.Add(g.Cast(past, to=FLOAT), 1.0)
        shares = g.Where(is_padding, 0.0, g.Div(1.0, count if pooling == "mean" else g.Sqrt(count)))
        return g.Squeeze(g.MatMul(g.Transpose(shares, perm=[0, 2, 1]), g.Gather(x, padding)), [1])

    def attend_past(self, layer: int, projected: Value, part: Attention) -> Value:
        queries, keys, values = self._split(projected, part.rotary)
        pages = self._write(layer, keys, values)
        return self._attend_pages(queries, pages, "", part.window)

    def attend_source(self, layer: int, queries: Value) -> Value:
        return self._attend_pages(queries, self._written[layer], "source_", None)

    def store_source(self, layer: int, projected: Value) -> None:
        width = self._heads.kv_count * self._heads.size
        self._write(layer, self._g.columns(projected, 0, width), self._g.columns(projected, width))

    def copy_pages(self, layer: int) -> None:
        g, (sources, targets) = self._g, self._copy_places
        copied = (
            g.ScatterND(cache, targets, g.GatherND(cache, sources)) for cache in self._pages(layer)
        )
        self._publish(layer, Pages(*copied))

    def _attend(self, queries: Value, keys: Value, values: Value, *, mask: Value) -> Value:
        """[batch, queries or keys, width], with a mask of [batch, heads or 1, queries, keys]."""
        g, heads = self._g, self._heads

        def by_head(x: Value, count: int, perm: list[int]) -> Value:
            return g.Transpose(g.Reshape(x, [0, 0, count, heads.size]), perm=perm)

        # The query heads of a group become more queries of their one key head.
        queries = g.Reshape(
            by_head(queries, heads.count, [0, 2, 1, 3]), [0, heads.kv_count, -1, heads.size]
        )
        scores = g.Cast(g.MatMul(queries, by_head(keys, heads.kv_count, [0, 2, 3, 1])), to=FLOAT)
        scores = g.Mul(g.Reshape(scores, [0, heads.count, -1, 0]), heads.scale)
        scores = g.Add(soft_cap(g, scores, heads.score_cap), mask)
        weights = g.Reshape(g.Softmax(scores, axis=3), [0, heads.kv_count, -1, 0])
        mixed = g.MatMul(self._dense.narrow(weights), by_head(values, heads.kv_count, [0, 2, 1, 3]))
        mixed = g.Transpose(g.Reshape(mixed, [0, heads.count, -1, heads.size]), perm=[0, 2, 1, 3])
        return g.Reshape(mixed, [0, 0, heads.count * heads.size])

    def _attend_pages(self, queries: Value, pages: Pages, prefix: str, window: int | None) -> Value:
        g, heads = self._g, self._heads
        table = self._integers(f"{prefix}table", "tokens", f"{prefix}table_width")
        gathered = (
            g.Reshape(g.Gather(cache, table), [0, -1, heads.kv_count * heads.size])
            for cache in pages
        )
        if (prefix, window) not in self._masks:
            self._masks[prefix, window] = self._decoder_mask(prefix, window)
        mixed = self._attend(g.Unsqueeze(queries, [1]), *gathered, mask=self._masks[prefix, window])
        return g.Squeeze(mixed, [1])

    def _split(self, projected: Value, rotary: Rotary | None) -> list[Value]:
        """Queries, keys and values, the first two turned by their positions."""
        g, heads, rotation = self._g, self._heads, self._rotation(rotary)
        first, second = heads.count * heads.size, (heads.count + heads.kv_count) * heads.size
        if rotation is None and heads.count == heads.kv_count:  # unequal parts spoil replay
            return list(g.node("Split", [projected], {"axis": 1, "num_outputs": 3}, outputs=3))
        turned = projected
        if rotation is not None:
            by_head = g.Reshape(
                g.Cast(g.columns(projected, 0, second), to=FLOAT), [0, -1, heads.size]
            )
            turned = self._dense.narrow(
                g.Reshape(rotate(g, by_head, rotation, heads.size), [0, second])
            )
        return [
            g.columns(turned, 0, first),
            g.columns(turned, first, second),
            g.columns(projected, second),
        ]

    @cached_property
    def _places(self) -> Value:
        return self._by_head(self._g.input("places", INT64, ["tokens", 2]))

    def _by_head(self, places: Value) -> Value:
        """Pairs of page and slot as [pairs, heads, 3]. ScatterND has a thread for each index."""
        g, heads = self._g, np.arange(self._heads.kv_count)
        triples = g.Mul(g.Gather(places, [[0, 1, 1]], axis=1), [1, 1, 0])
        return g.Add(triples, np.stack([0 * heads, 0 * heads, heads], axis=1))

    @cached_property
    def _copy_places(self) -> tuple[Value, Value]:
        sources, targets = (self._g.input(name, INT64, ["slots", 2]) for name in ("from", "to"))
        return sources, self._by_head(targets)

    def _write(self, layer: int, *new: Value) -> Pages:
        g, shape = self._g, [0, self._heads.kv_count, self._heads.size]
        places, pairs = self._places, zip(self._pages(layer), new, strict=True)
        return self._publish(
            layer, Pages(*(g.ScatterND(cache, places, g.Reshape(x, shape)) for cache, x in pairs))
        )

    def _decoder_mask(self, prefix: str, window: int | None) -> Value:
        """[tokens, heads or 1, 1, keys]. `past` is the position of the last key that each sees."""
        g = self._g
        last = g.Reshape(self._integers(f"{prefix}past", "tokens"), [-1, 1, 1])
        distance = g.Sub(self._integers(f"{prefix}key_positions", f"{prefix}keys"), last)
        scores = np.zeros((), np.float32) if prefix else self._biases(distance)
        return self._mask(distance, scores, window)

    def _encoder_mask(self, causal: bool, window: int | None) -> Value:
        """[sequences, heads or 1, keys, keys]"""
        g = self._g
        keys = self._integers("key_positions", "keys")
        distance = g.Sub(keys, g.Reshape(keys, [1, -1, 1]))
        last = g.Reshape(self._integers("past", "sequences"), [-1, 1, 1])
        scores = self._biases(distance)
        if causal:
            scores = self._mask(distance, scores, window)
        elif window:  # as if each query stood at its window's far end
            shifted = g.Sub(distance, np.array(window - 1, np.int32))
            scores = self._mask(shifted, scores, 2 * window - 1)
        return self._mask(g.Sub(keys, last), scores, None)

    def _biases(self, distance: Value) -> Value:
        """[batch, queries, keys] to [batch, heads or 1, queries, keys]."""
        g, bias = self._g, self._stack.relative_bias
        if not bias:
            return g.Unsqueeze(g.Mul(g.Cast(distance, to=FLOAT), 0.0), [1])
        reach = np.array(bias.max_distance, np.int32)
        index = g.Add(g.Min(g.Max(distance, np.array(-reach)), reach), reach)
        return g.Transpose(g.Gather(self._bias, index, axis=1), perm=[1, 0, 2, 3])

    def _mask(
        self, beyond: Value, biases: Value | NDArray[np.float32], window: int | None
    ) -> Value:
        """`beyond` is [batch, queries or 1, keys]: how far each key is past the last in sight."""
        g = self._g
        beyond = g.Unsqueeze(beyond, [1])
        mask = g.Where(g.Greater(beyond, np.array(0, np.int32)), _MASKED, biases)
        return (
            g.Where(g.Greater(beyond, np.array(-window, np.int32)), mask, _MASKED)
            if window
            else mask
        )


class FusedAttention(StandardAttention):
    """`PagedAttention` wherever there is a cache and no bias, and `Attention` elsewhere."""

    def attend_past(self, layer: int, projected: Value, part: Attention) -> Value:
        if self._bias is not None:
            return super().attend_past(layer, projected, part)
        inputs, scale = {0: projected}, self._heads.scale
        if rotary := part.rotary:
            if 2 * len(rotary.frequencies) == self._heads.size:  # 16 bits hold it best below 1
                scale, rotary = scale * rotary.amplitude**2, replace(rotary, amplitude=1.0)
            inputs |= {8: self._turns(rotary, 0), 9: self._turns(rotary, 1)}
        attributes = {"do_rotary": int(8 in inputs), "local_window_size": part.window or -1}
        settings = attributes | {"scale": scale}
        mixed, *pages = self._paged(self._pages(layer), "", inputs, settings, outputs=3)
        self._publish(layer, Pages(*pages))
        return mixed

    def attend_source(self, layer: int, queries: Value) -> Value:
        """Each token is a sequence of one that stands at its source's last key, unwritten."""
        # The operator wants keys and values all the same, and the queries have their shape.
        inputs = {0: queries, 1: queries, 2: queries, 10: self._integers("no_slots", "tokens")}
        return self._paged(self._written[layer], "source_", inputs, {}, outputs=1)[0]

    def _attend(self, queries: Value, keys: Value, values: Value, *, mask: Value) -> Value:
        heads = self._heads
        if heads.score_cap:  # the operator would cap the mask too
            return super()._attend(queries, keys, values, mask=mask)
        return self._g.Attention(
            queries,
            keys,
            values,
            self._dense.narrow(mask),
            q_num_heads=heads.count,
            kv_num_heads=heads.kv_count,
            scale=heads.scale,
        )

    def _paged(
        self,
        pages: Pages,
        prefix: str,
        inputs: dict[int, Value],
        attributes: Mapping[str, float],
        outputs: int,
    ) -> list[Value]:
        heads = self._heads
        rows = "tokens" if self._stack.layers[0].cross_attention else "sequences"
        inputs |= {
            3: pages.keys,
            4: pages.values,
            5: self._integers("offsets", "offsets"),
            6: self._integers(f"{prefix}past", rows),
            7: self._integers(f"{prefix}table", rows, f"{prefix}table_width"),
            16: self._integers(f"{prefix}bounds", 3),  # on the host: of the queries and keys
        }
        sizes = {"num_heads": heads.count, "kv_num_heads": heads.kv_count, "scale": heads.scale}
        sizes |= {"softcap": heads.score_cap} if heads.score_cap else {}
        ordered = [inputs.get(index) for index in range(17)]
        return list(
            self._g.node("PagedAttention", ordered, {**sizes, **attributes}, outputs, CONTRIB)
        )

    def _turns(self, rotary: Rotary, half: int) -> Value:
        """The cosines or the sines, [positions, head size / 2]."""
        return self._dense.narrow_constant(
            f"{self._rotation_name(rotary)}/{half}",
            lambda: np.hsplit(self._rotation_table(rotary), 2)[half],
        )
