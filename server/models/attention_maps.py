"""Has attention weights computed in a process, by default of the lowest priority."""

import asyncio
import ctypes
import math
import os
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from octavo.engine.backends.cpu.library import Kernels
from octavo.engine.backends.probe import Rows
from octavo.model.bundle import Bundle
from octavo.model.manifest import ATTENTION_FILE
from octavo.server.subprocesses import WorkerProcess

_IDLE_SECONDS = 60
_CLOSE_ON_EXEC = 1


class Wanted(NamedTuple):
    output: str
    heads: Sequence[int]
    rows: int
    columns: int


class AttentionMaps:
    """Belongs to the event loop. Its process starts when it is needed, and ends when idle."""

    def __init__(self, bundle: Bundle, kernels: Kernels, niceness: int = 19) -> None:
        self._weights = bundle.weights
        # The process opens what was verified through /proc, since the folder may be gone by then.
        graph = _memory_file(ATTENTION_FILE)
        weakref.finalize(self, os.close, graph)
        os.write(graph, bundle.attention_graph)
        files = (f"/proc/{os.getpid()}/fd/{each}" for each in (graph, self._weights.fileno()))
        self._arguments = *files, kernels, str(niceness), str(bundle.folder / ATTENTION_FILE)
        self._turn = asyncio.Lock()
        # Not the loop's default threads: they are few, and /metrics would wait behind slow maps.
        self._waiter = ThreadPoolExecutor(1, thread_name_prefix="octavo-maps")
        self._worker: WorkerProcess | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def weights(
        self, inputs: Mapping[str, Sequence[int]], wanted: Sequence[Wanted]
    ) -> list[Rows]:
        """[heads, rows, columns] for each that is wanted. Cancelling it stops the work."""
        loop = asyncio.get_running_loop()
        async with self._turn:
            self._weights.check()
            if self._idle:
                self._idle.cancel()
            if not self._worker or not self._worker.is_alive:
                self._worker = WorkerProcess(f"{__name__}_process", *self._arguments)
            heads = {each.output: each.heads for each in wanted}
            try:
                answer = await loop.run_in_executor(
                    self._waiter, self._ask, self._worker, [inputs, heads]
                )
            except BaseException:
                self.stop()
                raise
            self._idle = loop.call_later(_IDLE_SECONDS, self.stop)
        shapes = [(len(each.heads), each.rows, each.columns) for each in wanted]
        ends = [*accumulate(map(math.prod, shapes))]
        parts = np.split(np.frombuffer(answer, np.float32), ends[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def stop(self) -> None:
        if self._worker:
            self._worker.kill()
        self._worker = None

    def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        self.stop()
        self._waiter.shutdown(wait=False)

    def _ask(self, worker: WorkerProcess, request: object) -> bytes:
        try:
            return worker.ask(request)
        finally:  # a change may have spoiled the answer, or ended the process
            self._weights.confirm()


def _memory_file(name: str) -> int:
    """Through libc, since conda's Python is built without os.memfd_create."""
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file
