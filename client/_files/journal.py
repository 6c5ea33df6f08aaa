"""Keeps each part that has been translated, until its whole job is done."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)


class Journal:
    """A line of JSON for each part, under a key that covers all that its translation depends on."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._parts: dict[str, Any] = {}
        if path and path.is_file():
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line that was being written
                    self._parts.update(json.loads(line))

    def find(self, key: str) -> Any:
        return self._parts.get(key)

    def keep(self, key: str, part: Any) -> None:
        if not self._path:
            return
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps({key: part}))
        except OSError as error:
            logger.warning("This job could not be resumed if it stopped: %s", error)
            self._path = None

    def remove(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
