"""Runs an encoder-only model on the CPU."""

import mmap

from octavo.engine.backend import Limits
from octavo.engine.backends.cpu.library import Kernels
from octavo.engine.backends.cpu.weights import map_weights, options_with
from octavo.engine.backends.feeds import encoder_feeds, split_encoded
from octavo.engine.backends.guarded import GuardedBackend
from octavo.engine.backends.sessions import OpenGraph, open_session
from octavo.engine.step import Step, StepResult
from octavo.model.bundle import Bundle


class CpuEncoder(GuardedBackend):
    """The kernels use the calling thread too, so a step has ended when `submit` returns."""

    limits = Limits(source_tokens=512)  # a larger step's activations no longer stay in the cache

    def __init__(
        self, bundle: Bundle, kernels: Kernels, open_graph: OpenGraph = open_session
    ) -> None:
        super().__init__(bundle)
        assert bundle.manifest.task
        self._is_per_token = bundle.manifest.task.is_per_token
        weights = map_weights(bundle.weights)
        self._weights: mmap.mmap | None = weights
        names = ["encoder"] if bundle.manifest.mask_token is None else ["encoder", "fill"]
        self._sessions = {
            name: open_graph(bundle.folder / f"{name}.onnx", options_with(weights, kernels))
            for name in names
        }
        self._inputs = [node.name for node in self._sessions["encoder"].get_inputs()]

    def _submit(self, step: Step) -> None:
        feeds, logits = encoder_feeds(step), None
        given = {name: feeds[name] for name in self._inputs}
        *hidden, encoded = self._sessions["encoder"].run(None, given)
        if len(step.rows):
            (logits,) = self._sessions["fill"].run(None, {"hidden": hidden[0], "rows": step.rows})
        self._outputs = split_encoded(encoded, step, self._is_per_token, logits)

    def _collect(self) -> StepResult:
        return StepResult(outputs=self._outputs)

    def close(self) -> None:
        self._sessions, self._weights = {}, None
