"""Runs an encoder-only model on a GPU."""

import numpy as np

from octavo.engine.backend import Limits
from octavo.engine.backends.cuda import batches
from octavo.engine.backends.cuda.backend import CudaBackend
from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.cuda.graph import Buffer, DeviceGraph, Tensor
from octavo.engine.backends.cuda.modes import Mode
from octavo.engine.backends.feeds import encoder_feeds, split_encoded
from octavo.engine.step import Packer, Step, StepResult, ints
from octavo.model.bundle import Bundle


class CudaEncoder(CudaBackend):
    limits = Limits(source_tokens=batches.PADDED_TOKENS)

    def __init__(self, bundle: Bundle, device: Gpu, mode: Mode) -> None:
        super().__init__(bundle, device, mode)
        assert bundle.manifest.task
        self._task = bundle.manifest.task
        graph = bundle.folder / ("encoder.fused.onnx" if mode.fused else "encoder.onnx")
        self._graph = DeviceGraph(device, graph)
        self._output = Buffer(device)

    def _submit(self, step: Step) -> None:
        """Its runs share one output buffer, so each is downloaded before the next."""
        self._texts, self._parts = step.sources, []
        for feeds in batches.encoder_runs(encoder_feeds(step)):
            rows = len(feeds["tokens" if self._task.is_per_token else "past"])
            self._parts.append(part := np.empty((rows, self._task.size), np.float32))
            self._graph.run(
                feeds, {"encoded": Tensor("float32", part.shape, self._output.fit(part.nbytes))}
            )
            self._device.download(self._output.address, part)

    def _collect(self) -> StepResult:
        self._read_memory_if_due()
        encoded = np.concatenate(self._parts)
        return StepResult(outputs=split_encoded(encoded, self._texts, self._task.is_per_token))

    def warm_up(self) -> None:
        texts, longest = Packer(), self._manifest.max_source_tokens
        for _ in range(max(1, self.limits.source_tokens // longest)):
            texts.add([0] * longest, longest)
        self.submit(Step(sources=texts.packed(), source_types=ints(texts.tokens)))
        self.collect()

    def close(self) -> None:
        self._graph.attach({})
        self._output.free()
