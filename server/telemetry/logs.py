"""The server's log, as text or JSON. A record's `fields` are its structured part."""

import json
import logging
import os
import re
import threading
from contextlib import suppress
from datetime import UTC, datetime
from queue import Full, Queue
from typing import Any

from octavo.server.settings import LogFormat

_STANDARD_ERROR = 2
_BACKLOG = 10_000
_PLAIN = re.compile(r"[\w.:/+@-]+", re.ASCII)


def start_logging(form: LogFormat, level: str) -> None:
    handler = _BackgroundHandler()
    handler.setFormatter(_JsonFormatter() if form == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("octavo").setLevel(level.upper())
    logging.captureWarnings(True)


class _TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:
        pairs = (
            f"{name}={value if _PLAIN.fullmatch(str(value)) else repr(value)}"
            for name, value in _fields_of(record).items()
        )
        return " ".join([super().formatMessage(record), *pairs])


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
        self._lines: Queue[str | None] = Queue(_BACKLOG)
        self._dropped = 0
        self._thread = threading.Thread(target=self._write, name="octavo-log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        lines = [self.format(record)]
        if self._dropped:
            about = f"{self._dropped} log lines were dropped, because the log was not being read"
            notice = logging.makeLogRecord({"msg": about, "levelname": "WARNING"})
            lines.insert(0, self.format(notice))
        try:
            self._lines.put_nowait("\n".join(lines) + "\n")
            self._dropped = 0
        except Full:
            self._dropped += 1

    def close(self) -> None:
        with suppress(Full):
            self._lines.put_nowait(None)
        self._thread.join(timeout=1)
        super().close()

    def _write(self) -> None:
        # Not through sys.stderr, whose lock a blocked write would hold while Python exits.
        while line := self._lines.get():
            data = line.encode(errors="backslashreplace")
            with suppress(OSError):
                while data:
                    data = data[os.write(_STANDARD_ERROR, data) :]
