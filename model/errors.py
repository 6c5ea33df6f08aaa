"""Errors whose message is meant for the person who named the model."""


class CheckpointError(Exception):
    """A checkpoint cannot be read, or holds something that Octavo cannot express."""


class BundleError(Exception):
    """A bundle is damaged, too new, or does not give the answers that it should."""


class TrainingError(Exception):
    """The text cannot be trained on, or the run cannot go on as it was asked to."""
