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
from typing import Any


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

    def ask(self, request: object) -> bytes:
        try:
            self._connection.send_bytes(json.dumps(request).encode())
            return self._connection.recv_bytes()
        except (EOFError, OSError) as error:
            self.kill()
            raise WorkerEndedError from error

    def kill(self) -> None:
        self._is_killed = True
        self._process.kill()
        # At the lowest priority it may take a while to die.
        threading.Thread(target=self._process.wait, daemon=True).start()


def answer_requests(answer: Callable[[Any], bytes]) -> None:
    """The process's side. It returns when the server has gone."""
    with Connection(sys.stdin.fileno()) as connection, suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(answer(json.loads(connection.recv_bytes())))
