"""Errors whose message is meant for the person who named the model, or gave it its input."""

import reprlib

_QUOTER = reprlib.Repr()
_QUOTER.maxstring = 200


class CheckpointError(Exception):
    """A checkpoint cannot be read, or holds something that Octavo cannot express."""


class BundleError(Exception):
    """A bundle is damaged, too new, or does not give the answers that it should."""


class BundleChangedError(BundleError):
    """A file changed under a model that was using it, so its answers can no longer be trusted."""


class TableError(Exception):
    """A file of sources and their translations cannot be read, or could be read in two ways."""


class TrainingError(Exception):
    """The text cannot be trained on, or the run cannot go on as it was asked to."""


class InputError(Exception):
    """The model cannot take an input. `field` says which."""

    def __init__(self, field: str, detail: str) -> None:
        super().__init__(f"{field}: {detail}")
        self.field, self.detail = field, detail


class InputTooLongError(InputError):
    """A shorter one might do."""


def quoted(text: str) -> str:
    """A caller's text, escaped, and short enough for a message."""
    return _QUOTER.repr(text)
