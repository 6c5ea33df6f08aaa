"""The threads that take long work off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from octavo.server.tasks.task import Lane
from octavo.server.text.grammars import start_compiler

T = TypeVar("T")


class Lanes:
    def __init__(self) -> None:
        self._threads = {
            "worker": ThreadPoolExecutor(4, thread_name_prefix="octavo-worker"),
            "writer": ThreadPoolExecutor(4, thread_name_prefix="octavo-writer"),
            "compiler": start_compiler(),
        }

    async def run(self, lane: Lane, work: Callable[[], T]) -> T:
        if lane == "loop":
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._threads[lane], work)

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(cancel_futures=True)
