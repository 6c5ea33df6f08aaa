"""A process that answers requests in turn, for work that must be held apart from the server.

A request is JSON, and an answer is bytes: nothing that the process sends is ever unpickled.
"""

import json
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

_EXIT_SECONDS = 2


class WorkerEndedError(Exception):
    """The process ended before it answered."""


class WorkerProcess:
    """Runs a module that calls `answer_requests`. One thread asks at a time, and any may kill."""

    def __init__(self, module: str, *arguments: str) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments],
                stdin=theirs.fileno(),
                # So Ctrl-C does not end it while the server drains. A session of its own would
                # also get its own share of the CPU, whatever its priority.
                process_group=0,
            )
        self._is_killed = False

    @property
    def is_alive(self) -> bool:
        return not self._is_killed and self._process.poll() is None

    def ask(self, request: object, patience: float | None = None) -> bytes:
        """With `patience`, a process that stands still for about that many seconds is killed."""
        answered = threading.Event()
        if patience:
            threading.Thread(target=self._watch, args=(answered, patience), daemon=True).start()
        try:
            self._connection.send_bytes(json.dumps(request).encode())
            return self._connection.recv_bytes()
        except (EOFError, OSError) as error:
            self.kill()
            raise WorkerEndedError from error
        finally:
            answered.set()

    def was_ended_by(self, signal: int) -> bool:
        """For after a WorkerEndedError."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        return self._process.returncode == -signal

    def kill(self) -> None:
        self._is_killed = True
        self._process.kill()
        # At the lowest priority it may take a while to die.
        threading.Thread(target=self._process.wait, daemon=True).start()

    def close(self) -> None:
        """For one that is idle, and of normal priority."""
        self._process.kill()
        self._process.wait()

    def _watch(self, answered: threading.Event, patience: float) -> None:
        """By CPU time, since on a crowded core a process that works can take any time."""
        before = None
        while not answered.wait(patience / 2):
            if (used := self._cpu_ticks()) == before:
                self.kill()
                return
            before = used

    def _cpu_ticks(self) -> int:
        try:
            fields = (
                Path(f"/proc/{self._process.pid}/stat").read_bytes().rpartition(b")")[2].split()
            )
        except OSError:
            return 0
        return int(fields[11]) + int(fields[12])  # in user mode and in the kernel


def answer_requests(answer: Callable[[Any], bytes]) -> None:
    """The process's side. It returns when the server has gone."""
    with Connection(sys.stdin.fileno()) as connection, suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(answer(json.loads(connection.recv_bytes())))
