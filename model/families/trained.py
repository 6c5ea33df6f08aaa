"""The 2017 Transformer, as `octavo train` saves it."""

from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.families.config import Config
from octavo.model.spec import (
    Attention,
    FeedForward,
    Heads,
    Layer,
    Linear,
    Norm,
    Sinusoidal,
    Stack,
    Transformer,
    Weight,
)
from octavo.model.training.presets import FORMAT


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    if (version := config.size("format")) > FORMAT:
        raise CheckpointError(
            f"config.json has format {version}, and this Octavo reads up to {FORMAT}. Upgrade it."
        )
    width, hidden = config.size("width"), config.size("feed_forward")
    embedding = Weight("embedding.weight", (config.size("vocabulary"), width))

    def attention(at: str) -> Attention:
        query, key, value, output = (
            Linear.named(f"{at}.{part}", width, width)
            for part in ("query", "key", "value", "output")
        )
        return Attention(Norm.layer(f"{at}_norm", width, 1e-5), query, key, value, output)

    def layer(at: str, is_decoder: bool) -> Layer:
        feed_forward = FeedForward(
            Norm.layer(f"{at}.feed_forward_norm", width, 1e-5),
            "relu",
            up=Linear.named(f"{at}.feed_forward.up", hidden, width),
            down=Linear.named(f"{at}.feed_forward.down", width, hidden),
        )
        cross = attention(f"{at}.cross_attention") if is_decoder else None
        return Layer(attention(f"{at}.self_attention"), feed_forward, cross)

    def stack(side: str) -> Stack:
        return Stack(
            embedding,
            Sinusoidal(interleaved=True),
            config.size("max_tokens"),
            Heads.dividing(width, config.size("heads")),
            tuple(layer(f"{side}.{i}", side == "decoder") for i in range(config.size("layers"))),
            norm_first=False,
            embedding_scale=width**0.5,
        )

    return Transformer(Linear(embedding), stack("encoder"), stack("decoder"))
