"""How a bundle holds its numbers."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from octavo.export.operators.balancing import Calibration
from octavo.model.manifest import DeviceKind, Precision

# The kinds of linear layer that are quantized differently.
Role = Literal["layer", "attention input", "output head", "encoder head", "convolution"]


@dataclass(frozen=True)
class Encoding:
    precision: Precision
    device: DeviceKind
    calibration: Calibration = field(default_factory=dict)
    full_range: Collection[Role] = ()  # the int8 layers that give up no precision for speed on AVX2

    @property
    def product_type(self) -> Literal["float32", "float16", "bfloat16"]:
        """Of what a linear layer takes and gives."""
        if self.device == "cpu":
            return "float32"
        return "bfloat16" if self.precision == "bf16" else "float16"
