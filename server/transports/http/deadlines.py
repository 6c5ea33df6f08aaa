"""An HTTP call's deadline. Over gRPC, the library itself ends a call that is late."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from octavo.model.errors import quoted
from octavo.server.errors import CallError, invalid
from octavo.server.service.calls import Call

TIMEOUT_HEADER = "X-Request-Timeout"


async def by_deadline(call: Call, work: Callable[[], Awaitable[None]]) -> None:
    if (given := call.headers.get(TIMEOUT_HEADER)) is None:
        return await work()
    call.deadline = call.arrival + _read_seconds(given)
    try:
        async with asyncio.timeout_at(call.deadline) as limit:  # the loop's clock is monotonic
            await work()
    except TimeoutError as error:
        if not limit.expired():
            raise
        raise CallError("DEADLINE_PASSED", f"The call's {TIMEOUT_HEADER} passed") from error


def _read_seconds(given: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(given)) < math.inf:
            return seconds
    raise invalid(TIMEOUT_HEADER, f"must be seconds above 0, such as 2.5, not {quoted(given)}")
