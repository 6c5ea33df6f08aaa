"""Dense layers for a GPU, where a decode step's time goes largely to its number of launches."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from octavo.export.graphs.dense import Dense
from octavo.export.operators.builder import CONTRIB, Value
from octavo.export.operators.linear import LinearAttributes
from octavo.model.spec import Linear, Norm, Stack

_ALIGNED_COLUMNS = 8  # cuBLAS has its fast kernels only for rows of whole 16 bytes


class CudaDense(Dense):
    def logits(self, x: Value, head: Linear, norm: Norm | None) -> Value:
        g, size = self._g, head.weight.shape[0]
        if not (padding := -size % _ALIGNED_COLUMNS):
            return super().logits(x, head, norm)
        matrix = self.narrow_constant(
            f"{head.weight.key}/padded",
            lambda: np.pad(self._matrix([head]).T, [(0, 0), (0, padding)]),
        )
        y = g.columns(g.MatMul(self._normed(x, norm), matrix), 0, size)
        if head.bias:
            y = g.Add(
                y, self.narrow_constant(f"{head.weight.key}/bias", lambda: self._bias([head]))
            )
        return self.widen(y)

    def _normed(self, x: Value, norm: Norm | None) -> Value:
        if not (norm and norm.kind == "rms" and self._narrow_type is np.float16):
            return super()._normed(x, norm)
        # The output takes the gain's type. ONNX Runtime has no such kernel for bf16.
        return self._g.RMSNormalization(x, self._narrow_gain(norm), epsilon=norm.epsilon)

    def _activate(self, y: Value, attributes: LinearAttributes) -> Value:
        if attributes.gated and attributes.activation == "silu":
            return self._g.node("SwiGLU", [y], {}, domain=CONTRIB)[0]
        return super()._activate(y, attributes)

    def _narrow_gain(self, norm: Norm) -> Value:
        return self.narrow_constant(f"{norm.gain.key}/narrow", lambda: self.read(norm.gain))


class Bf16DecoderDense(CudaDense):
    """Holds the residual stream in bf16, so that one launch adds to it and takes the next norm."""

    @staticmethod
    def suits(stack: Stack) -> bool:
        first = stack.layers[0].feed_forward
        return stack.norm_first and first.norm.kind == "rms" and not first.output_norm

    @cached_property
    def _sums(self) -> dict[Value, tuple[Value, Value]]:
        """Each Add to the stream, with its inputs. One that a norm takes over is left unused."""
        return {}

    @cached_property
    def _fused_sums(self) -> dict[Value, Value]:
        return {}

    def _add_residual(self, y: Value, unit: float, residual: Value) -> Value:
        stream = self._fused_sums.get(residual) or self.narrow(residual)
        self._sums[total := self._g.Add(y, stream)] = y, stream
        return total

    def _normed(self, x: Value, norm: Norm | None) -> Value:
        if not (norm and norm.kind == "rms" and x in self._sums):
            return super()._normed(self.widen(x), norm)
        inputs, settings = [*self._sums[x], self._narrow_gain(norm)], {"epsilon": norm.epsilon}
        outputs = self._g.node("SkipSimplifiedLayerNormalization", inputs, settings, 4, CONTRIB)
        outputs[1].name = outputs[2].name = ""  # its statistics
        self._fused_sums[x] = outputs[3]
        return outputs[0]


class WideDense(Dense):
    """Computes in fp32 from a bundle's own weights, so that a CPU can run a CUDA bundle's."""

    def narrow(self, x: Value) -> Value:
        return x

    def narrow_constant(self, name: str, make: Callable[[], NDArray[np.float32]]) -> Value:
        return self.widen(super().narrow_constant(name, make))
