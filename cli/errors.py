"""The failures that a command reports as one message, with no traceback."""

from octavo.model.errors import BundleError, CheckpointError
from octavo.server.errors import EngineError, StartError
from octavo.server.runtime.errors import DeviceError


class CommandError(Exception):
    """A command cannot do what it was asked."""


EXPECTED = CommandError, CheckpointError, BundleError, DeviceError, StartError, EngineError, OSError
