"""DistilBERT."""

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.heads import HeadLayout, attach_head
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
    root, width, hidden = (
        checkpoint.prefix("distilbert."),
        config.size("dim"),
        config.size("hidden_dim"),
    )
    length = config.size("max_position_embeddings")
    activation = config.choice("activation", ACTIVATIONS, "gelu")

    def norm(name: str) -> Norm:
        return Norm.layer(name, width, 1e-12)

    def layer(at: str) -> Layer:
        query, key, value, output = (
            Linear.named(f"{at}.attention.{part}_lin", width, width)
            for part in ("q", "k", "v", "out")
        )
        return Layer(
            Attention(norm(f"{at}.sa_layer_norm"), query, key, value, output),
            FeedForward(
                norm(f"{at}.output_layer_norm"),
                activation,
                up=Linear.named(f"{at}.ffn.lin1", hidden, width),
                down=Linear.named(f"{at}.ffn.lin2", width, hidden),
            ),
        )

    encoder = Stack(
        Weight(f"{root}embeddings.word_embeddings.weight", (config.size("vocab_size"), width)),
        # With sinusoidal_pos_embds too, the checkpoint stores the table.
        Learned(Weight(f"{root}embeddings.position_embeddings.weight", (length, width))),
        length,
        Heads.dividing(width, config.size("n_heads")),
        tuple(layer(f"{root}transformer.layer.{i}") for i in range(config.size("n_layers"))),
        norm_first=False,
        embedding_norm=norm(f"{root}embeddings.LayerNorm"),
    )
    transform = Linear.named("vocab_transform", width, width)
    layout = HeadLayout(
        for_texts=HeadLayer(Linear.named("pre_classifier", width, width), "relu"),
        for_masks=HeadLayer(transform, activation, norm("vocab_layer_norm")),
        vocabulary="vocab_projector",
        vocabulary_bias="vocab_projector.bias",
    )
    return attach_head(encoder, config, checkpoint, layout)
