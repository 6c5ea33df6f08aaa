"""Starts the server, and drains it on a signal."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from prometheus_client import disable_created_metrics

from octavo.server.engine.engine import Engine
from octavo.server.runtime.library import library_path, resolve_kernels
from octavo.server.runtime.sessions import start_threads
from octavo.server.served_model import ServedModel, load_models
from octavo.server.service import Service
from octavo.server.settings import Settings
from octavo.server.transports.grpc import GrpcServer
from octavo.server.transports.http import HttpServer

logger = logging.getLogger(__name__)

# Calls that race the transport's stop get CANCELLED, which clients do not retry. Refusing them
# with UNAVAILABLE for this long first moves them to another replica.
_REFUSAL_SECONDS = 1.0


def serve(settings: Settings, find_bundles: Callable[[], Mapping[str, Path]]) -> None:
    """Serves until SIGTERM or SIGINT. `find_bundles` gives each model's folder by its name."""
    asyncio.run(_serve(settings, find_bundles))


async def _serve(settings: Settings, find_bundles: Callable[[], Mapping[str, Path]]) -> None:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    async with AsyncExitStack() as stack:
        grpc_server = GrpcServer(settings.host, settings.grpc_port)
        http_server = HttpServer(settings.host, settings.http_port)
        stack.callback(http_server.stop)
        # The loop has nothing else to do yet, and an interrupt should reach this work at once.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        service = Service(_load_models(settings, find_bundles), settings.max_queue)
        stack.callback(service.close)
        gc.freeze()  # collections stop every stream, so spare them all that was loaded

        signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        await grpc_server.start(service)
        stack.push_async_callback(grpc_server.stop)
        http_server.service = service
        logger.info(
            "Ready: gRPC on %s, metrics on http://%s/metrics",
            grpc_server.address,
            http_server.address,
        )

        await signals.get()
        logger.info("Draining %d calls. A second signal stops them.", service.open_calls)
        service.draining = True
        await grpc_server.report_draining()
        started = time.monotonic()
        while signals.empty() and time.monotonic() - started < (
            settings.drain_seconds if service.open_calls else _REFUSAL_SECONDS
        ):
            await asyncio.sleep(0.05)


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
