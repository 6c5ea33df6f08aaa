"""Phi-3, with Phi-3.5 and Phi-4."""

import math

import numpy as np

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.heads import output_head
from octavo.model.families.rotary import rope_settings, scaling_setting, unscaled
from octavo.model.spec import (
    Attention,
    FeedForward,
    Heads,
    Layer,
    Linear,
    Norm,
    Rotary,
    Stack,
    Transformer,
    Weight,
)


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    config = config.with_defaults(
        max_position_embeddings=4096, original_max_position_embeddings=4096
    )
    root = checkpoint.prefix("model.")
    width, hidden = config.size("hidden_size"), config.size("intermediate_size")
    count = config.size("num_attention_heads")
    size = config.size("head_dim", width // count)
    heads = Heads(count, config.size("num_key_value_heads", count), size, scale=size**-0.5)
    projections = count * size, heads.kv_count * size, heads.kv_count * size
    (length, rotary), *longer = _contexts(config, size)

    def linear(name: str, outputs: int, inputs: int) -> Linear:
        return Linear.named(name, outputs, inputs, biased=False)

    def norm(name: str) -> Norm:
        return Norm("rms", config.number("rms_norm_eps", 1e-5), Weight(f"{name}.weight", (width,)))

    def layer(at: str) -> Layer:
        joint = linear(f"{at}.self_attn.qkv_proj", sum(projections), width)
        query, key, value = joint.split(*projections)
        gate, up = linear(f"{at}.mlp.gate_up_proj", 2 * hidden, width).split(hidden, hidden)
        attention = Attention(
            norm(f"{at}.input_layernorm"),
            query,
            key,
            value,
            linear(f"{at}.self_attn.o_proj", width, count * size),
            window=config.size("sliding_window") if "sliding_window" in config else None,
            rotary=rotary,
        )
        feed_forward = FeedForward(
            norm(f"{at}.post_attention_layernorm"),
            config.choice("hidden_act", ACTIVATIONS, "silu"),
            up,
            linear(f"{at}.mlp.down_proj", width, hidden),
            gate,
        )
        return Layer(attention, feed_forward)

    decoder = Stack(
        Weight(f"{root}embed_tokens.weight", (config.size("vocab_size"), width)),
        None,
        length,
        heads,
        tuple(layer(f"{root}layers.{i}") for i in range(config.size("num_hidden_layers"))),
        norm(f"{root}norm"),
        long_context=next(iter(longer), None),
    )
    return Transformer(
        output_head(decoder.embedding, config, checkpoint, tied=False), decoder=decoder
    )


def _contexts(config: Config, head_size: int) -> list[tuple[int, Rotary]]:
    """Each length with its rotation. LongRoPE has another for sequences past the trained length."""
    rope, trained = rope_settings(config), config.size("original_max_position_embeddings")
    frequencies = unscaled(rope, int(head_size * rope.number("partial_rotary_factor")))
    longest = config.size("max_position_embeddings")
    kinds = {"default": False, "longrope": True, "su": True, "yarn": True}  # all three name it
    if not rope.choice(scaling_setting(rope), kinds, "default"):
        return [(longest, Rotary(tuple(frequencies.tolist())))]
    factor = max(1, rope.number("factor", longest / trained))
    amplitude = rope.number("attention_factor", math.sqrt(1 + math.log(factor, trained)))

    def slowed(name: str) -> Rotary:
        factors = np.array(rope.numbers(name, len(frequencies)), np.float32)
        return Rotary(tuple((frequencies / factors).tolist()), amplitude)

    short = min(trained, longest), slowed("short_factor")
    return [short, (longest, slowed("long_factor"))] if longest > trained else [short]
