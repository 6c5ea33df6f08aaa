"""Starts the server, watches it, and drains it on a signal."""

import asyncio
import gc
import logging
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from prometheus_client import disable_created_metrics

from octavo.engine.backends.cpu.library import library_path, resolve_kernels
from octavo.engine.backends.sessions import start_threads
from octavo.engine.engine import Engine
from octavo.server.errors import EngineError
from octavo.server.models.served_model import ServedModel, load_models
from octavo.server.service.keys import ApiKeys
from octavo.server.service.service import Service
from octavo.server.settings import Settings
from octavo.server.telemetry.reporting import Reporter, open_tracing
from octavo.server.transports.grpc_calls import REFUSAL_SECONDS
from octavo.server.transports.grpc_server import GrpcServer
from octavo.server.transports.http.operations import OperationsServer
from octavo.server.transports.tls import read_tls

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.1
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def serve(settings: Settings, find_bundles: Callable[[], Mapping[str, Path]]) -> None:
    """Serves until SIGTERM or SIGINT. `find_bundles` gives each model's folder by its name."""
    asyncio.run(_serve(settings, find_bundles))


async def _serve(settings: Settings, find_bundles: Callable[[], Mapping[str, Path]]) -> None:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    async with AsyncExitStack() as stack:
        keys = _read_keys(settings)
        if tracing := open_tracing(settings):
            stack.callback(tracing.close)
        tls = read_tls(settings)
        grpc_server = GrpcServer(settings)
        operations = OperationsServer(
            settings.host, settings.http_port, tls if settings.http_api else None
        )
        stack.callback(operations.stop)
        # The loop has nothing else to do yet, and an interrupt should reach this work at once.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        models = _load_models(settings, find_bundles)
        reporter = Reporter(models, tracing, settings.log_prompts)
        service = Service(models, reporter, keys, settings.stall_seconds)
        stack.callback(_close, service)
        if settings.http_api:
            from octavo.server.transports.http.server import start_http_api

            stack.push_async_callback((await start_http_api(service, operations, settings)).cleanup)
            logger.info(
                "OpenAI's API is at %s/v1, and the playground at %s/", *[operations.url] * 2
            )
        gc.freeze()  # collections stop every stream, so spare them all that was loaded

        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.append, number)
        await grpc_server.start(service)
        stack.push_async_callback(grpc_server.stop)
        operations.service = service
        logger.info("Ready: gRPC on %s, metrics on %s/metrics", grpc_server.address, operations.url)
        await _watch(service, grpc_server, lambda: bool(signals or service.failure))

        logger.info("Draining %d calls. A second signal stops them.", service.open_calls)
        service.draining, started = True, time.monotonic()

        def has_waited(seconds: float) -> bool:
            return len(signals) > 1 or time.monotonic() - started >= seconds

        await _watch(service, grpc_server, lambda: has_waited(REFUSAL_SECONDS))
        grpc_server.send_clients_away(settings.drain_seconds)
        await _watch(
            service,
            grpc_server,
            lambda: not service.open_calls or has_waited(settings.drain_seconds),
        )
    if service.failure:
        raise EngineError(f"The engine cannot go on: {service.failure}")


async def _watch(service: Service, grpc_server: GrpcServer, until: Callable[[], bool]) -> None:
    was_alive = True
    while not until():
        service.last_heartbeat = time.monotonic()
        is_alive = service.is_alive
        if was_alive and not is_alive and not service.failure:
            logger.error("A step has run for longer than --stall-seconds, so /health now fails")
        await grpc_server.report(serving=is_alive and not service.draining)
        was_alive = is_alive
        await asyncio.sleep(_HEARTBEAT_SECONDS)


def _close(service: Service) -> None:
    if not service.close():
        logger.error("A step is stuck, so the server exits without it")
        logging.shutdown()
        os._exit(1)  # a normal exit would wait for the threads that the step holds


def _read_keys(settings: Settings) -> ApiKeys | None:
    if not settings.api_keys_file:
        if settings.host not in _LOOPBACK and not settings.tls_client_ca:
            logger.warning("Anyone who can reach %s may call: see --api-keys-file", settings.host)
        return None
    keys = ApiKeys(settings.api_keys_file)
    logger.info("API keys: %s", ", ".join(keys.names))
    return keys


def _load_models(
    settings: Settings, find_bundles: Callable[[], Mapping[str, Path]]
) -> list[ServedModel]:
    kernels = resolve_kernels(settings.kernels)
    if not library_path():
        logger.warning(
            "The operator library was not built, so models run several times slower. "
            "Install a C++ compiler and reinstall Octavo."
        )
    logger.info("CPU kernels: %s, on %d threads", kernels, start_threads(settings.threads))
    models = load_models(find_bundles(), settings)
    for model in models:
        manifest, cache = model.manifest, ""
        if isinstance(model.engine, Engine):
            cache = (
                f", cache of {model.engine.scheduler.pool.size * manifest.layout.page_size} tokens"
            )
        logger.info("Loaded %s: %s on %s%s", model.name, manifest.precision, manifest.device, cache)
    return models
