"""Weights of four bits on a GPU, for ONNX Runtime's own MatMulNBits."""

import numpy as np
from numpy.typing import NDArray

from octavo.export.operators.builder import CONTRIB, Builder, Value
from octavo.export.operators.quantization import (
    Floats,
    by_panel,
    in_one_byte,
    in_steps_of,
    int4_scales,
)

BLOCK = 32  # inputs that share a scale. With no rotation, larger blocks would cost quality.


def matmul_nbits(
    g: Builder, x: Value, weight: Value, scales: Value, inputs: int, channels: int
) -> Value:
    attributes = {"K": inputs, "N": channels, "bits": 4, "block_size": BLOCK}
    return g.node("MatMulNBits", [x, weight, scales], attributes, domain=CONTRIB)[0]


def quantize_blocks(matrix: Floats, importance: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """[channels, inputs] to weights [channels, blocks, BLOCK / 2], and scales that fp16 holds."""
    by_place = importance.reshape(-1, 1, BLOCK).T.copy()

    def quantize(rows: Floats) -> tuple[NDArray[np.uint8], NDArray[np.float16]]:
        blocks = rows.reshape(len(rows), -1, BLOCK).transpose(2, 0, 1).copy()
        scales = int4_scales(blocks, by_place).astype(np.float16)
        halves = in_steps_of(blocks, scales)
        return in_one_byte(halves[0::2], halves[1::2]).transpose(1, 2, 0), scales

    weights, scales = zip(*by_panel(quantize, matrix), strict=True)
    return np.concatenate(weights), np.concatenate(scales, dtype=np.float32)
