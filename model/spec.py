"""A neutral description of a Transformer. Families fill it in and the exporter reads it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Literal

from octavo.model.manifest import EncoderTask

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
Pooling = Literal["first", "last", "mean", "max", "mean_sqrt"]


@dataclass(frozen=True)
class Weight:
    """A tensor of the checkpoint, by name. Nothing is read until the exporter asks."""

    name: str
    shape: tuple[int, ...]
    scale: float = 1.0
    stored_shape: tuple[int, ...] | None = None  # where this is a view of the tensor
    transposed: bool = False
    first_row: int = 0

    @property
    def key(self) -> str:
        return f"{self.name}[{self.first_row}:]" if self.first_row else self.name

    def transpose(self) -> "Weight":
        return replace(self, shape=self.shape[::-1], stored_shape=self.shape, transposed=True)

    def rows(self, first: int, count: int) -> "Weight":
        stored = self.stored_shape or self.shape
        return replace(self, shape=(count, *self.shape[1:]), stored_shape=stored, first_row=first)


@dataclass(frozen=True)
class Linear:
    weight: Weight  # [outputs, inputs]
    bias: Weight | None = None

    @classmethod
    def named(cls, name: str, outputs: int, inputs: int, biased: bool = True) -> "Linear":
        """As PyTorch stores one."""
        bias = Weight(f"{name}.bias", (outputs,)) if biased else None
        return cls(Weight(f"{name}.weight", (outputs, inputs)), bias)


@dataclass(frozen=True)
class Norm:
    kind: Literal["rms", "layer"]
    epsilon: float
    gain: Weight
    shift: Weight | None = None

    @classmethod
    def layer(cls, name: str, width: int, epsilon: float) -> "Norm":
        return cls(
            "layer", epsilon, Weight(f"{name}.weight", (width,)), Weight(f"{name}.bias", (width,))
        )


@dataclass(frozen=True)
class Heads:
    count: int
    kv_count: int
    size: int
    scale: float  # of the scores

    @classmethod
    def dividing(cls, width: int, count: int) -> "Heads":
        return cls(count, count, width // count, scale=(width // count) ** -0.5)


@dataclass(frozen=True)
class Attention:
    norm: Norm
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    window: int | None = None  # the most keys that a query sees, its own included
    head_norms: tuple[Norm, Norm] | None = None  # RMS, of each query head and each key head


@dataclass(frozen=True)
class FeedForward:
    """down(activation(up(x))), or with a gate, down(activation(gate(x)) * up(x))."""

    norm: Norm
    activation: Activation
    up: Linear
    down: Linear
    gate: Linear | None = None


@dataclass(frozen=True)
class Layer:
    attention: Attention
    feed_forward: FeedForward
    cross_attention: Attention | None = None


@dataclass(frozen=True)
class RelativeBias:
    """T5's bias on scores: exact buckets for near keys, logarithmic ones up to `max_distance`."""

    table: Weight  # [buckets, heads]
    max_distance: int


@dataclass(frozen=True)
class Rotary:
    """Channel i of a head turns with channel i + size / 2, by position * frequencies[i]."""

    frequencies: tuple[float, ...]


@dataclass(frozen=True)
class Learned:
    table: Weight  # [positions, width], added to the embedding


@dataclass(frozen=True)
class Sinusoidal:
    """Added to the embedding: all the sines and then all the cosines, or the two in turn."""

    interleaved: bool = False


@dataclass(frozen=True)
class Stack:
    embedding: Weight  # [vocabulary, width]
    positions: RelativeBias | Rotary | Learned | Sinusoidal
    max_length: int
    heads: Heads
    layers: tuple[Layer, ...]
    final_norm: Norm | None = None
    norm_first: bool = True  # x + f(norm(x)), and not norm(x + f(x))
    embedding_scale: float = 1.0
    embedding_norm: Norm | None = None
    token_types: Weight | None = None  # [types, width]: which text of a pair a token is in


@dataclass(frozen=True)
class EncoderHead:
    """Pools a sequence, or keeps a row per token, and then applies its layers."""

    task: EncoderTask
    pooling: Pooling | None
    layers: tuple[tuple[Linear, Literal["none", "relu", "tanh"]], ...] = ()
    normalizes: bool = False


@dataclass(frozen=True)
class Transformer:
    """With a decoder, the head gives logits over the vocabulary."""

    head: Linear | EncoderHead
    encoder: Stack | None = None
    decoder: Stack | None = None

    @property
    def stacks(self) -> list[Stack]:
        return [stack for stack in (self.encoder, self.decoder) if stack]

    @property
    def vocabulary(self) -> int:
        return self.stacks[-1].embedding.shape[0]


def weights_of(part: object) -> Iterator[Weight]:
    """Every weight that a part of a spec names."""
    if isinstance(part, Weight):
        yield part
    elif isinstance(part, tuple):
        for item in part:
            yield from weights_of(item)
    elif is_dataclass(part):
        for field in fields(part):
            yield from weights_of(getattr(part, field.name))
