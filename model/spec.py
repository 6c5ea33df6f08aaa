"""A neutral description of a Transformer. Families fill it in and the exporter reads it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import accumulate
from typing import Literal

from octavo.model.manifest import EncoderTask

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]


@dataclass(frozen=True)
class Weight:
    """A tensor of the checkpoint, by name. Nothing is read until the exporter asks."""

    name: str
    shape: tuple[int, ...]
    scale: float = 1.0
    stored_shape: tuple[int, ...] | None = None  # where this is a view of the tensor
    transposed: bool = False  # in its last two axes
    first_row: int = 0
    offset: float = 0.0  # added to every value
    row_order: tuple[int, ...] | None = None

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

    def split(self, *counts: int) -> list["Linear"]:
        """The layers that are stored as one, with so many outputs each."""
        return [
            Linear(self.weight.rows(first, count), self.bias and self.bias.rows(first, count))
            for first, count in zip(accumulate((0, *counts)), counts, strict=False)
        ]


@dataclass(frozen=True)
class Convolution:
    """gelu(linear(so many neighbouring frames, side by side)), with zeros beyond the ends."""

    linear: Linear
    taps: int
    stride: int

    @classmethod
    def named(cls, name: str, outputs: int, inputs: int, taps: int, stride: int) -> "Convolution":
        """As PyTorch stores one."""
        layer, stored = Linear.named(name, outputs, taps * inputs), (outputs, inputs, taps)
        weight = replace(layer.weight, stored_shape=stored, transposed=True)
        return cls(replace(layer, weight=weight), taps, stride)

    @property
    def channels(self) -> int:
        """Of a frame that it takes."""
        return self.linear.weight.shape[1] // self.taps


@dataclass(frozen=True)
class Norm:
    kind: Literal["rms", "layer"]
    epsilon: float
    gain: Weight
    shift: Weight | None = None

    @classmethod
    def layer(cls, name: str, width: int, epsilon: float, biased: bool = True) -> "Norm":
        shift = Weight(f"{name}.bias", (width,)) if biased else None
        return cls("layer", epsilon, Weight(f"{name}.weight", (width,)), shift)


@dataclass(frozen=True)
class Heads:
    count: int
    kv_count: int
    size: int
    scale: float  # of the scores
    score_cap: float | None = None  # a score becomes cap * tanh(score / cap)

    @classmethod
    def dividing(cls, width: int, count: int) -> "Heads":
        return cls(count, count, width // count, scale=(width // count) ** -0.5)


@dataclass(frozen=True)
class Rotary:
    """Of n frequencies. Channel i of a head turns with channel i + n, by position * frequencies[i].

    Any channels from 2n on stay as they are.
    """

    frequencies: tuple[float, ...]
    amplitude: float = 1.0  # of the cosines and sines


@dataclass(frozen=True)
class Attention:
    norm: Norm | None
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    window: int | None = None  # a query sees the keys that are fewer places away than this
    head_norms: tuple[Norm, Norm] | None = None  # RMS, of each query head and each key head
    rotary: Rotary | None = None
    output_norm: Norm | None = None  # before the residual is added


@dataclass(frozen=True)
class FeedForward:
    """down(activation(up(x))), or with a gate, down(activation(gate(x)) * up(x))."""

    norm: Norm
    activation: Activation
    up: Linear
    down: Linear
    gate: Linear | None = None
    output_norm: Norm | None = None  # before the residual is added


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
class Learned:
    table: Weight  # [positions, width], added to the embedding


@dataclass(frozen=True)
class Sinusoidal:
    """Added to the embedding: all the sines and then all the cosines, or the two in turn."""

    interleaved: bool = False
    first_position: int = 0
    includes_slowest: bool = False  # the last frequency is 1/10,000, and not one step short of it


@dataclass(frozen=True)
class Stack:
    embedding: Weight  # [vocabulary, width]
    positions: Learned | Sinusoidal | None
    max_length: int
    heads: Heads
    layers: tuple[Layer, ...]
    final_norm: Norm | None = None
    norm_first: bool = True  # x + f(norm(x)), and not norm(x + f(x))
    embedding_scale: float = 1.0
    embedding_norm: Norm | None = None
    token_types: Weight | None = None  # [types, width]: which text of a pair a token is in
    relative_bias: RelativeBias | None = None
    is_causal: bool = False  # for an encoder. A decoder always is.
    convolutions: tuple[Convolution, ...] = ()  # with these it reads audio, and embeds no token
    # A longer max_length that the model has too, with the rotation that every layer then takes.
    long_context: tuple[int, Rotary] | None = None


@dataclass(frozen=True)
class HeadLayer:
    """norm(activation(linear(x)))"""

    linear: Linear
    activation: Activation | Literal["none", "tanh"] = "none"
    norm: Norm | None = None


@dataclass(frozen=True)
class MaskedHead:
    """From the last layer's row for a masked token to logits over the vocabulary."""

    transform: HeadLayer
    output: Linear


@dataclass(frozen=True)
class EncoderHead:
    """Pools a sequence, or keeps a row per token, and then applies its layers."""

    task: EncoderTask  # its size may be less than the last layer's, whose first outputs it keeps
    layers: tuple[HeadLayer, ...] = ()
    normalizes: bool = False
    masked: MaskedHead | None = None
    # Where there is a decoder, that reads this token and then the text, and is what is pooled.
    start_token: int | None = None


@dataclass(frozen=True)
class Transformer:
    """A model that generates has a linear head, which gives logits over the vocabulary."""

    head: Linear | EncoderHead
    encoder: Stack | None = None
    decoder: Stack | None = None
    logit_cap: float | None = None  # a logit becomes cap * tanh(logit / cap)

    @property
    def stacks(self) -> list[Stack]:
        return [stack for stack in (self.encoder, self.decoder) if stack]

    @property
    def generator(self) -> Stack | None:
        """The decoder, if it generates."""
        return self.decoder if isinstance(self.head, Linear) else None

    @property
    def mel_bands(self) -> int:
        """0 unless it reads audio."""
        convolutions = self.encoder.convolutions if self.encoder else ()
        return convolutions[0].channels if convolutions else 0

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
