"""The parts of a graph that hold weights: embeddings, norms and linear layers."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import ml_dtypes
import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from octavo.export.graphs.weights_file import WeightsFile
from octavo.export.operators import linear as int8
from octavo.export.operators.builder import FLOAT, Builder, Value
from octavo.model.checkpoint import Checkpoint
from octavo.model.manifest import Precision
from octavo.model.spec import Linear, Norm, Weight

# The kinds of linear layer, those that most often suffer from int8 first.
Role = Literal[
    "output head",
    "feed-forward output",
    "feed-forward input",
    "attention input",
    "attention output",
]
_NARROW_TYPES: dict[Precision, Any] = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}


@dataclass(frozen=True)
class Int8Recipe:
    """For a model that plain int8 takes too far from fp32."""

    smooth_quant: bool = False
    fp32_roles: frozenset[Role] = frozenset()  # these layers are kept in fp32


PLAIN_INT8 = Int8Recipe()


class Dense:
    """On a GPU, products are 16 bits wide. Norms and the residual stream are fp32."""

    def __init__(
        self,
        g: Builder,
        checkpoint: Checkpoint,
        weights: WeightsFile,
        precision: Precision,
        recipe: Int8Recipe,
    ) -> None:
        self._g = g
        self._weights = weights
        self._precision = precision
        self._recipe = recipe
        self._narrow_type = _NARROW_TYPES.get(precision)
        self.read = checkpoint.read

    def narrow(self, x: Value) -> Value:
        if not self._narrow_type:
            return x
        return self._g.Cast(x, to=ir.DataType.from_numpy(np.dtype(self._narrow_type)))

    def widen(self, x: Value) -> Value:
        return self._g.Cast(x, to=FLOAT) if self._narrow_type else x

    def narrow_constant(self, name: str, make: Callable[[], NDArray[np.float32]]) -> Value:
        return self.constant(
            name, lambda: make().astype(self._narrow_type or np.float32, copy=False)
        )

    def constant(self, name: str, make: Callable[[], NDArray[Any]]) -> Value:
        return self._g.initializer(self._weights.store(name, make))

    def numbered(self, name: str, content: Hashable) -> str:
        """A constant's name that is the same for equal content, and for no other."""
        return self._weights.numbered(name, content)

    def weight(self, weight: Weight | None) -> Value | None:
        return self.constant(weight.key, lambda: self.read(weight)) if weight else None

    def embed(self, table: Weight, indices: Value) -> Value:
        def stored() -> NDArray[Any]:
            values = self.read(table)
            fits = max(values.max(), -values.min()) <= np.finfo(np.float16).max
            if self._precision == "fp32" or not fits:
                return values
            return values.astype(self._narrow_type or np.float16)

        return self._g.Cast(self._g.Gather(self.constant(table.name, stored), indices), to=FLOAT)

    def norm(self, x: Value, norm: Norm | None) -> Value:
        if not norm:
            return x
        gain = self.weight(norm.gain)
        if norm.kind == "rms":
            return self._g.RMSNormalization(x, gain, epsilon=norm.epsilon)
        # ONNX Runtime's fusions crash on a shift that is given as an empty input.
        shift = [self.weight(norm.shift)] if norm.shift else []
        return self._g.LayerNormalization(x, gain, *shift, epsilon=norm.epsilon)

    def linear(
        self,
        x: Value,
        parts: Sequence[Linear],
        role: Role | None,  # one with no role is small, and never quantized
        *,
        norm: Norm | None = None,
        activation: str = "none",
        gated: bool = False,
        residual: Value | None = None,
    ) -> Value:
        """residual + activation(norm(x) @ the parts, side by side).

        A gated layer has two parts, and the activated first multiplies the second.
        """
        channels = sum(part.weight.shape[0] for part in parts)
        attributes = int8.LinearAttributes(
            inputs=parts[0].weight.shape[1],
            outputs=channels // 2 if gated else channels,
            norm=norm.kind if norm else "none",
            epsilon=norm.epsilon if norm else 0.0,
            activation=activation,
            gated=int(gated),
        )
        quantizes = (
            self._precision == "int8" and role is not None and role not in self._recipe.fp32_roles
        )
        build = self._quantized if quantizes else self._standard
        return build(x, parts, norm, attributes, residual)

    def logits(self, x: Value, head: Linear, norm: Norm | None) -> Value:
        return self.widen(self.linear(x, [head], "output head", norm=norm))

    def _standard(
        self,
        x: Value,
        parts: Sequence[Linear],
        norm: Norm | None,
        attributes: int8.LinearAttributes,
        residual: Value | None,
    ) -> Value:
        g, name = self._g, parts[0].weight.key
        unit = np.float32(1 if residual is None else self._headroom(parts))
        # A constant of stock MatMul is prepacked, and then a row's sum has one order in any batch.
        matrix = self.narrow_constant(
            f"{name}/matrix", lambda: _divided(self._matrix(parts), unit).T
        )
        y = g.MatMul(self._normed(x, norm), matrix)
        if any(part.bias for part in parts):
            y = g.Add(y, self.narrow_constant(f"{name}/bias", lambda: self._bias(parts) / unit))
        y = self._activate(y, attributes)
        return y if residual is None else self._add_residual(y, float(unit), residual)

    def _normed(self, x: Value, norm: Norm | None) -> Value:
        """A product's input."""
        return self.narrow(self.norm(x, norm))

    def _activate(self, y: Value, attributes: int8.LinearAttributes) -> Value:
        g = self._g
        if not attributes.gated:
            return int8.activate(g, y, attributes.activation)
        gates, gated = g.node("Split", [y], {"axis": 1, "num_outputs": 2}, outputs=2)
        return g.Mul(int8.activate(g, gates, attributes.activation), gated)

    def _add_residual(self, y: Value, unit: float, residual: Value) -> Value:
        y = self.widen(y)
        return self._g.Add(y if unit == 1 else self._g.Mul(y, unit), residual)

    def _headroom(self, parts: Sequence[Linear]) -> float:
        """A power of two to compute a residual's addend in. T5's would overflow fp16 without it."""
        if self._precision != "fp16":
            return 1
        return float(2 ** np.ceil(np.log2(max(1, np.abs(self._matrix(parts)).max()))))

    def _quantized(
        self,
        x: Value,
        parts: Sequence[Linear],
        norm: Norm | None,
        attributes: int8.LinearAttributes,
        residual: Value | None,
    ) -> Value:
        name, gated = parts[0].weight.key, bool(attributes.gated)
        factors = cache(lambda: int8.smoothing_factors(self._matrix(parts)))
        smooths = self._recipe.smooth_quant
        quantized = cache(
            lambda: int8.quantize(
                int8.arrange(self._matrix(parts), gated), factors() if smooths else 1
            )
        )

        def on_input(kind: str, weight: Weight | None) -> Value | None:
            if not smooths:
                return self.weight(weight)
            return self.constant(
                f"{name}/{kind}", lambda: factors() * (self.read(weight) if weight else 1)
            )

        bias = None
        if any(part.bias for part in parts):
            bias = self.constant(f"{name}/bias", lambda: int8.arrange(self._bias(parts), gated))
        return int8.linear(
            self._g,
            attributes,
            x,
            gain=on_input("gain", norm.gain if norm else None),
            shift=on_input("shift", norm.shift) if norm and norm.shift else None,
            scales=self.constant(f"{name}/scales", lambda: quantized()[1]),
            weight=self.constant(f"{name}/int8", lambda: quantized()[0]),
            bias=bias,
            residual=residual,
        )

    def _matrix(self, parts: Sequence[Linear]) -> NDArray[np.float32]:
        matrices = [self.read(part.weight) for part in parts]
        return np.concatenate(matrices) if len(parts) > 1 else matrices[0]

    def _bias(self, parts: Sequence[Linear]) -> NDArray[np.float32]:
        return np.concatenate(
            [
                self.read(part.bias) if part.bias else np.zeros(part.weight.shape[0], np.float32)
                for part in parts
            ]
        )


def _divided(matrix: NDArray[np.float32], unit: np.float32) -> NDArray[np.float32]:
    return matrix if unit == 1 else matrix / unit
