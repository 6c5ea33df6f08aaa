"""Wires a spec into a bundle's graphs. Tokens are packed: every activation is [tokens, width]."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from octavo.export.builder import FLOAT, INT32, Builder, Value
from octavo.export.cpu_attention import CpuAttention
from octavo.export.dense import Dense
from octavo.export.operators.select import add_selection
from octavo.export.weights_file import WeightsFile
from octavo.model.checkpoint import Checkpoint
from octavo.model.manifest import CacheLayout, Precision
from octavo.model.spec import Stack, Transformer


@dataclass(frozen=True)
class Graphs:
    spec: Transformer
    checkpoint: Checkpoint
    weights: WeightsFile
    precision: Precision
    layout: CacheLayout
    on_layer: Callable[[], None]

    def build(self) -> Iterator[tuple[str, ir.Model]]:
        if self.spec.encoder:
            yield "encoder", self._encoder(self.spec.encoder).model("encoder")
        yield "decoder", self._decoder().model("decoder")
        yield "copy", self._copy().model("copy")

    def _encoder(self, encoder: Stack) -> Builder:
        """Encodes whole sources, and writes every decoder layer's keys and values for them."""
        g, dense, attention = self._start(encoder, causal=False)
        x = self._stack(g, dense, attention, encoder)
        cache = CpuAttention(g, dense, self.spec.decoder, True, self.layout)
        for index, layer in enumerate(self.spec.decoder.layers):
            assert layer.cross_attention
            parts = layer.cross_attention.key, layer.cross_attention.value
            cache.store_source(index, dense.linear(x, parts, norm=encoder.final_norm))
        return g

    def _decoder(self) -> Builder:
        """One step, for prompt chunks and decode tokens alike."""
        decoder, head = self.spec.decoder, self.spec.head
        g, dense, attention = self._start(decoder, causal=True)
        x = self._stack(g, dense, attention, decoder)
        x = g.Gather(x, g.input("rows", INT32, ["rows"]))  # the tokens whose successor is wanted
        logits = dense.linear(x, [head], norm=decoder.final_norm)
        vocabulary = head.weight.shape[0]
        g.output(logits, "logits", FLOAT, ["rows", vocabulary])
        add_selection(g, logits, vocabulary)
        return g

    def _copy(self) -> Builder:
        g, _, attention = self._start(self.spec.decoder, causal=True)
        for index in range(self.layout.layers):
            attention.copy_pages(index)
        return g

    def _start(self, stack: Stack, causal: bool) -> tuple[Builder, Dense, CpuAttention]:
        g = Builder()
        dense = Dense(g, self.checkpoint, self.weights, self.precision)
        return g, dense, CpuAttention(g, dense, stack, causal, self.layout)

    def _stack(self, g: Builder, dense: Dense, attention: CpuAttention, stack: Stack) -> Value:
        """The last layer's output, before the final norm."""
        x = dense.embed(stack.embedding, g.input("tokens", INT32, ["tokens"]))
        for index, layer in enumerate(stack.layers):
            own = layer.attention
            projected = dense.linear(x, [own.query, own.key, own.value], norm=own.norm)
            mixed = attention.attend_self(index, projected, own.window)
            x = dense.linear(mixed, [own.output], residual=x)

            if cross := layer.cross_attention:
                queries = dense.linear(x, [cross.query], norm=cross.norm)
                x = dense.linear(
                    attention.attend_source(index, queries), [cross.output], residual=x
                )

            forward = layer.feed_forward
            hidden = dense.linear(
                x,
                [forward.gate, forward.up] if forward.gate else [forward.up],
                norm=forward.norm,
                activation=forward.activation,
                gated=forward.gate is not None,
            )
            x = dense.linear(hidden, [forward.down], residual=x)
            self.on_layer()
        return x
