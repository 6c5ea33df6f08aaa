"""Runs an encoder-only model on the CPU."""

from octavo.engine.backend import Limits
from octavo.engine.backends.cpu.library import Kernels
from octavo.engine.backends.feeds import encoder_feeds, split_encoded
from octavo.engine.backends.probe import BundleBackend
from octavo.engine.backends.sessions import open_session, session_options
from octavo.engine.step import Step, StepResult
from octavo.model.bundle import Bundle


class CpuEncoder(BundleBackend):
    """The kernels use the calling thread too, so a step has ended when `submit` returns."""

    limits = Limits()

    def __init__(self, bundle: Bundle, kernels: Kernels) -> None:
        super().__init__(bundle.manifest)
        assert bundle.manifest.task
        self._is_per_token = bundle.manifest.task.is_per_token
        self._session = open_session(bundle.folder / "encoder.onnx", session_options(kernels))
        self._inputs = [node.name for node in self._session.get_inputs()]

    def submit(self, step: Step) -> None:
        feeds = encoder_feeds(step)
        (encoded,) = self._session.run(None, {name: feeds[name] for name in self._inputs})
        self._outputs = split_encoded(encoded, step.sources, self._is_per_token)

    def collect(self) -> StepResult:
        return StepResult(outputs=self._outputs)

    def close(self) -> None:
        self._session = None
