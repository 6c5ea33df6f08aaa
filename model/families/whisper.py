"""Whisper, and its distilled and turbo shapes: mBART's layers, over two convolutions of audio."""

from dataclasses import replace

from octavo.model import log_mel
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.families.bart import read_stacks
from octavo.model.families.config import Config
from octavo.model.families.heads import output_head
from octavo.model.spec import Attention, Convolution, Learned, Linear, Stack, Transformer, Weight

_FEATURES = "preprocessor_config.json"


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    bands, width = config.size("num_mel_bins", 80), config.size("d_model")
    sources, targets = (config.size(f"max_{side}_positions") for side in ("source", "target"))
    _check_features(Config(checkpoint.json(_FEATURES), _FEATURES), bands, sources)
    if config.architecture == "WhisperForCausalLM":
        raise CheckpointError("config.json: a WhisperForCausalLM has no encoder, so it cannot hear")
    config.expect("scale_embedding", False)
    root = checkpoint.prefix("model.")

    def adapted(stack: Stack, side: str, length: int) -> Stack:
        layers = (
            replace(
                layer,
                attention=_without_key_bias(layer.attention),
                cross_attention=layer.cross_attention and _without_key_bias(layer.cross_attention),
            )
            for layer in stack.layers
        )
        table = Learned(Weight(f"{root}{side}.embed_positions.weight", (length, width)))
        return replace(
            stack, positions=table, max_length=length, layers=(*layers,), embedding_norm=None
        )

    encoder, decoder = read_stacks(
        config.with_defaults(max_position_embeddings=targets), checkpoint, norm_first=True
    )
    convolutions = (
        Convolution.named(f"{root}encoder.conv1", width, bands, taps=3, stride=1),
        Convolution.named(f"{root}encoder.conv2", width, width, taps=3, stride=2),
    )
    encoder = replace(encoder, embedding=decoder.embedding, convolutions=convolutions)
    head = output_head(decoder.embedding, config, checkpoint, tied=True, name="proj_out.weight")
    return Transformer(
        head, adapted(encoder, "encoder", sources), adapted(decoder, "decoder", targets)
    )


def _without_key_bias(attention: Attention) -> Attention:
    return replace(attention, key=Linear(attention.key.weight))


def _check_features(features: Config, bands: int, positions: int) -> None:
    seconds = positions * log_mel.FRAMES_PER_TOKEN / log_mel.FRAME_RATE
    supported = {
        "feature_size": bands,
        "sampling_rate": log_mel.SAMPLE_RATE,
        "n_fft": log_mel.FFT_SIZE,
        "hop_length": log_mel.HOP,
        "chunk_length": seconds,
        "padding_value": 0,
        "dither": 0,
    }
    for name, value in supported.items():
        features.expect(name, value)
