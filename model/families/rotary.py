"""Rotary frequencies, from either layout of config.json."""

import numpy as np
from numpy.typing import NDArray

from octavo.model.families.config import Config
from octavo.model.spec import Rotary

Frequencies = NDArray[np.floating]


def read_rotary(config: Config, head_size: int) -> Rotary:
    # transformers 5 moved rope_theta and rope_scaling into rope_parameters.
    rope = config.section("rope_parameters" if "rope_parameters" in config else "rope_scaling")
    for section in (config, rope):
        section.expect("partial_rotary_factor", 1)
    config.expect("rope_interleaved", False)
    theta = np.float32(rope.number("rope_theta", config.number("rope_theta", 10_000)))
    scalings = {"default": _unscaled, "linear": _linear, "llama3": _llama3}
    scale = rope.choice("rope_type" if "rope_type" in rope else "type", scalings, "default")
    # In fp32, as models are trained: at far positions the rounding is visible.
    frequencies = 1 / theta ** (np.arange(0, head_size, 2, dtype=np.float32) / head_size)
    return Rotary(tuple(scale(frequencies, rope).tolist()))


def _unscaled(frequencies: Frequencies, rope: Config) -> Frequencies:
    return frequencies


def _linear(frequencies: Frequencies, rope: Config) -> Frequencies:
    return frequencies / rope.number("factor")


def _llama3(frequencies: Frequencies, rope: Config) -> Frequencies:
    """Slows the channels that turn few times in the trained context, and blends in between."""
    turns = frequencies * rope.number("original_max_position_embeddings") / (2 * np.pi)
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return frequencies * (kept + (1 - kept) / rope.number("factor"))
