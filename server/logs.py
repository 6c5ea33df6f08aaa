"""The server's log, as text or JSON. A record's `fields` are its structured part."""

import json
import logging
import os
import re
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from queue import SimpleQueue
from typing import Any, NoReturn

from octavo.server.settings import LogFormat

_STANDARD_ERROR = 2
_BACKLOG = 10_000
_BUSY_LINES = 50  # in a second, past which they are gathered
_GATHER_SECONDS = 0.05
_BATCH = 64  # lines, whose formatting holds the GIL
_PLAIN = re.compile(r"[\w.:/+@-]+", re.ASCII)


def start_logging(form: LogFormat, level: str) -> None:
    handler = _BackgroundHandler()
    handler.setFormatter(_JsonFormatter() if form == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("octavo").setLevel(level.upper())
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # never shown
    logging.captureWarnings(True)


def exit_at_once(status: int) -> NoReturn:
    """With the log written. A normal exit would wait for threads that cannot be interrupted."""
    logging.shutdown()
    os._exit(status)


class _TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s")

    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return _time_of_day(int(record.created))

    def formatMessage(self, record: logging.LogRecord) -> str:
        pairs = [
            f" {name}={each if isinstance(each, str) and _PLAIN.fullmatch(each) else repr(each)}"
            for name, each in _fields_of(record).items()
        ]
        return f"{record.asctime} {record.levelname} {record.message}{''.join(pairs)}"


@lru_cache(1)
def _time_of_day(second: int) -> str:
    return time.strftime("%H:%M:%S", time.localtime(second))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry | _fields_of(record))


def _fields_of(record: logging.LogRecord) -> dict[str, Any]:
    return getattr(record, "fields", {})


class _BackgroundHandler(logging.Handler):
    """Writes from a thread of its own, so that a log that nobody reads holds up no call."""

    def __init__(self) -> None:
        super().__init__()
        self._entries: SimpleQueue[logging.LogRecord | str | None] = SimpleQueue()
        self._dropped = 0
        self._thread = threading.Thread(target=self._write, name="octavo-log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._entries.qsize() >= _BACKLOG:
            self._dropped += 1
            return
        if self._dropped:
            about = f"{self._dropped} log lines were dropped, because the log was not being read"
            self._entries.put(logging.makeLogRecord({"msg": about, "levelname": "WARNING"}))
            self._dropped = 0
        # A call's line is cheaper to format among others. Any other may hold what can change.
        is_settled = hasattr(record, "fields") and not (record.args or record.exc_info)
        self._entries.put(record if is_settled else self.format(record))

    def close(self) -> None:
        self._entries.put(None)
        self._thread.join(timeout=1)
        super().close()

    def _write(self) -> None:
        second = count = 0
        while True:
            batch = [self._entries.get()]
            batch += [self._entries.get() for _ in range(min(self._entries.qsize(), _BATCH))]
            _write_lines(self._line_of(entry) for entry in batch if entry is not None)
            if None in batch:
                return
            now = int(time.monotonic())
            second, count = now, len(batch) + (count if now == second else 0)
            # Waking for a line costs more than writing it.
            if count > _BUSY_LINES and len(batch) <= _BATCH:
                time.sleep(_GATHER_SECONDS)

    def _line_of(self, entry: logging.LogRecord | str) -> str:
        return entry if isinstance(entry, str) else self.format(entry)


def _write_lines(lines: Iterable[str]) -> None:
    # Not through sys.stderr, whose lock a blocked write would hold while Python exits.
    data = "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
    with suppress(OSError):
        while data:
            data = data[os.write(_STANDARD_ERROR, data) :]
