"""The sizes of the 2017 Transformer, and how each is trained."""

from dataclasses import dataclass

FAMILY = "octavo-transformer"
FORMAT = 1  # of a training checkpoint
PAD, UNKNOWN, START, END = range(4)


@dataclass(frozen=True)
class Shape:
    layers: int  # in each of the encoder and the decoder
    width: int
    feed_forward: int
    heads: int
    vocabulary: int  # shared by both languages
    max_tokens: int = 256


@dataclass(frozen=True)
class Recipe:
    batch_tokens: int  # on the longer side, with padding
    learning_rate: float  # at the end of the warm-up
    warmup_steps: int
    dropout: float = 0.1
    label_smoothing: float = 0.1
    seed: int = 0


PRESETS = {
    "small": (Shape(3, 192, 512, 4, 6000), Recipe(1024, 1.5e-3, 600)),
    # The paper's. It spread its batches over eight GPUs.
    "base": (Shape(6, 512, 2048, 8, 37_000), Recipe(25_000, (512 * 4000) ** -0.5, 4000)),
}
