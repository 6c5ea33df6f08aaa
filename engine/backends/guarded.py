"""Lets no result out that a change to the bundle's weights may have spoiled."""

from abc import abstractmethod

from octavo.engine.backends.probe import BundleBackend
from octavo.engine.step import Step, StepResult
from octavo.model.bundle import Bundle


class GuardedBackend(BundleBackend):
    """BundleChangedError takes the place of such a result, and of any error that it may explain."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle.manifest)
        self._weights_file = bundle.weights

    def submit(self, step: Step) -> None:
        self._weights_file.check()
        try:
            self._submit(step)
        except Exception:
            self._weights_file.confirm()
            raise

    def collect(self) -> StepResult:
        try:
            return self._collect()
        finally:
            self._weights_file.confirm()

    @abstractmethod
    def _submit(self, step: Step) -> None: ...

    @abstractmethod
    def _collect(self) -> StepResult: ...
