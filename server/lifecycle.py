"""Starts the server, watches it, and drains it on a signal."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

import uvloop

from octavo.engine.backends.opening import open_backend
from octavo.export.store import BundleStore
from octavo.server.errors import EngineError, StartError
from octavo.server.logs import exit_at_once
from octavo.server.models.heap import collect_seldom, keep_heap_small
from octavo.server.models.loading import OpenBackend
from octavo.server.models.registry import Registry
from octavo.server.models.starting import load_models
from octavo.server.service.keys import ApiKeys
from octavo.server.service.service import Service
from octavo.server.settings import Settings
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


def serve(settings: Settings, open_backend: OpenBackend = open_backend) -> None:
    """Serves until SIGTERM or SIGINT."""
    fill_standard_streams()
    raise_file_limit()
    try:
        uvloop.run(_serve(settings, open_backend))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't start new thread" not in str(error):
            raise
        raise StartError(
            f"There is not enough memory to serve: {error!r}. Free some, raise the limits on "
            "the process's memory and threads, or serve fewer or smaller models."
        ) from error


async def _serve(settings: Settings, open_backend: OpenBackend) -> None:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.append, number)
    async with AsyncExitStack() as stack:
        keys, metrics = _read_keys(settings), Metrics()
        if tracing := open_tracing(settings):
            stack.callback(tracing.close)
        tls = read_tls(settings)
        grpc_server, http_server = GrpcServer(settings), HttpServer(settings, tls, metrics)
        await http_server.start()
        try:
            stack.callback(_close, registry := Registry(settings, open_backend))
            await _load_unless_signalled(registry, settings, signals)
            reporter = Reporter(metrics, tracing, settings.log_prompts)
            service = Service(registry, settings, keys, reporter.report)
            stack.callback(service.close)
        finally:
            stack.push_async_callback(http_server.stop)  # its calls end before the service does
        metrics.watch(service, {name: method.task.name for name, method in METHODS.items()})
        collect_seldom()
        keep_heap_small(until=(has_stopped := threading.Event()))
        stack.callback(has_stopped.set)

        await grpc_server.start(service)
        stack.push_async_callback(grpc_server.stop)
        http_server.service, url = service, http_server.url
        if settings.http_api:
            logger.info("OpenAI's API is at %s/v1, and the playground at %s/", url, url)
        logger.info("Ready: gRPC on %s, metrics on %s/metrics", grpc_server.address, url)
        await _watch(service, grpc_server, lambda: bool(signals or registry.failure))
        await _drain(service, grpc_server, settings.drain_seconds, signals)
    if failure := registry.failure:
        raise EngineError(f"The engine cannot go on: {failure}")


async def _load_unless_signalled(
    registry: Registry, settings: Settings, signals: list[int]
) -> None:
    store = BundleStore()
    loading = asyncio.ensure_future(load_models(registry, settings, store))
    await _wait_for(loading, unless=lambda: bool(signals))
    if signals:
        logger.info("Stopping, once any download has ended. A second signal does not wait.")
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


async def _watch(service: Service, grpc_server: GrpcServer, until: Callable[[], bool]) -> None:
    while not until():
        service.registry.check(service.draining)
        await grpc_server.report(serving=service.registry.is_ready and not service.draining)
        await asyncio.sleep(_WATCH_SECONDS)


def _close(registry: Registry) -> None:
    if not registry.close():
        logger.error("A step is stuck, so the server exits without it")
        exit_at_once(1)


def _read_keys(settings: Settings) -> ApiKeys | None:
    if not settings.api_keys_file:
        if settings.host not in _LOOPBACK and not settings.tls_client_ca:
            logger.warning("Anyone who can reach %s may call: see --api-keys-file", settings.host)
        return None
    keys = ApiKeys(settings.api_keys_file)
    logger.info("API keys: %s", ", ".join(keys.names))
    return keys
