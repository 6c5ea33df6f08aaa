"""Makes engines of bundles on one device, each with its cache."""

import logging
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from octavo.engine.backend import Backend
from octavo.engine.backends.devices import Device, open_gpu
from octavo.engine.backends.probe import probe_pages
from octavo.engine.base import BaseEngine
from octavo.engine.encoding import EncodingEngine
from octavo.engine.engine import Engine
from octavo.model.bundle import Bundle
from octavo.model.manifest import Manifest
from octavo.server.errors import StartError
from octavo.server.models.budget import CacheSize
from octavo.server.settings import ModelSettings
from octavo.server.speech.recording import NEEDS_EXTRA

logger = logging.getLogger(__name__)

OpenBackend = Callable[[Bundle, Device], Backend]

GPU_CACHE_SHARE = 0.85  # of the free memory; captured graphs and fragmentation need the rest
_IDLE_BYTES, _IDLE_TOKENS = 64 * 2**20, 4096  # kept for prefix reuse, until more would have paid
_IDLE_WINDOWS = 4  # of audio, each of which lies idle for a step or two between its jobs


class Order(NamedTuple):
    """For a host to load a version of a model."""

    number: int  # of the version, among all that the server has had
    name: str
    folder: Path
    digest: str  # that its bundle must have
    settings: ModelSettings
    cache: CacheSize


def make_engine(
    name: str, manifest: Manifest, backend: Backend, own: ModelSettings, cache: CacheSize
) -> BaseEngine[Any]:
    """It has yet to pass its probe."""
    if not manifest.cache:
        return EncodingEngine(backend)
    backend.reserve(_count_pages(name, manifest, cache.size))
    engine = Engine(
        backend, prefix_cache=own.prefix_cache, speculative_decoding=own.speculative_decoding
    )
    engine.set_budget((cache.budget or cache.size) // manifest.layout.page_bytes)
    if manifest.device == "cpu":  # a GPU's cache takes all of its memory at once
        engine.pool.idle_limit = _idle_pages(manifest)
    return engine


def log_loaded(name: str, manifest: Manifest, engine: BaseEngine[Any]) -> None:
    detail = ""
    if manifest.cache:
        detail = f", cache of {engine.forecast.pages * manifest.layout.page_size} tokens"
    elif manifest.task and manifest.task.name == "embed" and manifest.task.pooling:
        detail = f", with {manifest.task.pooling} pooling"
    logger.info("Loaded %s: %s on %s%s", name, manifest.precision, manifest.device, detail)
    if manifest.speech and not find_spec("av"):
        logger.warning("%s will refuse every recording. %s.", name, NEEDS_EXTRA)


def gpu_cache_sizes(
    orders: Sequence[Order], device: str, keeps_spare: bool
) -> Mapping[int, CacheSize]:
    """By the orders' numbers, once their weights are loaded. A spare share is for a later load."""
    free, _ = open_gpu(device).memory()
    if (given := sum(order.cache.size for order in orders)) > free:
        raise StartError(f"--kv-cache-size is {given} bytes, and the GPU has {free} free")
    shares = sum(not order.cache.size for order in orders) + keeps_spare
    each = int((free - given) * GPU_CACHE_SHARE) // max(1, shares)
    return {order.number: CacheSize(order.cache.size or each) for order in orders}


def _idle_pages(manifest: Manifest) -> int:
    layout, windows = manifest.layout, _IDLE_WINDOWS * bool(manifest.speech)
    tokens = max(_IDLE_TOKENS, windows * manifest.max_source_tokens)
    return max(_IDLE_BYTES // layout.page_bytes, tokens // layout.page_size)


def _count_pages(name: str, manifest: Manifest, budget: int) -> int:
    page_bytes, least = manifest.layout.page_bytes, probe_pages(manifest)
    if budget < least * page_bytes:
        raise StartError(
            f"{name} has {budget} bytes for its cache, and needs at least {least * page_bytes}. "
            "Raise --kv-cache-size, or free memory on the device."
        )
    # A slot's number must fit in 32 bits.
    return min(budget // page_bytes, 2**31 // manifest.layout.page_size - 1)
