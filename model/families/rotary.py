"""Rotary frequencies, from either layout of config.json."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from octavo.model.errors import CheckpointError
from octavo.model.families.config import Config
from octavo.model.spec import Rotary

Frequencies = NDArray[np.floating]
Scaling = Callable[[Frequencies, Config], tuple[Frequencies, float]]  # and an amplitude


def rope_settings(config: Config) -> Config:
    """transformers 5 moved rope_theta and rope_scaling into rope_parameters.

    The old setting wins, since model cards still tell people to add it.
    """
    config.expect("rope_interleaved", False)
    new = config.section("rope_parameters")
    rope = config.section("rope_scaling") if "rope_scaling" in config else new
    return _completed(rope, config, new.number("rope_theta", config.number("rope_theta", 10_000)))


def rope_of_kind(config: Config, slides: bool, theta: float, is_scaled: bool) -> Config:
    """Where layers with a window have settings of their own. The rest is for the old layout."""
    kind = "sliding_attention" if slides else "full_attention"
    new = config.section("rope_parameters").section(kind)
    rope = config.section("rope_scaling") if is_scaled and "rope_scaling" in config else new
    return _completed(rope, config, new.number("rope_theta", theta))


def _completed(rope: Config, config: Config, theta: float) -> Config:
    length = config.size("max_position_embeddings", 2048)
    return rope.with_defaults(
        rope_theta=theta,
        partial_rotary_factor=config.number("partial_rotary_factor", 1),
        max_position_embeddings=length,
        original_max_position_embeddings=config.size("original_max_position_embeddings", length),
    )


def scaling_setting(rope: Config) -> str:
    """The setting that names the scaling, which older configs call `type`."""
    return "rope_type" if "rope_type" in rope else "type"


def read_rotary(rope: Config, head_size: int) -> Rotary:
    rope.expect("partial_rotary_factor", 1)
    scalings: dict[str, Scaling] = {
        "default": lambda frequencies, _: (frequencies, 1),
        "linear": lambda frequencies, _: (frequencies / rope.positive("factor"), 1),
        "llama3": _llama3,
        "yarn": _yarn,
    }
    scale = rope.choice(scaling_setting(rope), scalings, "default")
    frequencies, amplitude = scale(unscaled(rope, head_size), rope)
    return Rotary(tuple(frequencies.tolist()), amplitude)


def context_length(rope: Config) -> int:
    """YaRN lengthens the context, and those who turn it on often leave the stated length alone."""
    length = rope.size("max_position_embeddings")
    if rope.text(scaling_setting(rope), "default") != "yarn":
        return length
    return max(length, int(stretch(rope) * rope.size("original_max_position_embeddings")))


def stretch(rope: Config) -> float:
    trained = rope.size("original_max_position_embeddings")
    return rope.positive("factor", rope.size("max_position_embeddings") / trained)


def unscaled(rope: Config, channels: int) -> Frequencies:
    """In fp32, as models are trained: at far positions the rounding is visible."""
    if (theta := rope.number("rope_theta")) <= 1:
        raise CheckpointError(f"config.json: rope_theta must be above 1, not {theta}")
    return 1 / np.float32(theta) ** (np.arange(0, channels, 2, dtype=np.float32) / channels)


def _llama3(frequencies: Frequencies, rope: Config) -> tuple[Frequencies, float]:
    """Slows the channels that turn few times in the trained context, and blends in between."""
    turns = frequencies * rope.number("original_max_position_embeddings") / (2 * np.pi)
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return frequencies * (kept + (1 - kept) / rope.positive("factor")), 1


def _yarn(frequencies: Frequencies, rope: Config) -> tuple[Frequencies, float]:
    """The same, but blended by channel, and with sharper attention."""
    count, factor = len(frequencies), stretch(rope)

    def channel_with(turns: float) -> float:
        period = rope.size("original_max_position_embeddings") / turns
        return count * math.log(period / (2 * math.pi), rope.number("rope_theta"))

    def sharpening(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first = channel_with(rope.number("beta_fast", 0) or 32)
    last = channel_with(rope.number("beta_slow", 0) or 1)
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * count - 1)
    slowed = np.clip((np.arange(count, dtype=np.float32) - first) / (last - first or 0.001), 0, 1)
    own, of_all = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    amplitude = sharpening(own) / sharpening(of_all) if own and of_all else sharpening(1)
    return frequencies * (1 - slowed + slowed / factor), rope.number("attention_factor", amplitude)
