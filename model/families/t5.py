"""T5, with v1.1, Flan, mT5 and MADLAD-400."""

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.heads import output_head
from octavo.model.families.sentence_modules import as_embedder, has_modules
from octavo.model.spec import (
    Activation,
    Attention,
    FeedForward,
    Heads,
    Layer,
    Linear,
    Norm,
    RelativeBias,
    Stack,
    Transformer,
    Weight,
)

# Relative positions set no limit of their own.
_SOURCE_LENGTH = 512
_TARGET_LENGTH = 2048

_FEED_FORWARDS: dict[str, tuple[Activation, bool]] = {
    **{name: (activation, False) for name, activation in ACTIVATIONS.items()},
    **{f"gated-{name}": (activation, True) for name, activation in ACTIVATIONS.items()},
    "gated-gelu": ("gelu_tanh", True),
}


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    width, hidden = config.size("d_model"), config.size("d_ff")
    vocabulary = config.size("vocab_size")
    is_mt5 = config.family == "mt5"
    count = config.size("num_heads")
    heads = Heads(count, count, config.size("d_kv"), scale=1.0)
    inner = heads.count * heads.size
    activation, gated = config.choice(
        "feed_forward_proj", _FEED_FORWARDS, "gated-gelu" if is_mt5 else "relu"
    )
    epsilon = config.number("layer_norm_epsilon", 1e-6)
    tables = "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
    embedding = Weight(checkpoint.first(*tables), (vocabulary, width))

    def linear(name: str, outputs: int, inputs: int) -> Linear:
        return Linear.named(name, outputs, inputs, biased=False)

    def norm(name: str, scale: float = 1.0) -> Norm:
        return Norm("rms", epsilon, Weight(f"{name}.weight", (width,), scale))

    def attention(at: str, name: str) -> Attention:
        query, key, value = (linear(f"{at}.{name}.{part}", inner, width) for part in "qkv")
        output = linear(f"{at}.{name}.o", width, inner)
        return Attention(norm(f"{at}.layer_norm"), query, key, value, output)

    def feed_forward(at: str) -> FeedForward:
        dense = f"{at}.DenseReluDense"
        return FeedForward(
            norm(f"{at}.layer_norm"),
            activation,
            up=linear(f"{dense}.wi_1" if gated else f"{dense}.wi", hidden, width),
            down=linear(f"{dense}.wo", width, hidden),
            gate=linear(f"{dense}.wi_0", hidden, width) if gated else None,
        )

    def layer(at: str, crosses: bool) -> Layer:
        return Layer(
            attention(f"{at}.0", "SelfAttention"),
            feed_forward(f"{at}.2" if crosses else f"{at}.1"),
            attention(f"{at}.1", "EncDecAttention") if crosses else None,
        )

    def stack(name: str, depth: int, max_length: int, output_scale: float = 1.0) -> Stack:
        table = Weight(
            f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
            (config.size("relative_attention_num_buckets", 32), heads.count),
        )
        return Stack(
            embedding,
            None,
            max_length,
            heads,
            tuple(layer(f"{name}.block.{i}.layer", name == "decoder") for i in range(depth)),
            norm(f"{name}.final_layer_norm", output_scale),
            relative_bias=RelativeBias(table, config.size("relative_attention_max_distance", 128)),
        )

    depth = config.size("num_layers")
    encoder = stack("encoder", depth, _SOURCE_LENGTH)
    if has_modules(checkpoint) or config.architecture.endswith("EncoderModel"):
        return as_embedder(encoder, checkpoint)

    # transformers 4 has one setting for scaling the output and for tying the head. Version 5
    # always says "tied", and keeps a head of its own wherever the checkpoint stores one.
    tied = config.flag("tie_word_embeddings", True)
    scale = width**-0.5 if config.flag("scale_decoder_outputs", tied and not is_mt5) else 1.0
    decoder = stack("decoder", config.size("num_decoder_layers", depth), _TARGET_LENGTH, scale)
    return Transformer(output_head(embedding, config, checkpoint, tied=True), encoder, decoder)
