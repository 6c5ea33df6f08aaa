"""Llama, and its near copies: Mistral, Qwen2 and Qwen3."""

from dataclasses import replace

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.heads import output_head
from octavo.model.families.rotary import context_length, read_rotary, rope_settings
from octavo.model.families.sentence_modules import as_embedder, has_modules
from octavo.model.spec import (
    Attention,
    FeedForward,
    Heads,
    Layer,
    Linear,
    Norm,
    Stack,
    Transformer,
    Weight,
)


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    width, hidden = config.size("hidden_size"), config.size("intermediate_size")
    vocabulary, count = config.size("vocab_size"), config.size("num_attention_heads")
    size = config.size("head_dim", 128 if config.family == "qwen3" else width // count)
    heads = Heads(count, config.size("num_key_value_heads", count), size, scale=size**-0.5)
    output_bias, mlp_bias = config.flag("attention_bias", False), config.flag("mlp_bias", False)
    input_bias = output_bias or config.family == "qwen2"
    root, rope = checkpoint.prefix("model."), rope_settings(config)
    rotary = read_rotary(rope, size)

    def norm(name: str, width: int = width) -> Norm:
        return Norm("rms", config.number("rms_norm_eps", 1e-6), Weight(f"{name}.weight", (width,)))

    def layer(index: int) -> Layer:
        at = f"{root}layers.{index}"
        own = f"{at}.self_attn"
        head_norms = norm(f"{own}.q_norm", size), norm(f"{own}.k_norm", size)
        attention = Attention(
            norm(f"{at}.input_layernorm"),
            query=Linear.named(f"{own}.q_proj", count * size, width, input_bias),
            key=Linear.named(f"{own}.k_proj", heads.kv_count * size, width, input_bias),
            value=Linear.named(f"{own}.v_proj", heads.kv_count * size, width, input_bias),
            output=Linear.named(f"{own}.o_proj", width, count * size, output_bias),
            window=_window(config, index),
            head_norms=head_norms if config.family == "qwen3" else None,
            rotary=rotary,
        )
        feed_forward = FeedForward(
            norm(f"{at}.post_attention_layernorm"),
            config.choice("hidden_act", ACTIVATIONS, "silu"),
            up=Linear.named(f"{at}.mlp.up_proj", hidden, width, mlp_bias),
            down=Linear.named(f"{at}.mlp.down_proj", width, hidden, mlp_bias),
            gate=Linear.named(f"{at}.mlp.gate_proj", hidden, width, mlp_bias),
        )
        return Layer(attention, feed_forward)

    stack = Stack(
        Weight(f"{root}embed_tokens.weight", (vocabulary, width)),
        None,
        context_length(rope),
        heads,
        tuple(map(layer, range(config.size("num_hidden_layers")))),
        norm(f"{root}norm"),
    )
    if has_modules(checkpoint):
        # Some embedders bring code that lets each token see those after it.
        config.expect("auto_map", None)
        return as_embedder(replace(stack, is_causal=True), checkpoint)
    return Transformer(output_head(stack.embedding, config, checkpoint, tied=False), decoder=stack)


def _window(config: Config, layer: int) -> int | None:
    if config.family == "llama" or config.is_off("sliding_window"):
        return None
    if config.family != "mistral" and not config.flag("use_sliding_window", False):
        return None
    usually = config.family == "mistral" or layer >= config.number("max_window_layers", 28)
    return config.size("sliding_window", 4096) if config.slides(layer, usually) else None
