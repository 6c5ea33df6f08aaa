"""Wires a spec into a bundle's graphs. Tokens are packed: every activation is [tokens, width]."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from octavo.export.builder import FLOAT, INT32, Builder, Value
from octavo.export.cpu_attention import CpuAttention, cpu_layout
from octavo.export.cuda_attention import FusedAttention, StandardAttention, can_fuse, cuda_layout
from octavo.export.dense import Dense
from octavo.export.operators.select import add_selection, add_standard_selection
from octavo.export.stack_attention import StackAttention
from octavo.export.weights_file import WeightsFile
from octavo.model.checkpoint import Checkpoint
from octavo.model.manifest import DEVICES, CacheLayout, Precision
from octavo.model.spec import Stack, Transformer

Attend = type[StackAttention]


@dataclass(frozen=True)
class Graphs:
    spec: Transformer
    checkpoint: Checkpoint
    weights: WeightsFile
    precision: Precision
    on_layer: Callable[[], None]

    @cached_property
    def layout(self) -> CacheLayout:
        choose = cpu_layout if DEVICES[self.precision] == "cpu" else cuda_layout
        return choose(self.spec.decoder, self.precision)

    def build(self) -> Iterator[tuple[str, Builder]]:
        """Each graph, by the name of its file."""
        on_cpu = DEVICES[self.precision] == "cpu"
        plain: Attend = CpuAttention if on_cpu else StandardAttention
        variants = {"": plain}
        if not on_cpu and all(map(can_fuse, self.spec.stacks)):
            variants[".fused"] = FusedAttention
        for suffix, attend in variants.items():
            if self.spec.encoder:
                yield f"encoder{suffix}", self._encoder(self.spec.encoder, attend)
            yield f"decoder{suffix}", self._decoder(attend, selects=on_cpu)
        yield "copy", self._copy(plain)
        if not on_cpu:
            # Apart from the decoder, whose shapes must be few if it is to be replayed.
            yield "select", self._selection(samples=False)
            yield "sample", self._selection(samples=True)

    def _encoder(self, encoder: Stack, attend: Attend) -> Builder:
        """Encodes whole sources, and writes every decoder layer's keys and values for them."""
        g, dense = self._start()
        x = self._stack(g, dense, attend(g, dense, encoder, None), encoder)
        cache = attend(g, dense, self.spec.decoder, self.layout)
        for index, layer in enumerate(self.spec.decoder.layers):
            assert layer.cross_attention
            parts = layer.cross_attention.key, layer.cross_attention.value
            cache.store_source(index, dense.linear(x, parts, norm=encoder.final_norm))
        return g

    def _decoder(self, attend: Attend, selects: bool) -> Builder:
        """One step, for prompt chunks and decode tokens alike."""
        decoder = self.spec.decoder
        g, dense = self._start()
        x = self._stack(g, dense, attend(g, dense, decoder, self.layout), decoder)
        x = g.Gather(x, g.input("rows", INT32, ["rows"]))  # the tokens whose successor is wanted
        logits = dense.widen(dense.linear(x, [self.spec.head], norm=decoder.final_norm))
        g.output(logits, "logits", FLOAT, ["rows", self.spec.vocabulary])
        if selects:
            add_selection(g, logits, self.spec.vocabulary)
        return g

    def _selection(self, samples: bool) -> Builder:
        g, vocabulary = Builder(), self.spec.vocabulary
        add_standard_selection(
            g, g.input("logits", FLOAT, ["rows", vocabulary]), vocabulary, samples
        )
        return g

    def _copy(self, attend: Attend) -> Builder:
        g, dense = self._start()
        cache = attend(g, dense, self.spec.decoder, self.layout)
        for index in range(self.layout.layers):
            cache.copy_pages(index)
        return g

    def _start(self) -> tuple[Builder, Dense]:
        g = Builder()
        return g, Dense(g, self.checkpoint, self.weights, self.precision)

    def _stack(self, g: Builder, dense: Dense, attention: StackAttention, stack: Stack) -> Value:
        """The last layer's output, before the final norm."""
        x = dense.embed(stack.embedding, g.input("tokens", INT32, ["tokens"]))
        for index, layer in enumerate(stack.layers):
            own = layer.attention
            projected = dense.linear(x, [own.query, own.key, own.value], norm=own.norm)
            if stack is self.spec.decoder:
                mixed = attention.attend_past(index, projected, own.window)
            else:
                mixed = attention.attend_whole(projected)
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
