"""The engines of one host. They take turns on one thread, and come and go on another."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from octavo.engine.backend import Backend
from octavo.engine.backends.cpu.crowding import share_cores
from octavo.engine.backends.cpu.library import resolve_kernels
from octavo.engine.backends.devices import device_for
from octavo.engine.backends.sessions import start_threads
from octavo.engine.base import BaseEngine
from octavo.engine.engine import Engine
from octavo.engine.jobs import Update
from octavo.engine.thread import EngineThread
from octavo.model.bundle import Bundle
from octavo.server.models.budget import CacheSize
from octavo.server.models.loading import (
    OpenBackend,
    Order,
    gpu_cache_sizes,
    log_loaded,
    make_engine,
)
from octavo.server.models.placement import Placement
from octavo.server.settings import Settings

logger = logging.getLogger(__name__)

T = TypeVar("T")
Faults = dict[int, Exception]  # by the numbers of the orders that failed


class HostSettings(NamedTuple):
    settings: Settings
    placement: Placement
    open_backend: OpenBackend
    is_fleet: bool  # its models change, and each fails alone


class HostedEngines:
    """Its methods return at once, and take effect in the order in which they were called."""

    def __init__(
        self,
        host: HostSettings,
        deliver: Callable[[list[Update[Any]]], object],
        give_up: Callable[[Exception], object],
    ) -> None:
        self.engines: Mapping[int, BaseEngine[Any]] = {}  # replaced whole, for any thread to read
        self._host, self._is_on_cpu = host, host.placement.device == "cpu"
        # After a fault on a GPU, nothing else in the process can be trusted to work.
        self.thread = EngineThread([], deliver, give_up, host.is_fleet and self._is_on_cpu)
        self._changes: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._has_stopped = threading.Event()
        threads = start_threads(host.placement.threads)
        if self._is_on_cpu:
            kernels = resolve_kernels(host.settings.kernels)
            logger.info("CPU kernels: %s, on %d threads", kernels, threads)
            if not host.settings.threads:
                share_cores(until=self._has_stopped)
        self.thread.start()
        threading.Thread(target=self._make_changes, name="octavo-models", daemon=True).start()

    def load(
        self,
        orders: Sequence[Order],
        open_bundle: Callable[[Order], Bundle],
        done: Callable[[Faults], object],
    ) -> None:
        """`done` is called on another thread, when the rest have passed their probes."""
        self._changes.put(partial(self._load, orders, open_bundle, done))

    def unload(self, number: int, done: Callable[[], object] = lambda: None) -> None:
        self._changes.put(partial(self._unload, number, done))

    def resize_cache(self, size: int) -> None:
        self.thread.between_steps(partial(self.thread.shared_cache.resize, size))

    def stop(self) -> bool:
        """False if a step is stuck."""
        self._has_stopped.set()
        self._changes.put(None)
        has_stopped = self.thread.stop(self._host.settings.stall_seconds)
        for engine in self.engines.values() if has_stopped else ():
            engine.backend.close()
        return has_stopped

    def _make_changes(self) -> None:
        while change := self._changes.get():
            try:
                change()
            except Exception:
                logger.exception("A model could not be closed")
            del change  # which may hold a bundle

    def _load(
        self,
        orders: Sequence[Order],
        open_bundle: Callable[[Order], Bundle],
        done: Callable[[Faults], object],
    ) -> None:
        faults: Faults = {}
        opened: dict[int, tuple[Bundle, Backend]] = {}
        # Other models wait for a probe. A GPU's may rightly take minutes, to capture its graphs.
        may_stall = self._is_on_cpu and bool(self.engines)

        @contextmanager
        def failing(*failed: Order) -> Iterator[None]:
            try:
                yield
            except Exception as error:  # ONNX Runtime's errors share no narrower base
                for order in failed:
                    faults[order.number] = error
                    if found := opened.pop(order.number, None):
                        self._on_device(found[1].close)

        # All weights are loaded first, so that a GPU's caches can share what memory is left.
        for order in orders:
            with failing(order):
                bundle = open_bundle(order)
                opened[order.number] = bundle, self._on_device(partial(self._open, bundle))
        sizes = {order.number: order.cache for order in orders}
        cached = [o for o in orders if o.number in opened and opened[o.number][0].manifest.cache]
        if cached and not self._is_on_cpu:
            with failing(*cached):
                placement, is_fleet = self._host.placement, self._host.is_fleet
                sizes |= self._on_device(
                    partial(gpu_cache_sizes, cached, placement.device, is_fleet)
                )
        for order in [each for each in orders if each.number in opened]:
            with failing(order):
                start = partial(self._start, order, *opened[order.number], sizes[order.number])
                self.thread.between_steps(start, may_stall).result()
        done(faults)

    def _open(self, bundle: Bundle) -> Backend:
        settings, placement, open_backend, _ = self._host
        return open_backend(bundle, device_for(bundle.manifest, placement.device, settings.kernels))

    def _start(self, order: Order, bundle: Bundle, backend: Backend, cache: CacheSize) -> None:
        """The probe runs its graphs on the threads that will serve, and so also warms it up."""
        manifest = bundle.manifest
        engine = make_engine(order.name, manifest, backend, order.settings, cache)
        backend.probe()
        self.thread.add(engine)
        if isinstance(engine, Engine) and self._is_on_cpu and not cache.budget:
            self.thread.shared_cache.add(engine, manifest.layout.page_bytes)
        self.engines = {**self.engines, order.number: engine}
        log_loaded(order.name, manifest, engine)

    def _unload(self, number: int, done: Callable[[], object]) -> None:
        if engine := self.engines.get(number):
            self.engines = {key: each for key, each in self.engines.items() if key != number}
            self.thread.between_steps(partial(self.thread.remove, engine)).result()
            self._on_device(engine.backend.close)
        done()

    def _on_device(self, work: Callable[[], T]) -> T:
        """A GPU's stream is one thread's at a time, so there the steps wait for this."""
        return work() if self._is_on_cpu else self.thread.between_steps(work).result()
