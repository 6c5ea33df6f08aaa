"""The exporter's errors."""

MEMORY_REMEDY = (
    "Export needs more than serving does. Allow more, or run `octavo export` on a larger machine "
    "and serve the bundle."
)


class ExportError(Exception):
    """A bundle cannot be written where, or checked on what, the user asked."""
