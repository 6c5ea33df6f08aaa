"""Has attention weights computed in a process of the lowest priority, so that no step waits."""

import asyncio
import json
import math
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from octavo.engine.backends.cpu.library import Kernels
from octavo.engine.backends.probe import Rows
from octavo.model.manifest import ATTENTION_FILE

_IDLE_SECONDS = 60


class Wanted(NamedTuple):
    output: str
    heads: Sequence[int]
    rows: int
    columns: int


class Watcher:
    """Belongs to the event loop. Its process starts when it is needed, and ends when idle."""

    def __init__(self, folder: Path, kernels: Kernels) -> None:
        self._arguments = str(folder / ATTENTION_FILE), kernels
        self._turn = asyncio.Lock()
        self._process: Process | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def weights(
        self, inputs: Mapping[str, Sequence[int]], wanted: Sequence[Wanted]
    ) -> list[Rows]:
        """[heads, rows, columns] for each that is wanted. Cancelling it stops the work."""
        async with self._turn:
            if self._idle:
                self._idle.cancel()
            try:
                return await self._ask(inputs, wanted)
            except BaseException:
                self.stop()
                raise
            finally:
                self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.stop)

    def stop(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        self._process = None

    async def _ask(
        self, inputs: Mapping[str, Sequence[int]], wanted: Sequence[Wanted]
    ) -> list[Rows]:
        if not self._process or self._process.returncode is not None:
            # A session of its own would get its own share of the CPU, whatever its priority.
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__name__}_process", *self._arguments),
                stdin=PIPE,
                stdout=PIPE,
                process_group=0,  # so that Ctrl-C does not end it while the server drains
            )
        process, arrays = self._process, []
        assert process.stdin and process.stdout
        heads = {each.output: each.heads for each in wanted}
        process.stdin.write(json.dumps([inputs, heads]).encode() + b"\n")
        for each in wanted:
            shape = len(each.heads), each.rows, each.columns
            data = await process.stdout.readexactly(4 * math.prod(shape))
            arrays.append(np.frombuffer(data, np.float32).reshape(shape))
        return arrays
