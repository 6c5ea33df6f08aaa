"""Gemma 2, and Gemma 3's text model, alone or beside a vision tower that is left out."""

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.heads import output_head
from octavo.model.families.rotary import context_length, read_rotary, rope_of_kind, rope_settings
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

# Published configs leave out what is at its default.
_DEFAULTS = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}


def describe_2(config: Config, checkpoint: Checkpoint) -> Transformer:
    config = config.with_defaults(
        vocab_size=256_000,
        max_position_embeddings=8192,
        attn_logit_softcapping=50,
        final_logit_softcapping=30,
    )
    return _describe(config, checkpoint, is_third=False)


def describe_3(config: Config, checkpoint: Checkpoint) -> Transformer:
    if "text_config" in config:
        config = config.section("text_config")
        config.expect("final_logit_softcapping", None)
    config = config.with_defaults(vocab_size=262_208, max_position_embeddings=131_072)
    return _describe(config, checkpoint, is_third=True)


def _describe(config: Config, checkpoint: Checkpoint, is_third: bool) -> Transformer:
    config = config.with_defaults(**_DEFAULTS)
    config.expect("use_bidirectional_attention", False)
    root = checkpoint.prefix("language_model.model.", "model.language_model.", "model.")
    width, hidden = config.size("hidden_size"), config.size("intermediate_size")
    heads = Heads(
        config.size("num_attention_heads"),
        config.size("num_key_value_heads"),
        size := config.size("head_dim"),
        scale=config.positive("query_pre_attn_scalar") ** -0.5,
        score_cap=None if is_third else config.number("attn_logit_softcapping", 0) or None,
    )
    biased, period = config.flag("attention_bias", False), 2
    ropes = dict.fromkeys((False, True), rope_settings(config))  # by whether a layer has a window
    if is_third:
        period = config.size("sliding_window_pattern", 6)
        ropes = {
            False: rope_of_kind(config, False, config.number("rope_theta", 1e6), True),
            True: rope_of_kind(config, True, config.number("rope_local_base_freq", 1e4), False),
        }

    def norm(name: str, width: int = width) -> Norm:
        gain = Weight(f"{name}.weight", (width,), offset=1)
        return Norm("rms", config.number("rms_norm_eps", 1e-6), gain)

    def layer(index: int) -> Layer:
        at, slides = f"{root}layers.{index}", config.slides(index, (index + 1) % period > 0)
        own = f"{at}.self_attn"
        head_norms = norm(f"{own}.q_norm", size), norm(f"{own}.k_norm", size)
        attention = Attention(
            norm(f"{at}.input_layernorm"),
            query=Linear.named(f"{own}.q_proj", heads.count * size, width, biased),
            key=Linear.named(f"{own}.k_proj", heads.kv_count * size, width, biased),
            value=Linear.named(f"{own}.v_proj", heads.kv_count * size, width, biased),
            output=Linear.named(f"{own}.o_proj", width, heads.count * size, biased),
            window=config.size("sliding_window") if slides else None,
            head_norms=head_norms if is_third else None,
            rotary=read_rotary(ropes[slides], size),
            output_norm=norm(f"{at}.post_attention_layernorm"),
        )
        feed_forward = FeedForward(
            norm(f"{at}.pre_feedforward_layernorm"),
            config.choice("hidden_activation", ACTIVATIONS, "gelu_pytorch_tanh"),
            up=Linear.named(f"{at}.mlp.up_proj", hidden, width, biased=False),
            down=Linear.named(f"{at}.mlp.down_proj", width, hidden, biased=False),
            gate=Linear.named(f"{at}.mlp.gate_proj", hidden, width, biased=False),
            output_norm=norm(f"{at}.post_feedforward_layernorm"),
        )
        return Layer(attention, feed_forward)

    decoder = Stack(
        Weight(f"{root}embed_tokens.weight", (config.size("vocab_size"), width)),
        None,
        context_length(ropes[False]),
        heads,
        tuple(map(layer, range(config.size("num_hidden_layers")))),
        norm(f"{root}norm"),
        embedding_scale=width**0.5,
    )
    name = checkpoint.first("lm_head.weight", "language_model.lm_head.weight")
    return Transformer(
        output_head(decoder.embedding, config, checkpoint, tied=True, name=name),
        decoder=decoder,
        logit_cap=config.number("final_logit_softcapping", 0) or None,
    )
