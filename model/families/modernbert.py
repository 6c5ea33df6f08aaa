"""ModernBERT."""

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.heads import HeadLayout, attach_head
from octavo.model.families.rotary import read_rotary, rope_of_kind
from octavo.model.manifest import Pooling
from octavo.model.spec import (
    Attention,
    FeedForward,
    HeadLayer,
    Heads,
    Layer,
    Linear,
    Norm,
    Stack,
    Transformer,
    Weight,
)

_POOLINGS: dict[str, Pooling] = {"cls": "first", "mean": "mean"}


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    config = config.with_defaults(max_position_embeddings=8192)
    root = checkpoint.prefix("model.")
    width, hidden = config.size("hidden_size"), config.size("intermediate_size")
    heads = Heads.dividing(width, config.size("num_attention_heads"))
    biased, mlp_bias = config.flag("attention_bias", False), config.flag("mlp_bias", False)
    thetas = config.number("global_rope_theta", 160_000), config.number("local_rope_theta", 10_000)

    def norm(name: str) -> Norm:
        epsilon = config.number("norm_eps", 1e-5)
        return Norm.layer(name, width, epsilon, config.flag("norm_bias", False))

    def layer(index: int) -> Layer:
        at = f"{root}layers.{index}"
        slides = config.slides(index, index % config.size("global_attn_every_n_layers", 3) > 0)
        joint = Linear.named(f"{at}.attn.Wqkv", 3 * width, width, biased)
        query, key, value = joint.split(width, width, width)
        gate, up = Linear.named(f"{at}.mlp.Wi", 2 * hidden, width, mlp_bias).split(hidden, hidden)
        attention = Attention(
            norm(f"{at}.attn_norm") if index else None,  # the embedding has just had one
            query,
            key,
            value,
            Linear.named(f"{at}.attn.Wo", width, width, biased),
            window=config.size("local_attention", 128) // 2 + 1 if slides else None,
            rotary=read_rotary(rope_of_kind(config, slides, thetas[slides], True), heads.size),
        )
        feed_forward = FeedForward(
            norm(f"{at}.mlp_norm"),
            config.choice("hidden_activation", ACTIVATIONS, "gelu"),
            up,
            Linear.named(f"{at}.mlp.Wo", width, hidden, mlp_bias),
            gate,
        )
        return Layer(attention, feed_forward)

    encoder = Stack(
        Weight(f"{root}embeddings.tok_embeddings.weight", (config.size("vocab_size"), width)),
        None,
        config.size("max_position_embeddings"),
        heads,
        tuple(map(layer, range(config.size("num_hidden_layers")))),
        norm(f"{root}final_norm"),
        embedding_norm=norm(f"{root}embeddings.norm"),
    )
    transform = HeadLayer(
        Linear.named("head.dense", width, width, config.flag("classifier_bias", False)),
        config.choice("classifier_activation", ACTIVATIONS, "gelu"),
        norm("head.norm"),
    )
    layout = HeadLayout(
        for_texts=transform,
        for_masks=transform,
        vocabulary="decoder",
        vocabulary_bias="decoder.bias" if config.flag("decoder_bias", True) else None,
        pooling=config.choice("classifier_pooling", _POOLINGS, "cls"),
        for_tokens=transform,
        answers="classifier",
    )
    return attach_head(encoder, config, checkpoint, layout)
