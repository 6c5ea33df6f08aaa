"""The exporter's errors."""


class ExportError(Exception):
    """A bundle cannot be written where, or checked on what, the user asked."""
