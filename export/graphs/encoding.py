"""How a bundle holds its numbers."""

from dataclasses import dataclass, field
from typing import Literal

from octavo.export.operators.balancing import Calibration
from octavo.model.manifest import DeviceKind, Precision


@dataclass(frozen=True)
class Encoding:
    precision: Precision
    device: DeviceKind
    calibration: Calibration = field(default_factory=dict)
    is_bounded: bool = True  # whether int8 may give up some precision for speed on AVX2

    @property
    def product_type(self) -> Literal["float32", "float16", "bfloat16"]:
        """Of what a linear layer takes and gives."""
        if self.device == "cpu":
            return "float32"
        return "bfloat16" if self.precision == "bf16" else "float16"
