"""The threads that take long work off the event loop."""

import asyncio
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from octavo.engine.thread import give_way_to_event_loop
from octavo.server.tasks.task import Lane
from octavo.server.text.grammars import start_compiler

T = TypeVar("T")

_THREADS = {"worker": 4, "bulk": 2, "writer": 4}


class Lanes:
    """Each model has its own, but for the compiler. A thread starts when it is first needed."""

    def __init__(self) -> None:
        compiler = start_compiler()
        compiler.submit(give_way_to_event_loop)
        self._threads: dict[tuple[Lane, str], ThreadPoolExecutor] = {("compiler", ""): compiler}

    async def run(self, lane: Lane, work: Callable[[], T], model: str = "") -> T:
        if lane == "loop":
            return work()
        if (name := (lane, "" if lane == "compiler" else model)) not in self._threads:
            self._threads[name] = ThreadPoolExecutor(
                _THREADS[lane], f"octavo-{lane}", give_way_to_event_loop
            )
        return await asyncio.get_running_loop().run_in_executor(self._threads[name], work)

    def keep_only(self, models: Collection[str]) -> None:
        """The threads of any other end when their work has."""
        for name in [
            (lane, model) for lane, model in self._threads if model and model not in models
        ]:
            self._threads.pop(name).shutdown(wait=False)

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(cancel_futures=True)
