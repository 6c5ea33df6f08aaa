"""What both transports do with a call that has failed."""

import random

_MOST_SECONDS = 3600


def spread(retry_after: float) -> int:
    """In milliseconds. Never early, and not the same for all, who would come back together."""
    return 1 + int(1000 * min(retry_after, _MOST_SECONDS) * random.uniform(1, 1.2))


def let_go(error: BaseException) -> None:
    """Frees the request, which the frames of the error and of its causes hold.

    Those often lead back to the error, and only a rare full collection would end such a cycle.
    """
    causes = error.__cause__, error.__context__
    error.__traceback__ = error.__cause__ = error.__context__ = None
    for cause in causes:
        if cause is not None:
            let_go(cause)
