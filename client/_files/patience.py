"""How long a job waits for a server that is away or busy."""

import logging
import time

import grpc

logger = logging.getLogger(__name__)

GONE = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED
# Between attempts, each on a new channel: an old one waits ever longer before it connects again.
PAUSE_SECONDS = 1


class Patience:
    """So many seconds for each absence."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end: float | None = None

    def lasts(self) -> bool:
        """Whether to try again, after a call that the server did not take."""
        if self._end is None:
            self._end = time.monotonic() + self._seconds
            if self._seconds > 0:
                logger.warning("The server is away or busy. Trying for %g s.", self._seconds)
        return time.monotonic() < self._end

    def renew(self) -> None:
        self._end = None
