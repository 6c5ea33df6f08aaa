"""A user's own model around torch.nn.Transformer. docs/training.md has its config."""

import itertools
import math

from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.spec import (
    Attention,
    FeedForward,
    Heads,
    Layer,
    Learned,
    Linear,
    Norm,
    Sinusoidal,
    Stack,
    Transformer,
    Weight,
)

_SETTINGS = (
    *("model_type", "weights", "samples", "languages", "max_tokens"),
    *("transformer", "source_embedding", "target_embedding", "head"),
    *("positions", "target_positions", "scale_embeddings"),
    *("nhead", "norm_first", "activation", "layer_norm_eps"),
    *("tokenizer", "source_tokenizer", "before_source", "after_source"),
    *("decoder_start_token_id", "eos_token_id"),
)
_SINUSOIDS = {"sinusoidal": Sinusoidal(interleaved=True), "sines-then-cosines": Sinusoidal()}


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    config.allow_only(_SETTINGS)
    config.size("eos_token_id", least=0)  # or nothing would ever end
    root = f"{config.text('transformer')}.".lstrip(".")
    width, heads = checkpoint.shape(f"{root}encoder.layers.0.norm1.weight")[0], config.size("nhead")
    if width % heads:
        raise CheckpointError(f"config.json: nhead {heads} does not divide the width of {width}")

    def stored(name: str) -> Weight:
        """A module's weight, or a tensor by its own name."""
        name = checkpoint.first(f"{name}.weight", name)
        return Weight(name, (checkpoint.shape(name)[0], width))

    def linear(name: str, inputs: int = width) -> Linear:
        outputs = checkpoint.shape(f"{name}.weight")[0]
        return Linear.named(name, outputs, inputs, f"{name}.bias" in checkpoint)

    def norm(name: str) -> Norm:
        shift = Weight(f"{name}.bias", (width,)) if f"{name}.bias" in checkpoint else None
        epsilon = config.number("layer_norm_eps", 1e-5)
        return Norm("layer", epsilon, Weight(f"{name}.weight", (width,)), shift)

    def attention(at: str, norm_name: str) -> Attention:
        matrix = Weight(f"{at}.in_proj_weight", (3 * width, width))
        bias = Weight(f"{at}.in_proj_bias", (3 * width,))
        query, key, value = (
            Linear(
                matrix.rows(row, width), bias.rows(row, width) if bias.name in checkpoint else None
            )
            for row in range(0, 3 * width, width)
        )
        return Attention(norm(norm_name), query, key, value, linear(f"{at}.out_proj"))

    def layer(at: str, is_decoder: bool) -> Layer:
        up = linear(f"{at}.linear1")
        feed_forward = FeedForward(
            norm(f"{at}.norm3" if is_decoder else f"{at}.norm2"),
            config.choice("activation", ACTIVATIONS, "relu"),
            up,
            down=linear(f"{at}.linear2", up.weight.shape[0]),
        )
        cross = attention(f"{at}.multihead_attn", f"{at}.norm2") if is_decoder else None
        return Layer(attention(f"{at}.self_attn", f"{at}.norm1"), feed_forward, cross)

    def positions(name: str) -> tuple[Sinusoidal | Learned, int]:
        if sinusoid := _SINUSOIDS.get(name.strip().lower()):
            return sinusoid, config.size("max_tokens", 512)
        if f"{name}.weight" not in checkpoint and name not in checkpoint:
            raise CheckpointError(
                f"config.json: positions must be {', '.join(_SINUSOIDS)} or the name of a stored "
                f"table, and the weights have no {name!r}"
            )
        name = checkpoint.first(f"{name}.weight", name)
        shape = checkpoint.shape(name)  # a table often has an axis of 1, for the batch
        table = Weight(name, (math.prod(shape) // width, width), stored_shape=shape)
        length = min(config.size("max_tokens", 512), table.shape[0])
        return Learned(table.rows(0, length)), length

    def stack(side: str, embedding: str, position_name: str) -> Stack:
        at = f"{root}{side}"
        names = (f"{at}.layers.{index}" for index in itertools.count())
        present = itertools.takewhile(lambda name: f"{name}.norm1.weight" in checkpoint, names)
        return Stack(
            stored(config.text(embedding)),
            *positions(position_name),
            Heads.dividing(width, heads),
            tuple(layer(name, side == "decoder") for name in [*present] or [f"{at}.layers.0"]),
            final_norm=norm(f"{at}.norm") if f"{at}.norm.weight" in checkpoint else None,
            norm_first=config.flag("norm_first", False),
            embedding_scale=width**0.5 if config.flag("scale_embeddings", False) else 1.0,
        )

    own = config.text("positions")
    encoder = stack("encoder", "source_embedding", own)
    decoder = stack("decoder", "target_embedding", config.text("target_positions", own))
    head = config.text("head")
    bias = Weight(f"{head}.bias", decoder.embedding.shape[:1])
    matrix = Weight(stored(head).name, decoder.embedding.shape)
    return Transformer(Linear(matrix, bias if bias.name in checkpoint else None), encoder, decoder)
