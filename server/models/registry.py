"""Owns the models and their versions, from loading them to closing them."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from octavo.engine.backends.opening import open_backend
from octavo.export.store import BundleStore, Export
from octavo.model.bundle import Bundle
from octavo.model.errors import BundleChangedError
from octavo.model.manifest import Manifest, read_manifest
from octavo.server.models.background import in_background
from octavo.server.models.budget import Tenant
from octavo.server.models.defaults import with_defaults
from octavo.server.models.finding import find
from octavo.server.models.heap import give_back_soon
from octavo.server.models.hosts import Hosts
from octavo.server.models.loading import OpenBackend
from octavo.server.models.replicas.base import Report
from octavo.server.models.served_model import ServedModel
from octavo.server.models.versions import Slot, Version
from octavo.server.settings import ModelSettings, Settings

logger = logging.getLogger(__name__)

_FREEING_SECONDS = 2  # within which the memory of a closed version has gone back
_LAST_REPORT_SECONDS = 0.1  # within which a replica's process has sent the figures of a call


class LoadFailedError(Exception):
    def __init__(self, name: str, cause: Exception) -> None:
        self.name, self.cause = name, cause


class Registry:
    """Belongs to the event loop, and must be closed. One load runs at a time."""

    def __init__(
        self, settings: Settings, open_backend: OpenBackend = open_backend, is_fleet: bool = False
    ) -> None:
        self.models: Mapping[str, Slot] = {}  # replaced whole, for any thread to read
        self.draining: list[Version] = []
        self.hosts = Hosts(settings, open_backend, is_fleet)
        self.observers: list[Callable[[], None]] = []  # called after each change
        self._settings, self._is_fleet = settings, is_fleet
        self._rebudget_at = math.inf

    @property
    def is_healthy(self) -> bool:
        """False if only a restart of the server would bring some model back."""
        if self._is_fleet:  # which loads a failed model again
            return not any(host.is_stuck for host in self.hosts)
        return all(slot.state != "failed" for slot in self.models.values())

    @property
    def is_ready(self) -> bool:
        """In a fleet, one model must not take the traffic from the others."""
        are_ready = (slot.state == "ready" for slot in self.models.values())
        return any(are_ready) if self._is_fleet else all(are_ready)

    @property
    def failure(self) -> Exception | None:
        return next((host.failure for host in self.hosts if host.failure), None)

    async def load(
        self, wanted: Mapping[str, ModelSettings], store: BundleStore, together: bool
    ) -> tuple[dict[str, Version], dict[str, Exception]]:
        """Exports, verifies and probes them off the loop. The versions must then be served.

        If they load `together`, one's fault is raised as LoadFailedError, and none is kept.
        """
        versions, faults, tenants = dict[str, Version](), dict[str, Exception](), list[Tenant]()

        @contextmanager
        def failing(name: str) -> Iterator[None]:
            try:
                yield
            except Exception as error:  # of any kind, since it must not end the other models
                if together:
                    raise LoadFailedError(name, error) from error
                faults[name] = error

        try:
            found, bundles = dict[str, tuple[Path, Manifest]](), dict[Tenant, Bundle]()
            for name, own in wanted.items():
                with failing(name):
                    found[name] = await self._find(name, own, store)
            self.hosts.expect([manifest for _, manifest in found.values()])
            for name, (folder, manifest) in found.items():
                with failing(name):
                    tenants.append(self.hosts.admit(name, wanted[name], folder, manifest))
            for tenant in tenants:
                with failing(tenant.name):
                    bundles[tenant] = await in_background(partial(_verify, tenant))
            for tenant, replicas in self.hosts.load(bundles).items():
                with failing(tenant.name):
                    for replica in replicas:
                        if fault := await asyncio.shield(replica.opened):
                            raise fault
                    size = replicas[0].limits, min(replica.pages for replica in replicas)
                    own, kernels = tenant.settings, self._settings.kernels
                    given = bundles[tenant], *size, kernels, own.truncate, own.generation
                    make = partial(ServedModel, tenant.name, *given, self._is_fleet)
                    model = await in_background(make)
                    versions[tenant.name], tenant.is_open = Version(tenant, model, replicas), True
        except BaseException:
            versions.clear()
            raise
        finally:
            for tenant in tenants:
                if tenant.name not in versions:
                    self.hosts.release(tenant)
            if len(versions) < len(tenants):
                give_back_soon()
            self.hosts.rebudget()
        return versions, faults

    def serve(self, versions: Mapping[str, Version], removed: Collection[str] = ()) -> None:
        """In one step. The versions that these replace finish their calls."""
        models = {**self.models}
        for name in (*versions, *removed):
            slot = models.get(name, Slot())
            old = (slot.current,) if slot.current else ()
            self.draining += old
            models[name] = Slot(versions.get(name), slot.draining + old, slot.past)
        self._publish({name: slot for name, slot in models.items() if name not in removed})
        self.hosts.rebudget(logs=True)

    def announce(self, names: Collection[str], has_failed: bool = False) -> None:
        """Says that they are loading, or have failed to. One that has a version keeps its state."""
        slots = {name: self.models.get(name, Slot()) for name in names}
        self._publish(
            {**self.models} | {n: s._replace(has_failed=has_failed) for n, s in slots.items()}
        )

    def withdraw(self, names: Collection[str]) -> None:
        """For those that were announced, and have no version."""
        self._publish({name: slot for name, slot in self.models.items() if name not in names})

    def check(self, is_draining: bool) -> None:
        """To be called several times a second."""
        for host in self.hosts:
            host.check(is_draining)
        for slot in self.models.values():
            if slot.current:
                slot.current.check_files()
        now = time.monotonic()
        for version in [each for each in self.draining if not each.open_calls]:
            version.idle_since = min(version.idle_since, now)
            if now > version.idle_since + _LAST_REPORT_SECONDS:
                self._close_version(version)
        if now > self._rebudget_at:
            self._rebudget_at = math.inf
            self.hosts.rebudget()

    def close(self) -> bool:
        """False if a step is stuck, and its thread is still running."""
        have_stopped = [host.close() for host in self.hosts]
        for version in self.versions():
            version.model.close()
        return all(have_stopped)

    def versions(self) -> list[Version]:
        return [*(slot.current for slot in self.models.values() if slot.current), *self.draining]

    async def _find(
        self, name: str, own: ModelSettings, store: BundleStore
    ) -> tuple[Path, Manifest]:
        found = await in_background(partial(find, own, store))
        if isinstance(found, Export):
            with self.hosts.exporting(name, found.memory):
                found = await in_background(partial(store.make, found))
        manifest = await in_background(partial(read_manifest, found))
        return found, with_defaults(manifest, own.generation)

    def _close_version(self, version: Version) -> None:
        name, models = version.model.name, {**self.models}
        self.draining.remove(version)
        if (slot := models.get(name)) and version in slot.draining:
            past = Report.total([slot.past, *version.reports()]).at_rest()
            others = tuple(each for each in slot.draining if each is not version)
            models[name] = slot._replace(draining=others, past=past)
        self._publish(models)
        version.model.close()
        self.hosts.release(version.tenant)
        give_back_soon()
        self._rebudget_at = time.monotonic() + _FREEING_SECONDS
        logger.info("Closed %s, version %s", name, version.model.manifest.digest)

    def _publish(self, models: Mapping[str, Slot]) -> None:
        self.models = models
        for observer in self.observers:
            observer()


def _verify(tenant: Tenant) -> Bundle:
    if (bundle := Bundle(tenant.folder)).manifest.digest != tenant.manifest.digest:
        raise BundleChangedError(f"{tenant.folder} changed while it was being loaded")
    return bundle
