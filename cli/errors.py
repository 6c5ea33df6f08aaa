"""The failures that a command reports as one message, with no traceback."""

from octavo.model.errors import BundleError, CheckpointError, TrainingError
from octavo.server.errors import EngineError, StartError
from octavo.server.runtime.errors import DeviceError


class CommandError(Exception):
    """A command cannot do what it was asked."""


EXPECTED = (
    CommandError,
    CheckpointError,
    BundleError,
    TrainingError,
    DeviceError,
    StartError,
    EngineError,
    OSError,
)
