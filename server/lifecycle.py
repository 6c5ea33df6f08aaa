"""Starts the server, watches it, and reloads or drains it on a signal."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

import uvloop

from octavo.engine.backends.opening import open_backend
from octavo.export.store import BundleStore
from octavo.server.config import Config
from octavo.server.errors import EngineError, StartError
from octavo.server.logs import exit_at_once
from octavo.server.models.fleet import Fleet
from octavo.server.models.heap import collect_seldom, keep_heap_small
from octavo.server.models.loading import OpenBackend
from octavo.server.models.registry import Registry
from octavo.server.models.starting import check_kernels, load_models
from octavo.server.reloading import Reloader, read_keys, warn_of_overrides
from octavo.server.service.access import Access
from octavo.server.service.keys import ApiKeys
from octavo.server.service.service import Service
from octavo.server.settings import Settings
from octavo.server.telemetry.fleet_metrics import FleetMetrics
from octavo.server.telemetry.metrics import Metrics
from octavo.server.telemetry.reporting import Reporter, open_tracing
from octavo.server.transports.grpc_calls import REFUSAL_SECONDS
from octavo.server.transports.grpc_server import GrpcServer
from octavo.server.transports.http.server import HttpServer
from octavo.server.transports.methods import METHODS
from octavo.server.transports.open_files import fill_standard_streams, raise_file_limit
from octavo.server.transports.tls import read_tls

logger = logging.getLogger(__name__)

_WATCH_SECONDS = 0.1
_LAST_REFUSAL_SECONDS = 1  # for those of calls that were open to the end to be sent
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def serve(config: Config, open_backend: OpenBackend = open_backend) -> None:
    """Serves until SIGTERM or SIGINT."""
    fill_standard_streams()
    raise_file_limit()
    try:
        uvloop.run(_serve(config, open_backend))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't start new thread" not in str(error):
            raise
        raise StartError(
            f"There is not enough memory to serve: {error!r}. Free some, raise the limits on "
            "the process's memory and threads, or serve fewer or smaller models."
        ) from error


async def _serve(config: Config, open_backend: OpenBackend) -> None:
    loop, settings, signals = asyncio.get_running_loop(), config.settings, list[int]()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signals.append, number)
    async with AsyncExitStack() as stack:
        warn_of_overrides(config)
        access, metrics = Access(_read_keys(settings)), Metrics()
        if tracing := open_tracing(settings):
            stack.callback(tracing.close)
        tls = read_tls(settings)
        grpc_server, http_server = GrpcServer(settings, tls), HttpServer(settings, tls, metrics)
        await http_server.start()
        try:
            registry = Registry(settings, open_backend, is_fleet=bool(config.models))
            stack.callback(_close, registry)
            fleet = Fleet(registry) if config.models else None
            reloader = Reloader(config, fleet, access, tls)
            loop.add_signal_handler(signal.SIGHUP, reloader.ask)
            store = BundleStore()
            await _unless_signalled(_load(config, registry, fleet, store), store, signals)
            reporter = Reporter(metrics, tracing, settings.log_prompts)
            service = Service(registry, settings, access, reporter.report)
            stack.callback(service.close)
        finally:
            stack.push_async_callback(http_server.stop)  # its calls end before the service does
        metrics.watch(service, {name: method.task.name for name, method in METHODS.items()})
        metrics.registry.register(FleetMetrics(service, reloader))
        keep_heap_small(until=(has_stopped := threading.Event()))
        stack.callback(has_stopped.set)

        await grpc_server.start(service)
        stack.push_async_callback(grpc_server.stop)
        reloader.start([*registry.models])
        stack.callback(reloader.stop)
        http_server.service, url = service, http_server.url
        if settings.http_api:
            logger.info("OpenAI's API is at %s/v1, and the playground at %s/", url, url)
        logger.info("Ready: gRPC on %s, metrics on %s/metrics", grpc_server.address, url)
        await _watch(service, grpc_server, lambda: bool(signals or registry.failure), fleet)
        if fleet:
            stack.push_async_callback(fleet.wait_until_stopped)
            fleet.stop()
        await _drain(service, grpc_server, settings.drain_seconds, signals)
    if failure := registry.failure:
        raise EngineError(f"The engine cannot go on: {failure}")


async def _load(
    config: Config, registry: Registry, fleet: Fleet | None, store: BundleStore
) -> None:
    if fleet and config.models:
        check_kernels(config.settings)
        collect_seldom()  # first, since these models may be closed
        await fleet.start(config.models, store)
    else:
        await load_models(registry, config.settings, store)
        collect_seldom()


async def _unless_signalled(load: Awaitable[None], store: BundleStore, signals: list[int]) -> None:
    loading = asyncio.ensure_future(load)
    await _wait_for(loading, unless=lambda: bool(signals))
    if signals:
        logger.info("Stopping, once any download has ended. A second signal does not wait.")
        loading.cancel()
        closing = asyncio.ensure_future(asyncio.to_thread(store.close))
        await _wait_for(closing, unless=lambda: len(signals) > 1)
        exit_at_once(128 + signals[0])
    loading.result()


async def _wait_for(work: asyncio.Future[Any], unless: Callable[[], bool]) -> None:
    while not (work.done() or unless()):
        await asyncio.wait([work], timeout=_WATCH_SECONDS)


async def _drain(
    service: Service, grpc_server: GrpcServer, seconds: float, signals: list[int]
) -> None:
    logger.info("Draining %d calls. A second signal stops them.", service.open_calls)
    started = time.monotonic()

    def has_waited(seconds: float) -> bool:
        return len(signals) > 1 or time.monotonic() - started >= seconds

    def drains_until(is_done: bool) -> bool:
        service.drain(0 if has_waited(seconds) else started + seconds - time.monotonic())
        return is_done

    await _watch(service, grpc_server, lambda: drains_until(has_waited(REFUSAL_SECONDS)))
    grpc_server.send_clients_away(seconds + _LAST_REFUSAL_SECONDS)
    await _watch(
        service, grpc_server, lambda: drains_until(not service.open_calls or has_waited(seconds))
    )


async def _watch(
    service: Service, grpc_server: GrpcServer, until: Callable[[], bool], fleet: Fleet | None = None
) -> None:
    while not until():
        service.registry.check(service.draining)
        if fleet:
            fleet.check()
        await grpc_server.report(service)
        await asyncio.sleep(_WATCH_SECONDS)


def _close(registry: Registry) -> None:
    if not registry.close():
        logger.error("A step is stuck, so the server exits without it")
        exit_at_once(1)


def _read_keys(settings: Settings) -> ApiKeys | None:
    if keys := read_keys(settings):
        logger.info("API keys: %s", keys.summary)
    elif settings.host not in _LOOPBACK and not settings.tls_client_ca:
        logger.warning("Anyone who can reach %s may call: see --api-keys-file", settings.host)
    return keys
