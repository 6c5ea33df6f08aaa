"""What an encoder of audio has in place of an embedding."""

import numpy as np

from octavo.export.graphs.dense import Dense
from octavo.export.operators.builder import FLOAT, Builder, Value
from octavo.model.log_mel import FRAMES_PER_TOKEN
from octavo.model.spec import Stack


def embed_audio(g: Builder, dense: Dense, stack: Stack) -> Value:
    """From whole windows of features to [tokens, width].

    Each convolution is a linear layer over neighbouring frames, so it has that layer's precisions
    and kernels, and on a GPU needs no cuDNN.
    """
    frames = stack.max_length * FRAMES_PER_TOKEN
    x = g.input("features", FLOAT, ["windows", frames, stack.convolutions[0].channels])
    for layer in stack.convolutions:
        reach = layer.taps // 2
        padded = g.Pad(g.Reshape(x, [-1, frames, layer.channels]), [0, reach, 0, 0, reach, 0])
        neighbours = np.arange(0, frames, layer.stride)[:, None] + np.arange(layer.taps)
        rows = g.Reshape(g.Gather(padded, neighbours, axis=1), [-1, layer.taps * layer.channels])
        x = dense.widen(dense.linear(rows, [layer.linear], "convolution", activation="gelu"))
        frames = len(neighbours)
    return x
