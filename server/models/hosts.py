"""Finds each version of a model its threads or processes, and its room in the memory budget."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from octavo.model.bundle import Bundle
from octavo.model.manifest import Manifest
from octavo.server.models.budget import Budget, Tenant, cache_size, check_fits, count_budget, report
from octavo.server.models.heap import anonymous_bytes
from octavo.server.models.loading import OpenBackend, Order
from octavo.server.models.placement import Placement, place, usual_replicas
from octavo.server.models.replicas.base import Host, Listener, Replica
from octavo.server.models.replicas.engines import HostSettings
from octavo.server.models.replicas.local import ThreadHost
from octavo.server.models.replicas.remote import ProcessHost
from octavo.server.settings import ModelSettings, Settings


class Hosts:
    """Belongs to the event loop. Only in a fleet is a model refused for the budget."""

    def __init__(self, settings: Settings, open_backend: OpenBackend, is_fleet: bool) -> None:
        self._settings, self._open_backend, self._is_fleet = settings, open_backend, is_fleet
        self._hosts: dict[Placement, Host] = {}
        self._listener: Listener | None = None
        self._numbers: dict[Tenant, int] = {}  # oldest first
        self._replicas: dict[Tenant, list[Replica]] = {}  # of those that hosts were told to load
        self._next_number = count()
        self._usual_replicas = self._export_bytes = self._shared_cache = 0

    def __iter__(self) -> Iterator[Host]:
        return iter(self._hosts.values())

    def listen(self, listener: Listener) -> None:
        self._listener = listener
        for host in self:
            host.listener = listener

    def expect(self, manifests: Sequence[Manifest]) -> None:
        """The first models on the CPU decide how many replicas such a model has by default."""
        on_cpu = [each for each in manifests if each.device == "cpu"]
        if on_cpu and not self._usual_replicas:
            self._usual_replicas = usual_replicas(on_cpu, self._settings.threads)

    def admit(self, name: str, own: ModelSettings, folder: Path, manifest: Manifest) -> Tenant:
        """It must be released, whether or not it loads."""
        placements = place(manifest, own, self._usual_replicas, self._settings.threads)
        tenant = Tenant(name, own, folder, manifest, placements)
        if self._is_fleet:
            check_fits(self._budget(tenant), name)
        self._numbers[tenant] = next(self._next_number)
        self.rebudget()
        return tenant

    @contextmanager
    def exporting(self, name: str, memory: int) -> Iterator[None]:
        """The caches shrink meanwhile."""
        self._export_bytes = memory
        try:
            if self._is_fleet and memory:
                check_fits(self._budget(), f"the export of {name}")
            self.rebudget()
            yield
        finally:
            self._export_bytes = 0
            self.rebudget()

    def load(self, bundles: Mapping[Tenant, Bundle]) -> dict[Tenant, list[Replica]]:
        """The replicas have yet to open."""
        orders: dict[Placement, list[Order]] = {}
        for tenant in bundles:
            cache = cache_size(tenant, self._numbers, self._settings)
            named = self._numbers[tenant], tenant.name, tenant.folder, tenant.manifest.digest
            for placement in tenant.placements:
                orders.setdefault(placement, []).append(Order(*named, tenant.settings, cache))
        by_number = {self._numbers[tenant]: bundle for tenant, bundle in bundles.items()}
        loading = {at: self._host_at(at).load(own, by_number) for at, own in orders.items()}
        for tenant in bundles:
            self._replicas[tenant] = [
                loading[at][self._numbers[tenant]] for at in tenant.placements
            ]
        return {tenant: self._replicas[tenant] for tenant in bundles}

    def release(self, tenant: Tenant) -> None:
        number = self._numbers.pop(tenant)
        for replica in self._replicas.pop(tenant, ()):
            replica.host.unload(number)

    def rebudget(self, logs: bool = False) -> None:
        budget = self._budget()
        if logs:
            report(budget, self._settings)
        self._shared_cache = budget.shared_cache
        for host in self:
            host.resize_cache(budget.shared_cache)

    def _budget(self, *more: Tenant) -> Budget:
        caches = sum(
            pages.resident * tenant.manifest.layout.page_bytes
            for tenant, (replica, *_) in self._replicas.items()
            if tenant.is_open and not tenant.placements[0].has_process
            if (pages := replica.report().pages)
        )
        process_bytes = max(0, anonymous_bytes() - caches)
        tenants = [*self._numbers, *more]
        return count_budget(tenants, self._settings, process_bytes, self._export_bytes)

    def _host_at(self, placement: Placement) -> Host:
        if placement not in self._hosts:
            own = HostSettings(self._settings, placement, self._open_backend, self._is_fleet)
            name = f"Replica {1 + sum(each.has_process for each in self._hosts)}"
            host = ProcessHost(name, own) if placement.has_process else ThreadHost(own)
            self._hosts[placement], host.listener = host, self._listener
            host.resize_cache(self._shared_cache)
        return self._hosts[placement]
