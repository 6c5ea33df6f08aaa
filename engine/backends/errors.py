"""The backends' errors."""


class DeviceError(Exception):
    """This machine cannot run a model in the way that was asked for."""
