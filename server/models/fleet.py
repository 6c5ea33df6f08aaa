"""Keeps the registry's models as a config file has them, while they serve."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from contextlib import suppress

from octavo.export.store import BundleStore
from octavo.server.errors import LOAD_FAULTS, StartError
from octavo.server.models.background import in_background
from octavo.server.models.finding import stamp_of
from octavo.server.models.registry import LoadFailedError, Registry
from octavo.server.models.versions import Version
from octavo.server.settings import ModelSettings

logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 5, 3600

Models = Mapping[str, ModelSettings]


class Fleet:
    """Belongs to the event loop.

    What one edit of the file changes is applied together, or not at all. A model that has failed,
    or whose folder has new files, is loaded again by itself, and so holds up no edit.
    """

    def __init__(self, registry: Registry) -> None:
        self.is_behind = False  # the last attempt left a version that the file no longer names
        self.failures = 0
        self._registry = registry
        self._applied: Models = {}
        self._wanted: Models = {}
        self._stamps: dict[str, object] = {}  # of each one's folder, when it was last loaded
        self._attempt: asyncio.Task[None] | None = None
        self._attempting: Models = {}
        self._retry_at, self._pause = math.inf, _FIRST_RETRY_SECONDS

    async def start(self, wanted: Models, store: BundleStore) -> None:
        """It raises only if none loads."""
        self._applied = self._wanted = wanted
        self._registry.announce(wanted)
        if len(await self._load_each(wanted, await _stamps_of(wanted), store)) == len(wanted):
            raise StartError("No model could be loaded")

    def want(self, wanted: Models) -> None:
        """An attempt at other models is given up, with its export."""
        self._wanted, self._retry_at, self._pause = wanted, -math.inf, _FIRST_RETRY_SECONDS
        if wanted != self._attempting:
            self.stop()

    def check(self) -> None:
        """To be called several times a second."""
        if self._attempt and not self._attempt.done():
            return
        now, slots = time.monotonic(), self._registry.models.values()
        if now >= self._retry_at:
            self._retry_at, self._attempting = math.inf, self._wanted
            self._attempt = asyncio.create_task(self._catch_up(self._wanted))
        elif not (self.is_behind or any(_needs_loading(slot.current) for slot in slots)):
            self._retry_at, self._pause = math.inf, _FIRST_RETRY_SECONDS
        elif self._retry_at == math.inf:
            logger.info("What has failed is tried again in %d s, or on SIGHUP", self._pause)
            self._retry_at = now + self._pause
            self._pause = min(2 * self._pause, _LAST_RETRY_SECONDS)

    def stop(self) -> None:
        if self._attempt and not self._attempt.cancelling():
            self._attempt.cancel()

    async def wait_until_stopped(self) -> None:
        """Its export has then ended, and left no part."""
        if self._attempt:
            await asyncio.wait([self._attempt])

    async def _catch_up(self, wanted: Models) -> None:
        store = BundleStore(gives_way=True)
        try:
            stamps, before = await _stamps_of(wanted), self._applied
            is_behind = not await self._apply_edits(wanted, stamps, store)
            again = {
                name: own
                for name, own in before.items()
                if wanted.get(name) == own and self._is_outdated(name, stamps[name])
            }
            if is_behind:  # an edit that is refused must not keep a failed model down
                slots = self._registry.models
                again |= {n: own for n, own in before.items() if _needs_loading(slots[n].current)}
                stamps = await _stamps_of(again)
            for name in await self._load_each(again, stamps, store) if again else ():
                is_behind |= not _needs_loading(self._registry.models[name].current)
            self.is_behind = is_behind
            self.failures += is_behind
        finally:
            with suppress(asyncio.CancelledError):
                await in_background(lambda: store.close(waits_for_download=False))

    async def _apply_edits(
        self, wanted: Models, stamps: Mapping[str, object], store: BundleStore
    ) -> bool:
        edited = {name: own for name, own in wanted.items() if own != self._applied.get(name)}
        added = [name for name in wanted if name not in self._applied]
        removed = [name for name in self._applied if name not in wanted]
        if not (edited or removed):
            return True
        if edited:
            logger.info("Loading %s", ", ".join(edited))
        self._registry.announce(added)
        try:
            versions, _ = await self._registry.load(edited, store, together=True)
        except LoadFailedError as failure:
            _log_fault(
                f"No model was changed, because {failure.name} failed to load", failure.cause
            )
            return False
        finally:
            self._registry.withdraw(added)
        self._applied = wanted
        self._serve(versions, stamps, removed)
        return True

    async def _load_each(
        self, wanted: Models, stamps: Mapping[str, object], store: BundleStore
    ) -> list[str]:
        """Returns the names of those that failed."""
        versions, faults = await self._registry.load(wanted, store, together=False)
        for name, fault in faults.items():
            _log_fault(f"{name} failed to load", fault)
        self._registry.announce(faults, has_failed=True)
        if versions:
            self._serve(versions, stamps, [])
        return [*faults]

    def _serve(
        self, versions: Mapping[str, Version], stamps: Mapping[str, object], removed: list[str]
    ) -> None:
        self._registry.serve(versions, removed)
        for name, version in versions.items():
            self._stamps[name] = stamps[name]
            logger.info("Serving %s, version %s", name, version.model.manifest.digest)
        for name in removed:
            self._stamps.pop(name, None)
            logger.info("Removed %s", name)

    def _is_outdated(self, name: str, stamp: object) -> bool:
        """A folder that has gone changes nothing, since its weights are still open."""
        has_new_files = stamp is not None and stamp != self._stamps.get(name)
        return has_new_files or _needs_loading(self._registry.models[name].current)


def _needs_loading(version: Version | None) -> bool:
    return not version or version.is_broken


async def _stamps_of(models: Models) -> dict[str, object]:
    return await in_background(lambda: {name: stamp_of(own) for name, own in models.items()})


def _log_fault(outcome: str, fault: Exception) -> None:
    is_expected = isinstance(fault, LOAD_FAULTS)
    logger.error(
        "%s: %s", outcome, str(fault) or repr(fault), exc_info=None if is_expected else fault
    )
