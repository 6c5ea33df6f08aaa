"""A recording that comes in many messages or parts, and may take long over them."""

import time
from collections.abc import Awaitable
from typing import TypeVar

from octavo.server.errors import CallError
from octavo.server.transports import within

T = TypeVar("T")

_BYTES_A_TIMEOUT = 2**20


class UploadPace:
    """Gives a client its timeout for each MiB, so a long upload ends and a trickle does not."""

    def __init__(self, client_timeout: float) -> None:
        self._timeout, self._spent, self._bytes = client_timeout, 0.0, 0

    async def wait_for(self, transfer: Awaitable[T]) -> T:
        asked = time.monotonic()
        try:
            return await within(self._timeout, transfer, self._spent)
        except CallError as error:
            if error.reason != "CLIENT_STALLED":
                raise
            message = f"A MiB of the upload took over {self._timeout:g} s, the --client-timeout"
            raise CallError(error.reason, message) from None
        finally:
            self._spent += time.monotonic() - asked

    def count(self, size: int) -> None:
        self._bytes += size
        if self._bytes >= _BYTES_A_TIMEOUT:
            self._spent, self._bytes = 0.0, 0
