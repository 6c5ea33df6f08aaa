"""The processes that a benchmark starts."""

import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Self
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

OCTAVO = [sys.executable, "-m", "octavo.cli"]


class Process:
    _process: subprocess.Popen[str]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.wait()

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


class Server(Process):
    """A real server, which logs each call as it would in use."""

    def __init__(self, *arguments: str, program: Sequence[str] = OCTAVO) -> None:
        command = [*program, "serve", "--grpc-port", "0", "--http-port", "0", *arguments]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        lines, log = self._process.stderr or (), ""
        for line in lines:
            if ready := re.search(r"gRPC on (\S+), metrics on (\S+)/metrics", line):
                self.address, self._http = ready.groups()
                threading.Thread(target=deque, args=(lines, 0), daemon=True).start()  # drains it
                return
            log += line
        raise SystemExit(f"The server did not start:\n{log}")

    def check_health(self) -> None:
        urlopen(f"{self._http}/health").close()

    def count_calls(self, method: str) -> dict[str, int]:
        with urlopen(f"{self._http}/metrics") as reply:
            families = text_string_to_metric_families(reply.read().decode())
        (calls,) = (family.samples for family in families if family.name == "octavo_requests")
        ended = (sample for sample in calls if sample.value and sample.labels["method"] == method)
        return {sample.labels["status"]: int(sample.value) for sample in ended}
