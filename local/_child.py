"""Starts and ends a LocalClient's process, and passes on its log.

The models do not run in the application's own process. There they would take over ONNX Runtime's
threads, so that the application could open no session, and wait for its threads to free the GIL.
"""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress

logger = logging.getLogger("octavo.local")
logger.addHandler(logging.NullHandler())  # so nothing is shown until logging is configured

_PROGRAM = "octavo.local._process"
_EXIT_SECONDS = 2
_KEPT_LINES = 20
# The libraries' own thread pools would compete with the kernels'.
_DEFAULT_VARIABLES = {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"}


class Child:
    def __init__(self) -> None:
        self.connection, theirs = socket.socketpair()
        for end in (self.connection, theirs):
            end.setblocking(True)  # whatever the application's default timeout is
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _PROGRAM, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env=_environment(),
                process_group=0,  # so that Ctrl-C ends a call, and not the models
                encoding="utf-8",
                errors="replace",
            )
        self._errors = deque[str](maxlen=_KEPT_LINES)
        self._log = threading.Thread(target=self._pass_on_log, name="octavo-log", daemon=True)
        self._log.start()

    @property
    def errors(self) -> list[str]:
        """The last that it has logged. They are all here once it has ended."""
        return [*self._errors]

    def end(self) -> None:
        """Any thread may call it, at any time, and again."""
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)  # at which it exits
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._log is not threading.current_thread():
            self._log.join(_EXIT_SECONDS)  # its own subprocesses hold the log open to their end

    def cause_of_end(self) -> str:
        code = self._process.returncode
        if code == -signal.SIGKILL:
            return "was killed, most likely for lack of memory"
        return f"ended ({signal.strsignal(-code) if code < 0 else f'status {code}'})"

    def _pass_on_log(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in filter(None, map(str.rstrip, lines)):
                level, message = _read_entry(line)
                logger.log(level, "%s", message)
                if level >= logging.ERROR:
                    self._errors.append(message)


def _read_entry(line: str) -> tuple[int, str]:
    try:
        entry = json.loads(line)
        parts = entry["message"], entry.get("exception")
        return logging.getLevelNamesMapping()[entry["level"]], "\n".join(filter(None, parts))
    except (ValueError, LookupError, TypeError):  # as Python and C libraries write when they crash
        return logging.ERROR, line


def _environment() -> dict[str, str]:
    # A notebook may have added the folder that has Octavo to its path.
    path = os.pathsep.join(filter(None, map(str, sys.path)))
    fixed = {"PYTHONPATH": path, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    return {**_DEFAULT_VARIABLES, **os.environ, **fixed}
