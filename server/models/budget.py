"""Counts what the server needs of its memory limit, and gives the CPU's caches what is left."""

import logging
import resource
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from octavo.engine.backend import Limits
from octavo.engine.backends.cgroups import memory_limit, read
from octavo.model.manifest import SOURCE_TOKENIZER_FILE, TOKENIZER_FILE, WEIGHTS_FILE, Manifest
from octavo.server.errors import StartError
from octavo.server.models.placement import Placement, unshared_bytes
from octavo.server.settings import ModelSettings, Settings

logger = logging.getLogger(__name__)

_MIB = 2**20
_MOST_CACHE = 2048 * _MIB
_USEFUL_CACHE = 48 * _MIB  # for one model, so that short requests still run in batches
_LEAST_CACHE = 16 * _MIB
_BUSY_MODELS = 4  # so many of them are taken to need their cache at once
_CODE = 64 * _MIB  # the libraries' pages, which are not anonymous
_TEMPLATE_PROCESS, _MAPS_PROCESS = 24 * _MIB, 64 * _MIB
_REPLICA_PROCESS, _GRAPHS = 80 * _MIB, 8 * _MIB
_TOKENIZER_GROWTH = 32  # from its file to memory, with what grammars need
_TOKENIZING = 96 * _MIB
_ACTIVATIONS = 48 * _MIB
_COPIES = 4  # of a request, while it is parsed
# The rest are reserves.
_CERTAIN = "weights", "process", "steps", "replicas", "own caches", "export"


def intake_bytes(settings: Settings) -> int:
    """What may be arriving at once. A lower figure refuses nothing, and slows large requests."""
    return min(settings.max_queue_bytes, memory_limit() // 32)


@dataclass(eq=False)
class Tenant:
    """A version of a model, from when room is found for it until its memory is freed."""

    name: str
    settings: ModelSettings
    folder: Path
    manifest: Manifest
    placements: list[Placement]
    is_open: bool = False  # then the server's own process shows what it takes there

    @property
    def has_cpu_cache(self) -> bool:
        return self.manifest.device == "cpu" and self.manifest.cache is not None

    @property
    def shares_cache(self) -> bool:
        return self.manifest.cache is not None and not self.settings.kv_cache_size


class CacheSize(NamedTuple):
    """Of one replica, in bytes."""

    size: int = 0  # that one request may need. A GPU takes 0 to mean a part of its free memory.
    budget: int = 0  # that its batch may hold. 0 for its share of the host's.


class Budget(NamedTuple):
    """In bytes."""

    limit: int
    uses: Mapping[str, int]
    shared_cache: int  # of each host on the CPU that has one
    needed: int  # what must fit the limit, for every model to run


def cache_size(tenant: Tenant, tenants: Collection[Tenant], settings: Settings) -> CacheSize:
    own, given = tenant.settings, tenant.settings.kv_cache_size or settings.kv_cache_size
    neighbours = {
        t.name for t in tenants if t.shares_cache and {*t.placements} & {*tenant.placements}
    }
    sharers = len(neighbours) if tenant.shares_cache else 1
    if tenant.manifest.device != "cpu":  # a GPU's cache takes all of its memory at once
        return CacheSize((given or 0) // sharers)
    # Replicas that no one asked for must refuse nothing that one took.
    size = given // (own.replicas or 1) if given else _MOST_CACHE
    budget = (own.kv_cache_size or 0) // len(tenant.placements)
    return CacheSize(size if _is_reserving_free() else size // sharers, budget)


def count_budget(
    tenants: Collection[Tenant], settings: Settings, process_bytes: int, export_bytes: int = 0
) -> Budget:
    """`process_bytes` is what the server's process holds now, apart from its caches."""
    limit, uses = memory_limit(), _uses(tenants, settings, process_bytes, export_bytes)
    sharing = [each for each in tenants if each.has_cpu_cache and each.shares_cache]
    hosts = len({placement for each in sharing for placement in each.placements})
    certain = sum(uses.get(name, 0) for name in _CERTAIN)
    if not hosts:
        each = least = 0
    elif settings.kv_cache_size:
        each = least = settings.kv_cache_size // hosts
    else:
        needs = {t.name: max(_USEFUL_CACHE, _longest_request(t.manifest)) for t in sharing}
        largest, least = sorted(needs.values())[-_BUSY_MODELS:], _USEFUL_CACHE
        # A whole context comes before the reserves, which only a rare load fills.
        first = max(_LEAST_CACHE * len(largest), min(sum(largest), (limit - certain) // hosts))
        each = min(_MOST_CACHE, max(first, (limit - sum(uses.values())) // hosts))
    return Budget(limit, uses | {"cache": hosts * each}, each, certain + hosts * least)


def check_fits(budget: Budget, what: str) -> None:
    if budget.needed > budget.limit:
        raise StartError(
            f"There is no room for {what}: the server would need {budget.needed // _MIB} MiB, and "
            f"its limit is {budget.limit // _MIB}. An old version stays until the new one serves. "
            "Raise the limit, lower kv_cache_size, or remove a model first."
        )


def report(budget: Budget, settings: Settings) -> None:
    parts = ", ".join(f"{name} {size // _MIB}" for name, size in budget.uses.items())
    logger.info("Memory budget, of %d MiB: %s", budget.limit // _MIB, parts)
    if (total := sum(budget.uses.values())) > budget.limit:
        logger.warning(
            "At its fullest the server may need %d MiB, and the limit is %d. Raise the limit, "
            "lower %s--max-queue-bytes, or serve fewer models.",
            total // _MIB,
            budget.limit // _MIB,
            "--kv-cache-size or " if settings.kv_cache_size else "",
        )


def _uses(
    tenants: Collection[Tenant], settings: Settings, process_bytes: int, export_bytes: int
) -> dict[str, int]:
    hosts: dict[Placement, list[Manifest]] = {}
    for tenant in tenants:
        for placement in tenant.placements:
            hosts.setdefault(placement, []).append(tenant.manifest)
    files = {
        (t.folder, t.manifest.digest): t.manifest for t in tenants if t.manifest.device == "cpu"
    }
    opened, coming = ([t for t in tenants if t.is_open == is_open] for is_open in (True, False))
    coming_bytes = (
        _tokenizer_bytes([t.manifest for t in tenants])
        - _tokenizer_bytes([t.manifest for t in opened])
        + sum(_engine_bytes(t.manifest) for t in coming if not t.placements[0].has_process)
    )
    latest = {tenant.name: tenant for tenant in tenants}.values()
    uses = {
        "weights": sum(each.file_sizes.get(WEIGHTS_FILE, 0) for each in files.values()),
        "process": _CODE + process_bytes + coming_bytes,
        "steps": sum(max(map(_step_bytes, own)) for at, own in hosts.items() if at.device == "cpu"),
        "worker processes": sum(_worker_bytes(each.manifest) for each in latest),
        "tokenizing": _TOKENIZING,
        "queues": sum(each.settings.max_queue_bytes for each in latest),
        "receiving": _COPIES * intake_bytes(settings),
    }
    rarer = {
        "replicas": sum(
            _REPLICA_PROCESS + _tokenizer_bytes(own) + sum(map(_engine_bytes, own))
            for placement, own in hosts.items()
            if placement.has_process
        ),
        "own caches": sum(t.settings.kv_cache_size or 0 for t in tenants if t.has_cpu_cache),
        "export": export_bytes,
    }
    return uses | {name: size for name, size in rarer.items() if size}


def _step_bytes(manifest: Manifest) -> int:
    return _ACTIVATIONS + 4 * Limits().rows * manifest.vocabulary_size * bool(manifest.cache)


def _engine_bytes(manifest: Manifest) -> int:
    return _GRAPHS + unshared_bytes(manifest)


def _worker_bytes(manifest: Manifest) -> int:
    maps = bool(manifest.attention) * (1 + bool(manifest.languages))
    return _TEMPLATE_PROCESS * bool(manifest.chat_template) + _MAPS_PROCESS * maps


def _tokenizer_bytes(manifests: Collection[Manifest]) -> int:
    """In one process, where equal files are read once."""
    sizes = {
        each.file_digests.get(name, (each.digest, name)): each.file_sizes.get(name, 0)
        for each in manifests
        for name in (TOKENIZER_FILE, SOURCE_TOKENIZER_FILE)
    }
    return _TOKENIZER_GROWTH * sum(sizes.values())


def _longest_request(manifest: Manifest) -> int:
    """The bytes of a whole context, with the model's own number of beams."""
    pages_for = Limits(manifest.layout.page_size).pages_for
    targets = manifest.generation.num_beams * (pages_for(manifest.context_length) + 1)
    return (pages_for(manifest.max_source_tokens) + targets) * manifest.layout.page_bytes


def _is_reserving_free() -> bool:
    """Whether each model may map the whole of the shared cache, of which it uses only a part."""
    limits = (resource.getrlimit(each)[0] for each in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    is_strict = read(Path("/proc/sys/vm/overcommit_memory")) == "2"
    return not is_strict and all(each == resource.RLIM_INFINITY for each in limits)
