"""BERT, and its near copies RoBERTa and XLM-RoBERTa."""

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.heads import HeadLayout, attach_head, roberta_heads
from octavo.model.spec import (
    Attention,
    FeedForward,
    HeadLayer,
    Heads,
    Layer,
    Learned,
    Linear,
    Norm,
    Stack,
    Transformer,
    Weight,
)


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    config.expect("position_embedding_type", "absolute")
    config.expect("is_decoder", False)
    is_bert = config.family == "bert"
    root = checkpoint.prefix("bert." if is_bert else "roberta.")
    width, hidden = config.size("hidden_size"), config.size("intermediate_size")
    epsilon = config.number("layer_norm_eps", 1e-12)
    activation = config.choice("hidden_act", ACTIVATIONS, "gelu")

    def norm(name: str) -> Norm:
        return Norm.layer(f"{name}.LayerNorm", width, epsilon)

    def table(name: str, rows: int) -> Weight:
        return Weight(f"{root}embeddings.{name}_embeddings.weight", (rows, width))

    def layer(at: str) -> Layer:
        query, key, value, output = (
            Linear.named(f"{at}.attention.{part}", width, width)
            for part in ("self.query", "self.key", "self.value", "output.dense")
        )
        return Layer(
            Attention(norm(f"{at}.attention.output"), query, key, value, output),
            FeedForward(
                norm(f"{at}.output"),
                activation,
                up=Linear.named(f"{at}.intermediate.dense", hidden, width),
                down=Linear.named(f"{at}.output.dense", width, hidden),
            ),
        )

    # RoBERTa counts positions from after its padding token's id.
    first = 0 if is_bert else int(config.number("pad_token_id", 1)) + 1
    length = config.size("max_position_embeddings") - first
    encoder = Stack(
        table("word", config.size("vocab_size")),
        Learned(table("position", first + length).rows(first, length)),
        length,
        Heads.dividing(width, config.size("num_attention_heads")),
        tuple(layer(f"{root}encoder.layer.{i}") for i in range(config.size("num_hidden_layers"))),
        norm_first=False,
        embedding_norm=norm(f"{root}embeddings"),
        token_types=table("token_type", config.size("type_vocab_size", 2)),
    )
    if not is_bert:
        return attach_head(encoder, config, checkpoint, roberta_heads(width, epsilon))
    at = "cls.predictions.transform"
    layout = HeadLayout(
        for_texts=HeadLayer(Linear.named(f"{root}pooler.dense", width, width), "tanh"),
        for_masks=HeadLayer(Linear.named(f"{at}.dense", width, width), activation, norm(at)),
        vocabulary="cls.predictions.decoder",
        vocabulary_bias="cls.predictions.bias",
    )
    return attach_head(encoder, config, checkpoint, layout)
