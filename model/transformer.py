"""The Transformer of "Attention Is All You Need" (Vaswani et al., 2017), in PyTorch.

Section numbers are the paper's. A mask is True where a query may see a key.
"""

import math

import torch
from torch import Tensor, nn

from octavo.model.training.presets import PAD, Shape


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Scaled dot-product attention (3.2.1), on [batch, heads, tokens, head size]."""
    scores = queries @ keys.transpose(-2, -1) / math.sqrt(keys.shape[-1])
    weights = scores.masked_fill(~mask, -math.inf).softmax(dim=-1)  # [batch, heads, queries, keys]
    return weights @ values


def sinusoids(length: int, width: int) -> Tensor:
    """[length, width] (3.5). Each pair of channels is a sine and a cosine of one frequency."""
    frequencies = 10_000 ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
    angles = torch.outer(torch.arange(length), frequencies)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1).float()


class MultiHeadAttention(nn.Module):
    """Attention in several narrow subspaces at once (3.2.2)."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.query = nn.Linear(shape.width, shape.width)
        self.key = nn.Linear(shape.width, shape.width)
        self.value = nn.Linear(shape.width, shape.width)
        self.output = nn.Linear(shape.width, shape.width)

    def forward(self, x: Tensor, seen: Tensor, mask: Tensor) -> Tensor:
        """Each token of `x` gathers from those of `seen`. Both are [batch, tokens, width]."""
        projected = self.query(x), self.key(seen), self.value(seen)
        queries, keys, values = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in projected
        )
        mixed: Tensor = self.output(
            attention(queries, keys, values, mask).transpose(1, 2).flatten(2)
        )
        return mixed


class FeedForward(nn.Module):
    """The same two layers for every token (3.3)."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.up = nn.Linear(shape.width, shape.feed_forward)
        self.down = nn.Linear(shape.feed_forward, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        changed: Tensor = self.down(self.up(x).relu())
        return changed


class AddAndNorm(nn.LayerNorm):
    """What follows every sublayer (3.1, 5.4)."""

    def __init__(self, shape: Shape, dropout: float) -> None:
        super().__init__(shape.width)
        self.dropout = nn.Dropout(dropout)

    def add(self, x: Tensor, change: Tensor) -> Tensor:
        return self.forward(x + self.dropout(change))


class Layer(nn.Module):
    """An encoder's layer. A decoder's also attends to the encoded source."""

    def __init__(self, shape: Shape, dropout: float, is_decoder: bool) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(shape)
        self.self_attention_norm = AddAndNorm(shape, dropout)
        if is_decoder:
            self.cross_attention = MultiHeadAttention(shape)
            self.cross_attention_norm = AddAndNorm(shape, dropout)
        self.feed_forward = FeedForward(shape)
        self.feed_forward_norm = AddAndNorm(shape, dropout)

    def forward(
        self, x: Tensor, mask: Tensor, source: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """`source` is the encoder's output, with its mask."""
        x = self.self_attention_norm.add(x, self.self_attention(x, x, mask))
        if source:
            x = self.cross_attention_norm.add(x, self.cross_attention(x, *source))
        return self.feed_forward_norm.add(x, self.feed_forward(x))


class Transformer(nn.Module):
    """One matrix embeds both languages and scores the next token (3.4)."""

    positions: Tensor

    def __init__(self, shape: Shape, dropout: float = 0.0) -> None:
        super().__init__()
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        self.register_buffer("positions", sinusoids(shape.max_tokens, shape.width), False)
        self.dropout = nn.Dropout(dropout)
        self.encoder = nn.ModuleList(Layer(shape, dropout, False) for _ in range(shape.layers))
        self.decoder = nn.ModuleList(Layer(shape, dropout, True) for _ in range(shape.layers))
        nn.init.normal_(self.embedding.weight, std=shape.width**-0.5)  # about 1, once scaled

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """[batch, target tokens, vocabulary]: the logits of what follows each target token."""
        is_token = (source != PAD)[:, None, None, :]
        encoded = self._embed(source)
        for layer in self.encoder:
            encoded = layer(encoded, is_token)

        # No token sees a later one (3.2.3). That hides the padding too, which comes last.
        length = target.shape[1]
        is_past = torch.ones(length, length, dtype=torch.bool, device=target.device).tril()
        x = self._embed(target)
        for layer in self.decoder:
            x = layer(x, is_past, (encoded, is_token))
        return x @ self.embedding.weight.T

    def _embed(self, tokens: Tensor) -> Tensor:
        scaled = self.embedding(tokens) * math.sqrt(self.embedding.embedding_dim)
        embedded: Tensor = self.dropout(scaled + self.positions[: tokens.shape[1]])
        return embedded
