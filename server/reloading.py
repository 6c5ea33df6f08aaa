"""Applies changes of the config file, the keys and the certificate to a running server."""

import asyncio
import logging
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from octavo.server.config import Config, needs_restart, parse_config, read_file
from octavo.server.errors import StartError
from octavo.server.models.fleet import Fleet
from octavo.server.service.access import Access
from octavo.server.service.keys import ApiKeys
from octavo.server.settings import INHERITED, Settings
from octavo.server.telemetry.fleet_metrics import Reloads
from octavo.server.transports.tls import Tls
from octavo.server.watching import Watch

logger = logging.getLogger(__name__)

_KEYS_FLAG = "--api-keys-file"


def read_keys(settings: Settings) -> ApiKeys | None:
    if not (path := settings.api_keys_file):
        return None
    if not (keys := ApiKeys(read_file(path, _KEYS_FLAG), path)).names:
        raise StartError(f"{path} has no keys, so nobody could call. Add a line: NAME KEY")
    return keys


def warn_of_overrides(config: Config) -> None:
    if config.overridden:
        names = ", ".join(config.overridden)
        logger.warning("A flag or a variable overrides %s of %s", names, config.settings.config)


class Reloader:
    """Belongs to the event loop."""

    def __init__(
        self, config: Config, fleet: Fleet | None, access: Access, tls: Tls | None
    ) -> None:
        self.needing_restart: Sequence[str] = ()  # the file's settings that are not in force
        self._config, self._fleet, self._access, self._tls = config, fleet, access, tls
        self._watches: dict[str, Watch] = {}
        self._models: Collection[str] = ()
        self._tasks: list[asyncio.Task[None]] = []
        if path := config.settings.config:
            self._watches["config"] = Watch(
                {"--config": path}, [config.content], self._apply_config
            )
        if keys := access.keys:
            self._watches["keys"] = Watch({_KEYS_FLAG: keys.path}, [keys.content], self._apply_keys)
        if tls:
            self._watches["tls"] = Watch(tls.files, tls.contents, self._apply_tls)

    def start(self, models: Collection[str]) -> None:
        self._note_models(models)
        self._tasks = [asyncio.create_task(watch.run()) for watch in self._watches.values()]

    def ask(self) -> None:
        if self._watches:
            logger.info("Reloading on SIGHUP: %s", ", ".join(self._watches))
        else:
            logger.info("SIGHUP reloads --config, the keys and the certificate, and there are none")
        for watch in self._watches.values():
            watch.ask()

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def reloads(self) -> Iterator[Reloads]:
        for name, watch in self._watches.items():
            has_failed, failures = watch.has_failed, watch.failures
            if name == "config" and self._fleet:
                has_failed |= self._fleet.is_behind
                failures += self._fleet.failures
            yield Reloads(name, has_failed, failures)

    def _note_models(self, models: Collection[str]) -> None:
        self._models = models
        if self._access.keys:
            self._access.keys.warn_of_unserved(models)

    async def _apply_config(self, contents: Sequence[bytes]) -> None:
        running = self._config
        config = await asyncio.to_thread(parse_config, contents[0], running.given)
        path = config.settings.config
        if self._fleet and not config.models:
            raise StartError(f"{path} no longer has `models`")
        logger.info("Read %s", path)
        warn_of_overrides(config)
        names = needs_restart(running.settings, config.settings)
        if self._fleet and config.models:
            self._fleet.want(config.models)
            self._note_models(config.models)
        else:  # the models came from flags, and stay as they were loaded
            now, wanted = dict(running.settings), dict(config.settings)
            names += [name for name in INHERITED if now[name] != wanted[name]]
            names += ["models"] * bool(config.models)
        if names:
            logger.warning("A restart is needed for %s of %s", ", ".join(names), path)
        self.needing_restart = names

    async def _apply_keys(self, contents: Sequence[bytes]) -> None:
        """Even a file with no keys, or the last one could never be withdrawn."""
        assert self._access.keys
        path: Path = self._access.keys.path
        self._access.keys = keys = await asyncio.to_thread(ApiKeys, contents[0], path)
        if keys.names:
            logger.info("API keys: %s", keys.summary)
            keys.warn_of_unserved(self._models)
        else:
            logger.warning("%s has no keys now, so every call is refused", path)

    async def _apply_tls(self, contents: Sequence[bytes]) -> None:
        assert self._tls
        await asyncio.to_thread(self._tls.load, contents)
        logger.info("New connections get the certificate in %s", self._config.settings.tls_cert)
