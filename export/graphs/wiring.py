"""Wires a spec into a bundle's graphs. Tokens are packed: every activation is [tokens, width]."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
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
from octavo.export.operators.attention import soft_cap
from octavo.export.operators.builder import FLOAT, INT32, Builder, Value
from octavo.export.operators.linear import activate
from octavo.export.operators.select import add_selection
from octavo.model.checkpoint import Checkpoint
from octavo.model.manifest import CacheLayout
from octavo.model.spec import EncoderHead, HeadLayer, Linear, MaskedHead, Stack, Transformer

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
        return (
            choose(decoder, self.encoding.precision) if (decoder := self.spec.generator) else None
        )

    def build(self) -> Iterator[tuple[str, Builder]]:
        """Each graph, by the name of its file."""
        encoder, decoder = self.spec.encoder, self.spec.generator
        on_cpu, hears = self.encoding.device == "cpu", bool(self.spec.mel_bands)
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
            for name, samples in (("select", False), ("sample", True)):
                yield name, selection_graph(self.spec.vocabulary, samples, takes_ranges=hears)
        if encoder and isinstance(head := self.spec.head, EncoderHead) and head.masked:
            yield "fill", self._fill(head.masked)
        if not hears:
            yield "attention", self._attention()

    def _encoder(self, encoder: Stack, attend: Attend) -> Builder:
        """Encodes whole texts, into the head's output or into every decoder layer's pages."""
        g, dense = self._start()
        attention = attend(g, dense, encoder, None)
        x = run_stack(g, dense, attention, encoder, self.on_layer)
        if isinstance(head := self.spec.head, EncoderHead):
            x, width = dense.norm(x, encoder.final_norm), encoder.embedding.shape[1]
            if head.masked:
                g.output(g.Identity(x), "hidden", FLOAT, ["tokens", width])
            if head.start_token is not None:
                x = self._read_again(g, dense, attend, x, head.start_token)
            x = attention.pool(x, head.task.pooling) if head.task.pooling else x
            x = _apply_head(g, dense, x, width, head)
            g.output(x, "encoded", FLOAT, ["rows", head.task.size])
            return g
        assert self.spec.decoder
        self._store_source(dense, x, attend(g, dense, self.spec.decoder, self.layout))
        return g

    def _read_again(
        self, g: Builder, dense: Dense, attend: Attend, encoded: Value, start_token: int
    ) -> Value:
        """The decoder's rows for each text, which it is fed one place late."""
        assert self.spec.decoder
        decoder = replace(self.spec.decoder, is_causal=True)
        attention = attend(g, dense, decoder, None)
        tokens, positions = map(attention.per_token, ("tokens", "positions"))
        earlier = g.Concat(g.columns(tokens, -1), g.columns(tokens, 0, -1), axis=0)
        is_later = g.Greater(positions, np.array(0, np.int32))
        fed = g.Where(is_later, earlier, np.array(start_token, np.int32))
        x = run_stack(g, dense, attention, decoder, self.on_layer, fed, encoded)
        return dense.norm(x, decoder.final_norm)

    def _fill(self, head: MaskedHead) -> Builder:
        """Apart from the encoder, so that embedding pays nothing for it."""
        (g, dense), (vocabulary, width) = self._start(), head.output.weight.shape
        x = g.Gather(g.input("hidden", FLOAT, ["tokens", width]), g.input("rows", INT32, ["rows"]))
        logits = dense.logits(_apply_layer(g, dense, x, head.transform), head.output, None)
        g.output(logits, "logits", FLOAT, ["rows", vocabulary])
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
        if decoder := self.spec.generator:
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
        logits = soft_cap(g, logits, self.spec.logit_cap)
        g.output(logits, "logits", FLOAT, ["rows", self.spec.vocabulary])
        if selects:
            add_selection(g, logits, self.spec.vocabulary, takes_ranges=bool(self.spec.mel_bands))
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


def _apply_head(g: Builder, dense: Dense, x: Value, width: int, head: EncoderHead) -> Value:
    for layer in head.layers:
        x = _apply_layer(g, dense, x, layer)
    size = head.layers[-1].linear.weight.shape[0] if head.layers else width
    if head.normalizes:
        # Dividing by the root mean square leaves a length of the root of the size.
        x = g.RMSNormalization(x, np.full(size, size**-0.5, np.float32), epsilon=1e-24)
    return x if size == head.task.size else g.columns(x, 0, head.task.size)


def _apply_layer(g: Builder, dense: Dense, x: Value, layer: HeadLayer) -> Value:
    x = dense.widen(dense.linear(x, [layer.linear], "encoder head"))
    x = g.Tanh(x) if layer.activation == "tanh" else activate(g, x, layer.activation)
    return dense.norm(x, layer.norm)
