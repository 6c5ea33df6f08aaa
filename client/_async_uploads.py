"""Reads the replies to an upload, and keeps the server's reason if it refuses one midway.

grpc.aio gets that status, and then writes "Internal error from Core" over it, when the message that
it was sending fails. No task runs between the two, so only a callback can see the first.
"""

from collections.abc import AsyncGenerator, Coroutine
from typing import Any

import grpc


async def replies_to(call: Any) -> AsyncGenerator[Any, None]:
    """Closing it cancels the call."""
    endings: list[list[Any]] = []

    def note_ending(_: object) -> None:
        parts = call.code, call.initial_metadata, call.trailing_metadata, call.details
        endings.append([_result_of(part()) for part in parts])

    call.add_done_callback(note_ending)
    try:
        async for reply in call:
            yield reply
    except grpc.aio.AioRpcError as error:
        if error.code() is endings[0][0]:
            raise
        raise grpc.aio.AioRpcError(*endings[0]) from None
    finally:
        call.cancel()


def _result_of(known: Coroutine[Any, Any, Any]) -> Any:
    try:
        known.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("a call that has ended has nothing to wait for")
