"""BART, which may also classify, and its near copies: mBART norms first, Marian has sinusoids."""

from dataclasses import replace

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.config import ACTIVATIONS, Config
from octavo.model.families.heads import classifier, output_head
from octavo.model.spec import (
    Attention,
    FeedForward,
    HeadLayer,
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
    encoder, decoder = read_stacks(config, checkpoint, norm_first=config.family == "mbart")
    vocabulary, width = decoder.embedding.shape
    if config.architecture == "BartForSequenceClassification":
        # It pools the decoder's row for the end token, which the tokenizer puts last.
        first = HeadLayer(Linear.named("classification_head.dense", width, width), "tanh")
        head = classifier(config, checkpoint, "last", first, "classification_head.out_proj")
        start = config.size("decoder_start_token_id", 2, least=0)
        return Transformer(replace(head, start_token=start), encoder, decoder)
    if config.family == "marian":
        encoder, decoder = (
            replace(each, positions=Sinusoidal(), embedding_norm=None)
            for each in (encoder, decoder)
        )
    output = output_head(decoder.embedding, config, checkpoint, tied=True)
    bias = Weight("final_logits_bias", (vocabulary,), stored_shape=(1, vocabulary))
    output = replace(output, bias=bias if bias.name in checkpoint else None)
    return Transformer(output, encoder, decoder)


def read_stacks(config: Config, checkpoint: Checkpoint, norm_first: bool) -> tuple[Stack, Stack]:
    config.expect("share_encoder_decoder_embeddings", True)
    root, width, vocabulary = (
        checkpoint.prefix("model."),
        config.size("d_model"),
        config.size("vocab_size"),
    )
    length = config.size("max_position_embeddings")
    tied = config.flag("tie_word_embeddings", True)
    tables = ("shared", "decoder.embed_tokens", "encoder.embed_tokens")
    shared = checkpoint.first(*(f"{root}{name}.weight" for name in tables), "lm_head.weight")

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
        embedding = shared if tied else checkpoint.first(f"{at}.embed_tokens.weight", shared)
        return Stack(
            Weight(embedding, (vocabulary, width)),
            Learned(table.rows(_UNUSED_POSITIONS, length)),
            length,
            Heads.dividing(width, config.size(f"{side}_attention_heads")),
            tuple(layer(side, index) for index in range(config.size(f"{side}_layers"))),
            final_norm=norm(f"{at}.layer_norm") if norm_first else None,
            norm_first=norm_first,
            embedding_scale=width**0.5 if config.flag("scale_embedding", False) else 1.0,
            embedding_norm=norm(f"{at}.layernorm_embedding"),
        )

    return stack("encoder"), stack("decoder")
