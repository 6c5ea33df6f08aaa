"""The one error that the kit reports without a traceback."""


class KitError(Exception):
    """Its message says what is wrong, and what to do about it."""
