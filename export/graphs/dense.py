"""The parts of a graph that hold weights: embeddings, norms and linear layers."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from octavo.export.graphs.encoding import Encoding, Role
from octavo.export.graphs.weights_file import WeightsFile
from octavo.export.operators.balancing import InputStatistics, balance, importance
from octavo.export.operators.builder import FLOAT, Builder, Value
from octavo.export.operators.linear import LinearAttributes, activate, arrange, linear
from octavo.export.operators.matmul_nbits import BLOCK, matmul_nbits, quantize_blocks
from octavo.export.operators.norm import norm_rows
from octavo.export.operators.quantization import Floats, Format, quantize
from octavo.model.checkpoint import Checkpoint
from octavo.model.spec import Linear, Norm, Weight

_LEAST_BOUNDED_INPUTS = 128  # a narrower layer is too little work to give up precision for
_STRIP = 16
_NARROW_TYPES: dict[str, Any] = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


class Dense:
    """On a GPU, products are 16 bits wide. Norms and the residual stream are fp32."""

    def __init__(
        self, g: Builder, checkpoint: Checkpoint, weights: WeightsFile, encoding: Encoding
    ) -> None:
        self._g = g
        self._weights = weights
        self._encoding = encoding
        self._narrow_type = _NARROW_TYPES.get(encoding.product_type)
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
            if self._encoding.precision == "fp32" or not fits:
                return values
            return values.astype(self._narrow_type or np.float16)

        return self._g.Cast(self._g.Gather(self.constant(table.name, stored), indices), to=FLOAT)

    def norm(self, x: Value, norm: Norm | None) -> Value:
        if not norm:
            return x
        gain = self.weight(norm.gain)
        if self._encoding.device == "cpu" and self._bits("layer"):  # where stock norms would show
            return norm_rows(self._g, x, gain, self.weight(norm.shift), norm.kind, norm.epsilon)
        if norm.kind == "rms":
            return self._g.RMSNormalization(x, gain, epsilon=norm.epsilon)
        # ONNX Runtime's fusions crash on a shift that is given as an empty input.
        shift = [self.weight(norm.shift)] if norm.shift else []
        return self._g.LayerNormalization(x, gain, *shift, epsilon=norm.epsilon)

    def linear(
        self,
        x: Value,
        parts: Sequence[Linear],
        role: Role = "layer",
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
        attributes = LinearAttributes(
            inputs=parts[0].weight.shape[1],
            outputs=channels // 2 if gated else channels,
            norm=norm.kind if norm else "none",
            epsilon=norm.epsilon if norm else 0.0,
            activation=activation,
            gated=int(gated),
        )
        if self._encoding.device == "cpu" and self._bits(role):
            return self._quantized(x, parts, norm, attributes, residual, role)
        return self._standard(x, parts, norm, attributes, residual, role)

    def logits(self, x: Value, head: Linear, norm: Norm | None) -> Value:
        return self.widen(self.linear(x, [head], "output head", norm=norm))

    def _bits(self, role: Role) -> int | None:
        """Of a weight. The first and last layers suffer most from four. A head may be too small."""
        precision, device = self._encoding.precision, self._encoding.device
        if precision not in ("int8", "int4") or role == "encoder head":
            return None
        if role in ("output head", "convolution"):
            return 8 if device == "cpu" else None
        return 8 if precision == "int8" else 4

    def _standard(
        self,
        x: Value,
        parts: Sequence[Linear],
        norm: Norm | None,
        attributes: LinearAttributes,
        residual: Value | None,
        role: Role,
    ) -> Value:
        g, name = self._g, parts[0].weight.key
        unit = np.float32(1 if residual is None else self._headroom(parts))
        if self._bits(role) and not attributes.inputs % BLOCK:
            y = self._int4_product(self._normed(x, norm), parts, norm, unit)
        else:
            # Stock MatMul prepacks a constant, and then a row's sum has one order in any batch.
            matrix = self.narrow_constant(
                f"{name}/matrix", lambda: _transposed(_divided(self._matrix(parts), unit))
            )
            y = g.MatMul(self._normed(x, norm), matrix)
        if any(part.bias for part in parts):
            y = g.Add(y, self.narrow_constant(f"{name}/bias", lambda: self._bias(parts) / unit))
        y = self._activate(y, attributes)
        return y if residual is None else self._add_residual(y, float(unit), residual)

    def _int4_product(
        self, x: Value, parts: Sequence[Linear], norm: Norm | None, unit: np.float32
    ) -> Value:
        name, inputs = parts[0].weight.key, parts[0].weight.shape[1]
        quantized = cache(
            lambda: quantize_blocks(
                _divided(self._matrix(parts), unit), importance(*self._inputs_of(parts, norm))
            )
        )
        weight = self.constant(f"{name}/int4", lambda: quantized()[0])
        scales = self.narrow_constant(f"{name}/scales", lambda: quantized()[1])
        channels = sum(part.weight.shape[0] for part in parts)
        return matmul_nbits(self._g, x, weight, scales, inputs, channels)

    def _normed(self, x: Value, norm: Norm | None) -> Value:
        """A product's input."""
        return self.narrow(self.norm(x, norm))

    def _activate(self, y: Value, attributes: LinearAttributes) -> Value:
        g = self._g
        if not attributes.gated:
            return activate(g, y, attributes.activation)
        gates, gated = g.node("Split", [y], {"axis": 1, "num_outputs": 2}, outputs=2)
        return g.Mul(activate(g, gates, attributes.activation), gated)

    def _add_residual(self, y: Value, unit: float, residual: Value) -> Value:
        y = self.widen(y)
        return self._g.Add(y if unit == 1 else self._g.Mul(y, unit), residual)

    def _headroom(self, parts: Sequence[Linear]) -> float:
        """A power of two to compute a residual's addend in. T5's would overflow fp16 without it."""
        if self._encoding.product_type != "float16":
            return 1
        return float(2 ** np.ceil(np.log2(max(1, np.abs(self._matrix(parts)).max()))))

    def _quantized(
        self,
        x: Value,
        parts: Sequence[Linear],
        norm: Norm | None,
        attributes: LinearAttributes,
        residual: Value | None,
        role: Role,
    ) -> Value:
        bits, is_wide = self._bits(role), attributes.inputs >= _LEAST_BOUNDED_INPUTS
        form: Format = "int4" if bits == 4 else "full range"
        if bits == 8 and is_wide and role not in (*self._encoding.full_range, "convolution"):
            form, attributes = "bounded", replace(attributes, bounded=1)

        @cache
        def tensors() -> dict[str, Any]:
            matrix = arrange(self._matrix(parts), gated := bool(attributes.gated))
            gain, shift, factors, bias = balance(matrix, *self._inputs_of(parts, norm))
            bias += arrange(self._bias(parts), gated)
            quantized = quantize(matrix, form, factors)
            return {"gain": gain, "shift": shift, "bias": bias} | quantized._asdict()

        # In the order in which they are read.
        kinds = ["gain", "shift", "scales", "bias", *["group_scales"] * (bits == 4), "weight"]
        stored = {
            kind: self.constant(
                f"{parts[0].weight.key}/{kind}", partial(lambda k: tensors()[k], kind)
            )
            for kind in kinds
        }
        return linear(self._g, attributes, x, residual=residual, **stored)

    def _inputs_of(
        self, parts: Sequence[Linear], norm: Norm | None
    ) -> tuple[Floats, Floats, InputStatistics]:
        """The norm's gain and shift, and what they are applied to."""
        first = parts[0].weight
        size = first.shape[1]
        return (
            self.read(norm.gain) if norm else np.ones(size, np.float32),
            self.read(norm.shift) if norm and norm.shift else np.zeros(size, np.float32),
            self._encoding.calibration.get(first.key) or InputStatistics.unknown(size),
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


def _transposed(matrix: Floats) -> Floats:
    """In strips that fit the cache."""
    result = np.empty(matrix.shape[::-1], np.float32)
    for start in range(0, len(matrix), _STRIP):
        result[:, start : start + _STRIP] = matrix[start : start + _STRIP].T
    return result
