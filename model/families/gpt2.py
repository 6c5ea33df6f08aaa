"""GPT-2."""

from dataclasses import replace

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.heads import output_head
from octavo.model.spec import (
    Attention,
    FeedForward,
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
    config.expect("scale_attn_by_inverse_layer_idx", False)
    config.expect("add_cross_attention", False)
    root, width, length = (
        checkpoint.prefix("transformer."),
        config.size("n_embd"),
        config.size("n_positions"),
    )
    hidden = config.size("n_inner", 4 * width)
    heads = Heads.dividing(width, config.size("n_head"))

    def linear(name: str, outputs: int, inputs: int) -> Linear:
        return Linear(
            Weight(f"{name}.weight", (inputs, outputs)).transpose(),
            Weight(f"{name}.bias", (outputs,)),
        )

    def norm(name: str) -> Norm:
        return Norm.layer(name, width, config.number("layer_norm_epsilon", 1e-5))

    def layer(at: str) -> Layer:
        query, key, value = linear(f"{at}.attn.c_attn", 3 * width, width).split(width, width, width)
        return Layer(
            Attention(
                norm(f"{at}.ln_1"), query, key, value, linear(f"{at}.attn.c_proj", width, width)
            ),
            FeedForward(
                norm(f"{at}.ln_2"),
                config.choice("activation_function", ACTIVATIONS, "gelu_new"),
                up=linear(f"{at}.mlp.c_fc", hidden, width),
                down=linear(f"{at}.mlp.c_proj", width, hidden),
            ),
        )

    embedding = Weight(f"{root}wte.weight", (config.size("vocab_size"), width))
    decoder = Stack(
        embedding,
        Learned(Weight(f"{root}wpe.weight", (length, width))),
        length,
        heads if config.flag("scale_attn_weights", True) else replace(heads, scale=1.0),
        tuple(layer(f"{root}h.{index}") for index in range(config.size("n_layer"))),
        norm(f"{root}ln_f"),
    )
    return Transformer(output_head(embedding, config, checkpoint, tied=True), decoder=decoder)
