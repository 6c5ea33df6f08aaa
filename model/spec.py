"""A neutral description of a Transformer. Families fill it in and the exporter reads it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Literal

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]


@dataclass(frozen=True)
class Weight:
    """A tensor of the checkpoint, by name. Nothing is read until the exporter asks."""

    name: str
    shape: tuple[int, ...]
    scale: float = 1.0


@dataclass(frozen=True)
class Linear:
    weight: Weight  # [outputs, inputs]
    bias: Weight | None = None


@dataclass(frozen=True)
class Norm:
    kind: Literal["rms", "layer"]
    epsilon: float
    gain: Weight
    shift: Weight | None = None


@dataclass(frozen=True)
class Heads:
    count: int
    kv_count: int
    size: int
    scale: float  # of the scores


@dataclass(frozen=True)
class Attention:
    norm: Norm
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    window: int | None = None  # the most keys that a query sees, its own included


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
class Stack:
    embedding: Weight  # [vocabulary, width]
    positions: RelativeBias | Rotary
    max_length: int
    heads: Heads
    layers: tuple[Layer, ...]
    final_norm: Norm


@dataclass(frozen=True)
class Transformer:
    decoder: Stack
    head: Linear
    encoder: Stack | None = None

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
