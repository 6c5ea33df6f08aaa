"""The processes that a benchmark starts."""

import os
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

OCTAVO = [sys.executable, "-m", "octavo.cli"]


class Process:
    _process: subprocess.Popen[str]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        self._process.terminate()
        return self._process.wait()

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


class Server(Process):
    """A real server, which logs each call as it would in use."""

    def __init__(
        self,
        *arguments: str,
        program: Sequence[str] = OCTAVO,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        command = [*program, "serve", "--grpc-port", "0", "--http-port", "0", *arguments]
        variables = {**os.environ, **(environment or {})}
        self._process = subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True)
        lines, log = self._process.stderr or (), ""
        for line in lines:
            if ready := re.search(r"gRPC on (\S+), metrics on (\S+)/metrics", line):
                self.address, self.url = ready.groups()
                threading.Thread(target=deque, args=(lines, 0), daemon=True).start()  # drains it
                return
            log += line
        raise SystemExit(f"The server did not start:\n{log}")
