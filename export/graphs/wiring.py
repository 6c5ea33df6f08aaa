"""Wires a spec into a bundle's graphs. Tokens are packed: every activation is [tokens, width]."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from octavo.export.graphs.cpu_attention import CpuAttention, cpu_layout
from octavo.export.graphs.cuda_attention import (
    FusedAttention,
    StandardAttention,
    can_fuse,
    cuda_layout,
)
from octavo.export.graphs.cuda_dense import Bf16DecoderDense, CudaDense, WideDense
from octavo.export.graphs.cuda_selection import selection_graph
from octavo.export.graphs.dense import Dense
from octavo.export.graphs.encoding import Encoding
from octavo.export.graphs.map_attention import MapAttention
from octavo.export.graphs.stack import run_stack
from octavo.export.graphs.stack_attention import StackAttention
from octavo.export.graphs.weights_file import WeightsFile
from octavo.export.operators.builder import FLOAT, INT32, Builder, Value
from octavo.export.operators.select import add_selection
from octavo.model.checkpoint import Checkpoint
from octavo.model.manifest import CacheLayout
from octavo.model.spec import EncoderHead, Linear, Stack, Transformer

Attend = type[StackAttention]


@dataclass(frozen=True)
class Graphs:
    spec: Transformer
    checkpoint: Checkpoint
    weights: WeightsFile
    encoding: Encoding
    on_layer: Callable[[], None]

    @cached_property
    def layout(self) -> CacheLayout | None:
        choose = cpu_layout if self.encoding.device == "cpu" else cuda_layout
        return choose(self.spec.decoder, self.encoding.precision) if self.spec.decoder else None

    def build(self) -> Iterator[tuple[str, Builder]]:
        """Each graph, by the name of its file."""
        encoder, decoder = self.spec.encoder, self.spec.decoder
        on_cpu = self.encoding.device == "cpu"
        plain: Attend = CpuAttention if on_cpu else StandardAttention
        variants = {"": plain}
        if not on_cpu and all(map(can_fuse, self.spec.stacks)):
            variants[".fused"] = FusedAttention
        for suffix, attend in variants.items():
            if encoder:
                yield f"encoder{suffix}", self._encoder(encoder, attend)
            if decoder:
                yield f"decoder{suffix}", self._decoder(decoder, attend, selects=on_cpu)
        if decoder:
            yield "copy", self._copy(decoder, plain)
        if decoder and not on_cpu:
            # Apart from the decoder, whose shapes must be few if it is to be replayed.
            yield "select", selection_graph(self.spec.vocabulary, samples=False)
            yield "sample", selection_graph(self.spec.vocabulary, samples=True)
        yield "attention", self._attention()

    def _encoder(self, encoder: Stack, attend: Attend) -> Builder:
        """Encodes whole texts, into the head's output or into every decoder layer's pages."""
        g, dense = self._start()
        attention = attend(g, dense, encoder, None)
        x = run_stack(g, dense, attention, encoder, self.on_layer)
        if isinstance(head := self.spec.head, EncoderHead):
            x = dense.norm(x, encoder.final_norm)
            x = attention.pool(x, head.pooling) if head.pooling else x
            g.output(_apply_head(g, dense, x, head), "encoded", FLOAT, ["rows", head.task.size])
            return g
        assert self.spec.decoder
        self._store_source(dense, x, attend(g, dense, self.spec.decoder, self.layout))
        return g

    def _store_source(self, dense: Dense, encoded: Value, cache: StackAttention) -> None:
        assert self.spec.encoder and self.spec.decoder
        norm = self.spec.encoder.final_norm
        for index, layer in enumerate(self.spec.decoder.layers):
            assert layer.cross_attention
            parts = layer.cross_attention.key, layer.cross_attention.value
            cache.store_source(index, dense.linear(encoded, parts, norm=norm))

    def _attention(self) -> Builder:
        """Every layer's weights for one input. The graphs that serve have no such output."""
        (g, dense), encoded = self._start(WideDense), None
        if encoder := self.spec.encoder:
            attention = MapAttention(g, dense, encoder, is_decoder=False)
            encoded = run_stack(g, dense, attention, encoder, lambda: None)
        if decoder := self.spec.decoder:
            attention = MapAttention(g, dense, decoder, is_decoder=True)
            if encoded is not None:
                self._store_source(dense, encoded, attention)
            run_stack(g, dense, attention, decoder, lambda: None)
        return g

    def _decoder(self, decoder: Stack, attend: Attend, selects: bool) -> Builder:
        """One step, for prompt chunks and decode tokens alike."""
        assert isinstance(self.spec.head, Linear)
        fuses_norms = self.encoding.precision == "bf16" and Bf16DecoderDense.suits(decoder)
        g, dense = self._start(Bf16DecoderDense if fuses_norms else CudaDense)
        x = run_stack(g, dense, attend(g, dense, decoder, self.layout), decoder, self.on_layer)
        x = g.Gather(x, g.input("rows", INT32, ["rows"]))  # the tokens whose successor is wanted
        logits = dense.logits(x, self.spec.head, decoder.final_norm)
        g.output(logits, "logits", FLOAT, ["rows", self.spec.vocabulary])
        if selects:
            add_selection(g, logits, self.spec.vocabulary)
        return g

    def _copy(self, decoder: Stack, attend: Attend) -> Builder:
        g, dense = self._start()
        cache = attend(g, dense, decoder, self.layout)
        for index in range(len(decoder.layers)):
            cache.copy_pages(index)
        return g

    def _start(self, cuda_kind: type[Dense] = CudaDense) -> tuple[Builder, Dense]:
        g, kind = Builder(), Dense if self.encoding.device == "cpu" else cuda_kind
        return g, kind(g, self.checkpoint, self.weights, self.encoding)


def _apply_head(g: Builder, dense: Dense, x: Value, head: EncoderHead) -> Value:
    for layer, activation in head.layers:
        x = dense.widen(dense.linear(x, [layer], "encoder head"))
        x = {"none": g.Identity, "relu": g.Relu, "tanh": g.Tanh}[activation](x)
    if head.normalizes:
        # Dividing by the root mean square leaves a length of the root of the size.
        size = head.task.size
        x = g.RMSNormalization(x, np.full(size, size**-0.5, np.float32), epsilon=1e-24)
    return x
