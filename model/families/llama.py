"""Llama."""

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.rotary import read_rotary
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
    vocabulary = config.size("vocab_size")
    count = config.size("num_attention_heads")
    size = config.size("head_dim", width // count)
    heads = Heads(count, config.size("num_key_value_heads", count), size, scale=size**-0.5)
    attention_bias, mlp_bias = config.flag("attention_bias", False), config.flag("mlp_bias", False)

    def linear(name: str, outputs: int, inputs: int, biased: bool) -> Linear:
        bias = Weight(f"{name}.bias", (outputs,)) if biased else None
        return Linear(Weight(f"{name}.weight", (outputs, inputs)), bias)

    def norm(name: str) -> Norm:
        return Norm("rms", config.number("rms_norm_eps", 1e-6), Weight(f"{name}.weight", (width,)))

    def layer(at: str) -> Layer:
        attention = Attention(
            norm(f"{at}.input_layernorm"),
            query=linear(f"{at}.self_attn.q_proj", count * size, width, attention_bias),
            key=linear(f"{at}.self_attn.k_proj", heads.kv_count * size, width, attention_bias),
            value=linear(f"{at}.self_attn.v_proj", heads.kv_count * size, width, attention_bias),
            output=linear(f"{at}.self_attn.o_proj", width, count * size, attention_bias),
        )
        feed_forward = FeedForward(
            norm(f"{at}.post_attention_layernorm"),
            config.choice("hidden_act", ACTIVATIONS, "silu"),
            up=linear(f"{at}.mlp.up_proj", hidden, width, mlp_bias),
            down=linear(f"{at}.mlp.down_proj", width, hidden, mlp_bias),
            gate=linear(f"{at}.mlp.gate_proj", hidden, width, mlp_bias),
        )
        return Layer(attention, feed_forward)

    embedding = Weight("model.embed_tokens.weight", (vocabulary, width))
    decoder = Stack(
        embedding,
        read_rotary(config, size),
        config.size("max_position_embeddings", 2048),
        heads,
        tuple(layer(f"model.layers.{i}") for i in range(config.size("num_hidden_layers"))),
        norm("model.norm"),
    )
    own_head = "lm_head.weight" in checkpoint or not config.flag("tie_word_embeddings", False)
    head = linear("lm_head", vocabulary, width, biased=False) if own_head else Linear(embedding)
    return Transformer(decoder, head)
