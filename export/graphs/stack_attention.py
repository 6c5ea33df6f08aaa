"""What the attention of a stack has in common on every device: its cache and its positions."""

from abc import ABC, abstractmethod
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from octavo.export.graphs import positions
from octavo.export.graphs.dense import Dense
from octavo.export.operators.builder import INT32, Builder, Value
from octavo.export.operators.cache import Pages
from octavo.model.manifest import CacheLayout, Pooling, cache_names, written
from octavo.model.spec import Attention, Rotary, Stack


class StackAttention(ABC):
    """One stack in one graph. `projected` is [tokens, queries + keys + values]."""

    def __init__(self, g: Builder, dense: Dense, stack: Stack, layout: CacheLayout | None) -> None:
        """A decoder that generates has a cache. Any other stack takes whole texts."""
        self._g, self._dense, self._stack, self._heads = g, dense, stack, stack.heads
        self._layout = layout
        self.generates = layout is not None
        self._written: dict[int, Pages] = {}
        self._rotations: dict[Rotary, Value] = {}

    @abstractmethod
    def attend_whole(self, projected: Value, part: Attention, causal: bool) -> Value:
        """Attention within each text, with no cache."""

    @abstractmethod
    def pool(self, x: Value, pooling: Pooling) -> Value:
        """An encoder's [tokens, width] to [sequences, width]."""

    @abstractmethod
    def attend_past(self, layer: int, projected: Value, part: Attention) -> Value:
        """Writes the step's keys and values, and then attends to the cache."""

    @abstractmethod
    def attend_source(self, layer: int, queries: Value) -> Value: ...

    @abstractmethod
    def store_source(self, layer: int, projected: Value) -> None:
        """Here `projected` has only keys and values."""

    @abstractmethod
    def copy_pages(self, layer: int) -> None: ...

    def per_token(self, name: str) -> Value:
        """The graph input that has a number for each token."""
        return self._integers(name, "tokens")

    def _integers(self, name: str, *shape: int | str) -> Value:
        return self._g.input(name, INT32, shape)

    @property
    def _cache(self) -> CacheLayout:
        assert self._layout
        return self._layout

    @property
    def _page_type(self) -> ir.DataType:
        return ir.DataType.from_numpy(np.dtype(self._cache.dtype))

    def _pages(self, layer: int) -> Pages:
        shapes, names = self._cache.tensors(), cache_names(layer)
        return Pages(
            *(self._g.input(name, self._page_type, ["pages", *shapes[name]]) for name in names)
        )

    def _publish(self, layer: int, pages: Pages) -> Pages:
        """One node writes a cache tensor, straight into a graph output. Any other copies it."""
        shapes = self._cache.tensors()
        for name, value in zip(cache_names(layer), pages, strict=True):
            self._g.output(value, written(name), self._page_type, ["pages", *shapes[name]])
        self._written[layer] = pages
        return pages

    def _rotation_name(self, rotary: Rotary) -> str:
        return self._dense.numbered("rotation", (rotary, self._stack.max_length))

    def _rotation_table(self, rotary: Rotary) -> NDArray[np.float32]:
        return positions.rotation_table(rotary, self._stack.max_length, self._heads.size)

    def _rotation(self, rotary: Rotary | None) -> Value | None:
        """[tokens, head size]"""
        if rotary and rotary not in self._rotations:
            name, make = self._rotation_name(rotary), partial(self._rotation_table, rotary)
            table = self._dense.constant(name, make)
            self._rotations[rotary] = self._g.Gather(table, self.per_token("positions"))
        return self._rotations[rotary] if rotary else None

    @cached_property
    def _bias(self) -> Value | None:
        """[heads, 2 * reach + 1]"""
        if not (bias := self._stack.relative_bias):
            return None
        return self._dense.constant(
            f"{bias.table.name}/by_distance",
            lambda: positions.bias_by_distance(
                self._dense.read(bias.table), bias.max_distance, self.generates
            ),
        )
