"""Runs an encoder-only model on a GPU."""

import math

import numpy as np

from octavo.engine.backend import Limits
from octavo.engine.backends.cuda import batches
from octavo.engine.backends.cuda.backend import CudaBackend
from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.cuda.graph import Buffer, DeviceGraph, Tensor
from octavo.engine.backends.cuda.modes import Mode
from octavo.engine.backends.feeds import Feeds, encoder_feeds, split_encoded
from octavo.engine.backends.probe import Rows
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
        fills = self._task.mask_token is not None
        self._fill = DeviceGraph(device, bundle.folder / "fill.onnx") if fills else None
        self._output, self._hidden = Buffer(device), Buffer(device)

    def _submit(self, step: Step) -> None:
        """Its runs share one output buffer, so each is downloaded before the next."""
        self._step, self._parts, self._logits, first = step, [], [], 0
        for feeds in batches.encoder_runs(encoder_feeds(step)):
            tokens, hidden = len(feeds["tokens"]), {}
            if self._fill:
                shape = tokens, self._fill.inputs["hidden"][1]
                hidden["hidden"] = Tensor("float32", shape, self._hidden.fit(4 * math.prod(shape)))
            shape = tokens if self._task.is_per_token else len(feeds["past"]), self._task.size
            self._parts.append(self._run(self._graph, feeds, hidden, "encoded", shape))
            masks = step.rows[(step.rows >= first) & (step.rows < first + tokens)] - np.int32(first)
            if self._fill and len(masks):
                shape = len(masks), self._manifest.vocabulary_size
                self._logits.append(self._run(self._fill, {"rows": masks}, hidden, "logits", shape))
            first += tokens

    def _run(
        self,
        graph: DeviceGraph,
        feeds: Feeds,
        tensors: dict[str, Tensor],
        output: str,
        shape: tuple[int, int],
    ) -> Rows:
        rows = np.empty(shape, np.float32)
        graph.run(
            feeds, tensors | {output: Tensor("float32", shape, self._output.fit(rows.nbytes))}
        )
        self._device.download(self._output.address, rows)
        return rows

    def _collect(self) -> StepResult:
        self._read_memory_if_due()
        encoded = np.concatenate(self._parts)
        logits = np.concatenate(self._logits) if self._logits else None
        outputs = split_encoded(encoded, self._step, self._task.is_per_token, logits)
        return StepResult(outputs=outputs)

    def warm_up(self) -> None:
        texts, longest = Packer(), self._manifest.max_source_tokens
        for _ in range(max(1, self.limits.source_tokens // longest)):
            texts.add([0] * longest, longest)
        masks = ints([0] if self._fill else [])
        self.submit(Step(sources=texts.packed(), source_types=ints(texts.tokens), rows=masks))
        self.collect()

    def close(self) -> None:
        for graph in filter(None, (self._graph, self._fill)):
            graph.attach({})
        self._output.free()
        self._hidden.free()
