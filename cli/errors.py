"""The failures that a command reports as one message, with no traceback."""

from octavo.engine.backends.errors import DeviceError
from octavo.export.errors import ExportError
from octavo.model.errors import BundleError, CheckpointError, TableError, TrainingError
from octavo.server.errors import EngineError, StartError


class CommandError(Exception):
    """A command cannot do what it was asked."""


EXPECTED = (
    CommandError,
    CheckpointError,
    BundleError,
    ExportError,
    TableError,
    TrainingError,
    DeviceError,
    StartError,
    EngineError,
    OSError,
)
