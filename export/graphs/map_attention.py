"""Attention in the attention-map graph: over one whole input, with the weights as outputs."""

from octavo.export.graphs.dense import Dense
from octavo.export.graphs.stack_attention import StackAttention
from octavo.export.operators.attention import attention_weights, mix_values
from octavo.export.operators.builder import FLOAT, INT32, Builder, Value
from octavo.export.operators.cache import keys_and_values, rotate
from octavo.model.manifest import MapKind, Pooling, map_name
from octavo.model.spec import Attention, Stack


class MapAttention(StackAttention):
    """A decoder's tokens and positions are inputs of their own, so one graph has both stacks."""

    def __init__(self, g: Builder, dense: Dense, stack: Stack, is_decoder: bool) -> None:
        super().__init__(g, dense, stack, None)
        self.generates = is_decoder
        self._sources: dict[int, Value] = {}
        self._layers_done = 0

    def per_token(self, name: str) -> Value:
        side = "decoder" if self.generates else "encoder"
        return self._g.input(f"{side}_{name}", INT32, [f"{side}_tokens"])

    def attend_whole(self, projected: Value, part: Attention, causal: bool) -> Value:
        self._layers_done += 1
        return self._attend("encoder", self._layers_done - 1, projected, projected, part, causal)

    def attend_past(self, layer: int, projected: Value, part: Attention) -> Value:
        return self._attend("decoder", layer, projected, projected, part, causal=True)

    def attend_source(self, layer: int, queries: Value) -> Value:
        return self._attend("cross", layer, queries, self._sources[layer])

    def store_source(self, layer: int, projected: Value) -> None:
        self._sources[layer] = projected

    def pool(self, x: Value, pooling: Pooling) -> Value:
        raise AssertionError("the graph ends at the last layer")

    def copy_pages(self, layer: int) -> None:
        raise AssertionError("it has no pages")

    def _attend(
        self,
        kind: MapKind,
        layer: int,
        asking: Value,
        seen: Value,
        part: Attention | None = None,  # of self-attention
        causal: bool = False,
    ) -> Value:
        g, heads = self._g, self._heads
        rotation, bias = (self._rotation(part.rotary), self._bias) if part else (None, None)
        width = heads.count * heads.size
        queries = g.Reshape(g.columns(asking, 0, width), [0, heads.count, heads.size])
        shared = [head // (heads.count // heads.kv_count) for head in range(heads.count)]
        keys, values = (
            g.Gather(x, shared, axis=1)
            for x in keys_and_values(g, seen, rotation, heads.kv_count, heads.size)
        )
        queries, window = rotate(g, queries, rotation, heads.size), (part and part.window) or 0
        weights = attention_weights(
            g, queries, keys, bias, heads.scale, causal, window, heads.score_cap
        )
        columns = f"{'decoder' if kind == 'decoder' else 'encoder'}_tokens"
        rows = f"{'decoder' if self.generates else 'encoder'}_tokens"
        g.output(weights, map_name(kind, layer), FLOAT, [heads.count, rows, columns])
        return mix_values(g, weights, values, width)
