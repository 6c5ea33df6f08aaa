"""MPNet: RoBERTa with T5's bias on attention."""

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.heads import attach_head, roberta_heads
from octavo.model.spec import (
    Attention,
    FeedForward,
    Heads,
    Layer,
    Learned,
    Linear,
    Norm,
    RelativeBias,
    Stack,
    Transformer,
    Weight,
)

_UNUSED_POSITIONS = 2  # it counts from after its padding token


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    config.expect("relative_attention_num_buckets", 32)  # transformers uses so many in any case
    root = checkpoint.prefix("mpnet.")
    width, hidden = config.size("hidden_size"), config.size("intermediate_size")
    heads = Heads.dividing(width, config.size("num_attention_heads"))
    epsilon = config.number("layer_norm_eps", 1e-12)

    def norm(name: str) -> Norm:
        return Norm.layer(f"{name}.LayerNorm", width, epsilon)

    def table(name: str, rows: int) -> Weight:
        return Weight(f"{root}embeddings.{name}_embeddings.weight", (rows, width))

    def layer(at: str) -> Layer:
        query, key, value, output = (
            Linear.named(f"{at}.attention.attn.{part}", width, width) for part in "qkvo"
        )
        return Layer(
            Attention(norm(f"{at}.attention"), query, key, value, output),
            FeedForward(
                norm(f"{at}.output"),
                config.choice("hidden_act", ACTIVATIONS, "gelu"),
                up=Linear.named(f"{at}.intermediate.dense", hidden, width),
                down=Linear.named(f"{at}.output.dense", width, hidden),
            ),
        )

    length = config.size("max_position_embeddings") - _UNUSED_POSITIONS
    buckets = Weight(f"{root}encoder.relative_attention_bias.weight", (32, heads.count))
    encoder = Stack(
        table("word", config.size("vocab_size")),
        Learned(table("position", _UNUSED_POSITIONS + length).rows(_UNUSED_POSITIONS, length)),
        length,
        heads,
        tuple(layer(f"{root}encoder.layer.{i}") for i in range(config.size("num_hidden_layers"))),
        norm_first=False,
        embedding_norm=norm(f"{root}embeddings"),
        relative_bias=RelativeBias(buckets, max_distance=128),
    )
    return attach_head(encoder, config, checkpoint, roberta_heads(width, epsilon))
