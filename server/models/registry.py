"""Owns the models and their replicas, from loading them to closing them."""

import asyncio
import logging
import math
import os
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

from octavo.engine.backends.opening import open_backend
from octavo.model.bundle import Bundle
from octavo.model.errors import BundleChangedError
from octavo.server.errors import engine_down
from octavo.server.models.budget import cpu_cache_shares
from octavo.server.models.loading import OpenBackend, load_engines
from octavo.server.models.placement import place
from octavo.server.models.replicas.base import Host, Listener, Replica
from octavo.server.models.replicas.local import ThreadHost
from octavo.server.models.replicas.messages import Start
from octavo.server.models.replicas.remote import ProcessHost
from octavo.server.models.served_model import ServedModel
from octavo.server.settings import Settings

logger = logging.getLogger(__name__)


class Registry:
    """Belongs to the event loop. It must be closed, even if loading fails."""

    def __init__(self, settings: Settings, open_backend: OpenBackend = open_backend) -> None:
        self.models: dict[str, ServedModel] = {}
        self.replicas: dict[str, list[Replica]] = {}
        self._settings, self._open_backend = settings, open_backend
        self._hosts: list[Host] = []
        self._changed: set[str] = set()  # models whose files have changed

    async def load(self, folders: Mapping[str, Path]) -> None:
        """On other threads and in other processes, so that the loop answers /health meanwhile."""
        bundles = {
            name: await asyncio.to_thread(Bundle, folder) for name, folder in folders.items()
        }
        self._hosts = self._make_hosts(bundles)
        # All are waited for, so that none is still starting when they are closed.
        for outcome in await asyncio.gather(
            *(h.start() for h in self._hosts), return_exceptions=True
        ):
            if outcome:
                raise outcome
        for name, bundle in bundles.items():
            own = [host.replicas[name] for host in self._hosts if name in host.replicas]
            size = own[0].limits, min(replica.pages for replica in own)
            model = await asyncio.to_thread(
                ServedModel, name, bundle, *size, self._settings.kernels, self._settings.truncate
            )
            self.models[name], self.replicas[name] = model, own

    def listen(self, listener: Listener) -> None:
        for host in self._hosts:
            host.listener = listener

    @property
    def is_healthy(self) -> bool:
        """False if only a restart of the server would bring some model back."""
        is_lost = (all(each.is_lost for each in own) for own in self.replicas.values())
        return not (self._changed or any(is_lost))

    @property
    def is_ready(self) -> bool:
        is_up = (any(each.is_up for each in own) for own in self.replicas.values())
        return not self._changed and all(is_up)

    @property
    def failure(self) -> Exception | None:
        return next((host.failure for host in self._hosts if host.failure), None)

    def check_available(self, name: str) -> None:
        """Raises unless the model can take a call. One model's failure is its own."""
        if name in self._changed:
            raise engine_down()
        for replica in (own := self.replicas[name]):
            if replica.is_up:
                return
        raise min((each.refusal() for each in own), key=lambda error: error.retry_after or math.inf)

    def check(self, is_draining: bool) -> None:
        """A model whose files have changed refuses every call from then on."""
        for host in self._hosts:
            host.check(is_draining)
        for name in self.models.keys() - self._changed:
            try:
                self.models[name].bundle.check_unchanged()
            except BundleChangedError as error:
                logger.error("%s has failed: %s", name, error)
                self._changed.add(name)

    def close(self) -> bool:
        """False if a step is stuck, and its thread is still running."""
        have_stopped = [host.close() for host in self._hosts]
        for model in self.models.values():
            model.attention_maps.stop()
            model.tag_maps.stop()
        return all(have_stopped)

    def _make_hosts(self, bundles: Mapping[str, Bundle]) -> list[Host]:
        settings, hosts = self._settings, list[Host]()
        manifests = {name: bundle.manifest for name, bundle in bundles.items()}
        placements = place(manifests, settings)
        shares = cache(partial(cpu_cache_shares, manifests, settings, placements))
        files = {
            name: (each.folder.absolute(), each.manifest.digest) for name, each in bundles.items()
        }
        for number, placement in enumerate(placements, 1):
            if placement.has_process:
                start = settings, placement, files, shares(), self._open_backend
                hosts.append(ProcessHost(Start(f"Replica {number}", os.getpid(), *start)))
            else:
                own = {name: bundles[name] for name in placement.models}
                load = partial(load_engines, own, settings, placement, shares, self._open_backend)
                hosts.append(ThreadHost(load, settings.stall_seconds, not settings.threads))
        return hosts
