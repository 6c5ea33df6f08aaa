"""The threads that find, verify and open models, beside those that answer calls."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_background(work: Callable[[], T]) -> T:
    """On a thread of its own. If this is cancelled the work goes on, and nothing waits for it.

    A pool would keep the next change, and the server's exit, behind a download that nobody wants.
    """
    result = Future[T]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="octavo-loading", daemon=True).start()
    return await asyncio.wrap_future(result)
