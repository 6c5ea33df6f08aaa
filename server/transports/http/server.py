"""The HTTP port: /metrics, /health and /ready, and with --http-api, the API and its pages."""

import asyncio
import logging
import socket

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from octavo.proto.v1 import MAX_MESSAGE_BYTES
from octavo.server.errors import StartError
from octavo.server.service.service import Service
from octavo.server.settings import Settings
from octavo.server.telemetry.metrics import Metrics
from octavo.server.transports import join_address
from octavo.server.transports.http.accepting import Acceptor
from octavo.server.transports.tls import Tls

logger = logging.getLogger(__name__)

_DOWN = "a model or the engine has failed, or is stuck"
_NO_API = "This port serves /metrics, /health and /ready. --http-api adds the rest."


def check_http_settings(settings: Settings) -> None:
    if settings.cors_origins and not settings.http_api:
        raise StartError("--cors-origins needs --http-api, which adds the routes to call.")


class HttpServer:
    """Answers from the start, while the models load: alive at once, and ready with a service."""

    def __init__(self, settings: Settings, tls: Tls | None, metrics: Metrics) -> None:
        check_http_settings(settings)
        self.service: Service | None = None
        tls, self._metrics = tls if settings.http_api else None, metrics
        listener = _listen(settings.host, settings.http_port)
        self._acceptor = Acceptor(listener, tls)
        address = join_address(settings.host, listener.getsockname()[1])
        self.url = f"{'https' if tls else 'http'}://{address}"

        app = web.Application(middlewares=[self._once_started], client_max_size=MAX_MESSAGE_BYTES)
        app.middlewares.insert(0, self._acceptor.mark_busy)
        operations: dict[str, Handler] = {
            "/health": self._health,
            "/ready": self._ready,
            "/metrics": self._scrape,
            "/health/{model:.+}": self._model_state,  # a model's name may have a slash
            "/ready/{model:.+}": self._model_state,
        }
        app.add_routes([web.get(path, handler) for path, handler in operations.items()])
        if settings.http_api:
            from octavo.server.transports.http.api import add_api  # its schemas take time to build

            add_api(app, self._started_service, settings)
        else:
            app.add_routes([web.post(path, handler) for path, handler in operations.items()])
            app.router.add_route("*", "/{path:.*}", _no_api)
        logger.addFilter(_is_our_fault)
        self._runner = web.AppRunner(
            app,
            handler_cancellation=True,  # a hang-up stops the work
            access_log=None,
            logger=logger,
            auto_decompress=False,
            keepalive_timeout=settings.client_timeout,  # which also bounds the wait for headers
            shutdown_timeout=0.5,
        )

    async def start(self) -> None:
        await self._runner.setup()
        assert self._runner.server
        self._acceptor.start(self._runner.server)

    async def stop(self) -> None:
        await self._acceptor.stop()
        await self._runner.cleanup()

    def _started_service(self) -> Service:
        assert self.service, "the middleware answers until there is one"
        return self.service

    @web.middleware
    async def _once_started(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self.service or request.path == "/health" or request.path.startswith("/health/"):
            return await handler(request)
        return _text(503, "starting")

    async def _health(self, _: web.Request) -> web.Response:
        is_down = self.service and not self.service.registry.is_healthy
        return _text(503, _DOWN) if is_down else _text(200, "alive")

    async def _ready(self, _: web.Request) -> web.Response:
        service = self._started_service()
        if not service.registry.is_ready:
            states = {slot.state for slot in service.registry.models.values()}
            is_down = not service.registry.is_healthy or states == {"failed"}
            return _text(503, _DOWN if is_down else "starting again")
        return _text(503, "draining") if service.draining else _text(200, "ready")

    async def _model_state(self, request: web.Request) -> web.Response:
        if not self.service:
            return _text(200, "starting")  # only /health is let through so early
        if not (slot := self.service.registry.models.get(request.match_info["model"])):
            return _text(404, "unknown")
        state = "draining" if self.service.draining and slot.state == "ready" else slot.state
        passes = state != "failed" if request.path.startswith("/health/") else state == "ready"
        return _text(200 if passes else 503, state)

    async def _scrape(self, _: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, self._metrics.registry)
        return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_PLAIN_0_0_4})


async def _no_api(_: web.Request) -> web.Response:
    return _text(404, _NO_API)


def _text(status: int, line: str) -> web.Response:
    return web.Response(status=status, text=f"{line}\n")


def _listen(host: str, port: int) -> socket.socket:
    is_ipv6 = ":" in host
    try:
        return socket.create_server(
            (host, port),
            family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
            dualstack_ipv6=is_ipv6 and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise StartError(
            f"Cannot listen for HTTP on {join_address(host, port)}: {cause}. "
            "Change --http-port or --host."
        ) from error


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Bytes that are not HTTP get a 400, and need no traceback."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)
