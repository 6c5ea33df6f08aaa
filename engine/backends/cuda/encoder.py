"""Runs an encoder-only model on a GPU."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backends.cuda import batches
from octavo.engine.backends.cuda.device import Device, MemoryReading
from octavo.engine.backends.cuda.graph import Buffer, DeviceGraph, Tensor
from octavo.engine.backends.feeds import split_encoded, text_feeds
from octavo.engine.step import Packed
from octavo.model.manifest import Manifest


class CudaEncoder:
    step_tokens = batches.PADDED_TOKENS
    replays = False

    def __init__(self, folder: Path, manifest: Manifest, device: Device, *, fused: bool) -> None:
        assert manifest.task
        self.fused = fused
        self.memory = MemoryReading(device)
        self._task, self._longest, self._device = manifest.task, manifest.max_source_tokens, device
        graph = folder / ("encoder.fused.onnx" if fused else "encoder.onnx")
        self._graph = DeviceGraph(device, device.open(graph, replays=False))
        self._output = Buffer(device)

    def encode(self, texts: Packed, types: list[int]) -> list[NDArray[np.float32]]:
        parts = []
        for feeds in batches.encoder_runs(text_feeds(texts) | {"types": np.array(types, np.int32)}):
            rows = len(feeds["tokens" if self._task.is_per_token else "past"])
            parts.append(part := np.empty((rows, self._task.size), np.float32))
            self._graph.run(
                feeds, {"encoded": Tensor("float32", part.shape, self._output.fit(part.nbytes))}
            )
            self._device.download(self._output.address, part)
        self.memory.refresh()
        return split_encoded(np.concatenate(parts), texts, self._task.is_per_token)

    def warm_up(self) -> None:
        """Runs its largest step, so that the memory for that is taken from now on."""
        counts = [self._longest] * max(1, self.step_tokens // self._longest)
        zeros = [0] * sum(counts)
        self.encode(Packed(zeros, counts, counts), zeros)

    def close(self) -> None:
        self._graph.attach({})
        self._output.free()
