"""Notices when files get other content, however they are replaced."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from octavo.server.config import read_file
from octavo.server.errors import StartError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class Watch:
    """Reads them by name, so it follows a swap of links, and works on any file system.

    It waits until they are the same twice, so a file that is being written is seldom taken.
    """

    def __init__(
        self,
        files: Mapping[str, Path],  # by their flags
        contents: Sequence[bytes],  # that are in use
        apply: Callable[[Sequence[bytes]], Awaitable[None]],  # it may raise StartError
    ) -> None:
        self.has_failed = False  # on what the files have now
        self.failures = 0
        self._files, self._apply = files, apply
        self._handled: Sequence[bytes] | str = [*contents]  # or why they could not be read
        self._is_asked = asyncio.Event()

    def ask(self) -> None:
        """Has them applied at once, changed or not."""
        self._is_asked.set()

    async def run(self) -> None:
        if not all(path.is_file() for path in self._files.values()):
            logger.info("%s is no regular file, so it is not read again", self._names)
            return
        seen = self._handled
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._is_asked.wait()
            is_asked = self._is_asked.is_set()
            self._is_asked.clear()
            before, seen = seen, await asyncio.to_thread(self._read)
            if is_asked or seen == before != self._handled:
                await self._handle(seen)

    @property
    def _names(self) -> str:
        return ", ".join(map(str, self._files.values()))

    def _read(self) -> Sequence[bytes] | str:
        try:
            return [read_file(path, flag) for flag, path in self._files.items()]
        except StartError as error:
            return str(error)

    async def _handle(self, seen: Sequence[bytes] | str) -> None:
        self._handled = seen
        try:
            if isinstance(seen, str):
                raise StartError(seen)
            await self._apply(seen)
            self.has_failed = False
        except Exception as error:  # of any kind, since the next change must still be seen
            cause = None if isinstance(error, StartError) else error
            logger.error("Not reloaded, so nothing has changed: %s", error, exc_info=cause)
            self.has_failed = True
            self.failures += 1
