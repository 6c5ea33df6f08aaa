"""Opens bundles on one device, and shares the cache's memory between them."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from octavo.engine.backend import Backend
from octavo.engine.backends.cpu.library import resolve_kernels
from octavo.engine.backends.devices import Device, device_for, open_gpu
from octavo.engine.backends.opening import open_backend
from octavo.engine.backends.probe import probe_pages
from octavo.engine.backends.sessions import start_threads
from octavo.engine.base import BaseEngine
from octavo.engine.encoding import EncodingEngine
from octavo.engine.engine import Engine
from octavo.model.bundle import Bundle
from octavo.model.manifest import CacheLayout, Manifest
from octavo.server.errors import StartError
from octavo.server.models.budget import CacheShare
from octavo.server.models.placement import Placement
from octavo.server.settings import Settings

logger = logging.getLogger(__name__)

OpenBackend = Callable[[Bundle, Device], Backend]

GPU_CACHE_SHARE = 0.85  # of the free memory; captured graphs and fragmentation need the rest
_IDLE_BYTES, _IDLE_TOKENS = 64 * 2**20, 4096  # kept for prefix reuse, until more would have paid


def load_engines(
    bundles: Mapping[str, Bundle],
    settings: Settings,
    placement: Placement,
    cpu_shares: Callable[[], Mapping[str, CacheShare]],
    open_backend: OpenBackend = open_backend,
) -> dict[str, BaseEngine[Any]]:
    """Each has passed its probe."""
    threads = start_threads(placement.threads)
    if placement.device == "cpu":
        logger.info("CPU kernels: %s, on %d threads", resolve_kernels(settings.kernels), threads)
    # All weights are loaded first, so that the caches can share what memory is left.
    backends = {
        name: open_backend(bundle, device_for(bundle.manifest, placement.device, settings.kernels))
        for name, bundle in bundles.items()
    }
    manifests = {name: bundle.manifest for name, bundle in bundles.items()}
    shares = {**cpu_shares(), **_gpu_cache_shares(manifests, settings, placement.device)}

    engines: dict[str, BaseEngine[Any]] = {}
    for name, bundle in bundles.items():
        manifest, backend, detail = bundle.manifest, backends[name], ""
        engine: BaseEngine[Any]
        if manifest.cache:
            backend.reserve(_count_pages(name, manifest, shares[name].size))
            engine = Engine(
                backend,
                prefix_cache=settings.prefix_cache,
                speculative_decoding=settings.speculative_decoding,
                page_budget=max(1, shares[name].budget // manifest.layout.page_bytes),
            )
            detail = f", cache of {engine.pool.budget * backend.limits.page_size} tokens"
            if manifest.device == "cpu":  # a GPU's cache takes all of its memory at once
                engine.pool.idle_limit = _idle_pages(manifest.layout)
        else:
            engine = EncodingEngine(backend)
            if manifest.task and manifest.task.name == "embed" and manifest.task.pooling:
                detail = f", with {manifest.task.pooling} pooling"
        backend.probe()
        logger.info("Loaded %s: %s on %s%s", name, manifest.precision, manifest.device, detail)
        engines[name] = engine
    return engines


def _idle_pages(layout: CacheLayout) -> int:
    return max(_IDLE_BYTES // layout.page_bytes, _IDLE_TOKENS // layout.page_size)


def _gpu_cache_shares(
    manifests: Mapping[str, Manifest], settings: Settings, device: str
) -> dict[str, CacheShare]:
    names = [name for name, each in manifests.items() if each.cache and each.device != "cpu"]
    if not names:
        return {}
    free, _ = open_gpu(device).memory()
    size = settings.kv_cache_size or int(free * GPU_CACHE_SHARE)
    if size > free:
        raise StartError(f"--kv-cache-size is {size} bytes, and the GPU has {free} free")
    return dict.fromkeys(names, CacheShare(size // len(names), size // len(names)))


def _count_pages(name: str, manifest: Manifest, budget: int) -> int:
    page_bytes, least = manifest.layout.page_bytes, probe_pages(manifest)
    if budget < least * page_bytes:
        raise StartError(
            f"{name} has {budget} bytes for its cache, and needs at least {least * page_bytes}. "
            "Raise --kv-cache-size, or free memory on the device."
        )
    # A slot's number must fit in 32 bits.
    return min(budget // page_bytes, 2**31 // manifest.layout.page_size - 1)
