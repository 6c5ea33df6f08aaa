"""The command line's own error."""


class CommandError(Exception):
    """The command cannot do what was asked. The message says why, and is all that is shown."""
