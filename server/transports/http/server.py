"""Takes over the HTTP port once the models are loaded, on the service's event loop."""

import asyncio
import json
import logging
import mimetypes
from collections.abc import Awaitable, Callable
from importlib.resources import files

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from octavo.proto.v1 import MAX_MESSAGE_BYTES
from octavo.server.errors import CallError
from octavo.server.service.calls import Call
from octavo.server.service.service import Service
from octavo.server.settings import Settings
from octavo.server.transports.http import openai_routes, openapi
from octavo.server.transports.http.exchange import JSON, Exchange, Route, error_reply
from octavo.server.transports.http.operations import PATHS, OperationsServer
from octavo.server.transports.http.plain_routes import plain_routes

logger = logging.getLogger(__name__)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


async def start_http_api(
    service: Service, operations: OperationsServer, settings: Settings
) -> web.AppRunner:
    """The caller ends it with `cleanup`."""
    routes = [*openai_routes.ROUTES, *plain_routes()]
    app = web.Application(middlewares=[_explaining_misses], client_max_size=MAX_MESSAGE_BYTES)
    for route in routes:
        path = route.path.replace("{model}", "{model:.+}")  # a model's name may have a slash
        app.router.add_route(
            "POST" if route.body else "GET", path, _calling(service, route, settings)
        )
    for path, handler in _pages(routes).items():
        app.router.add_get(path, handler)

    async def operate(request: web.Request) -> web.Response:
        status, body = await asyncio.to_thread(operations.answer, request.path)
        return web.Response(
            status=status, body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_PLAIN_0_0_4}
        )

    app.add_routes([web.get(path, operate) for path in PATHS])
    logger.addFilter(_is_our_fault)
    runner = web.AppRunner(
        app,
        handler_cancellation=True,  # a hang-up stops the work
        access_log=None,
        logger=logger,
        auto_decompress=False,
        keepalive_timeout=settings.client_timeout,  # which also bounds the wait for headers
        shutdown_timeout=0.5,
    )
    await runner.setup()
    listener = await asyncio.to_thread(operations.hand_over)
    await web.SockSite(runner, listener, ssl_context=operations.tls, backlog=2048).start()
    return runner


def _calling(service: Service, route: Route, settings: Settings) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        call = Call.arriving(route.method, request.headers, None)
        exchange = Exchange(service, call, request, settings.client_timeout)
        try:
            with service.serving(call):
                # Asked for here and not in the handshake, since probes have no certificate.
                if settings.tls_client_ca and not request.get_extra_info("peercert"):
                    raise CallError("INVALID_KEY", "Connect with a client certificate")
                await route.respond(exchange, route.body and await exchange.receive(route.body))
        except CallError as error:
            return await exchange.fail(error, route.names)
        return exchange.response

    return handle


def _pages(routes: list[Route]) -> dict[str, Handler]:
    def fixed(text: str, kind: str | None) -> Handler:
        async def handle(_: web.Request) -> web.Response:
            return web.Response(text=text, content_type=kind, headers=_PAGE_HEADERS)

        return handle

    texts = {
        file.name: file.read_text("utf-8") for file in (files("octavo.server") / "web").iterdir()
    }
    document = openapi.describe(routes)
    return {
        "/": fixed(texts.pop("playground.html"), "text/html"),
        "/docs": fixed(openapi.render_page(texts.pop("openapi.html"), document), "text/html"),
        "/openapi.json": fixed(json.dumps(document), JSON),
    } | {f"/{name}": fixed(text, mimetypes.guess_type(name)[0]) for name, text in texts.items()}


@web.middleware
async def _explaining_misses(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        return error_reply(404, "There is no such route. /docs lists them.", "UNKNOWN_ROUTE")
    except web.HTTPMethodNotAllowed as miss:
        reply = error_reply(405, f"This route takes {miss.headers[hdrs.ALLOW]}.", "UNKNOWN_ROUTE")
        reply.headers[hdrs.ALLOW] = miss.headers[hdrs.ALLOW]
        return reply


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Bytes that are not HTTP get a 400, and need no traceback."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)
