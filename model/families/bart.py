"""BART, and its near copies: mBART norms first, and Marian has sinusoidal positions."""

from octavo.model.checkpoint import Checkpoint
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

_UNUSED_POSITIONS = 2  # fairseq's tables start with rows for padding


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    config.expect("share_encoder_decoder_embeddings", True)
    root, width, vocabulary = (
        checkpoint.prefix("model."),
        config.size("d_model"),
        config.size("vocab_size"),
    )
    length = config.size("max_position_embeddings")
    is_marian, norm_first = config.family == "marian", config.family == "mbart"
    tied = config.flag("tie_word_embeddings", True)
    shared = checkpoint.first(
        *(
            f"{root}{name}.weight"
            for name in ("shared", "decoder.embed_tokens", "encoder.embed_tokens")
        )
    )

    def norm(name: str) -> Norm:
        return Norm.layer(name, width, 1e-5)

    def attention(at: str) -> Attention:
        query, key, value, output = (
            Linear.named(f"{at}.{part}_proj", width, width) for part in ("q", "k", "v", "out")
        )
        return Attention(norm(f"{at}_layer_norm"), query, key, value, output)

    def layer(side: str, index: int) -> Layer:
        at, hidden = f"{root}{side}.layers.{index}", config.size(f"{side}_ffn_dim")
        feed_forward = FeedForward(
            norm(f"{at}.final_layer_norm"),
            config.choice("activation_function", ACTIVATIONS, "gelu"),
            up=Linear.named(f"{at}.fc1", hidden, width),
            down=Linear.named(f"{at}.fc2", width, hidden),
        )
        cross = attention(f"{at}.encoder_attn") if side == "decoder" else None
        return Layer(attention(f"{at}.self_attn"), feed_forward, cross)

    def stack(side: str) -> Stack:
        at = f"{root}{side}"
        table = Weight(f"{at}.embed_positions.weight", (_UNUSED_POSITIONS + length, width))
        return Stack(
            Weight(shared if tied else f"{at}.embed_tokens.weight", (vocabulary, width)),
            Sinusoidal() if is_marian else Learned(table.rows(_UNUSED_POSITIONS, length)),
            length,
            Heads.dividing(width, config.size(f"{side}_attention_heads")),
            tuple(layer(side, index) for index in range(config.size(f"{side}_layers"))),
            final_norm=norm(f"{at}.layer_norm") if norm_first else None,
            norm_first=norm_first,
            embedding_scale=width**0.5 if config.flag("scale_embedding", False) else 1.0,
            embedding_norm=None if is_marian else norm(f"{at}.layernorm_embedding"),
        )

    bias = Weight("final_logits_bias", (vocabulary,), stored_shape=(1, vocabulary))
    head = Weight(shared if tied else "lm_head.weight", (vocabulary, width))
    return Transformer(
        Linear(head, bias if bias.name in checkpoint else None), stack("encoder"), stack("decoder")
    )
