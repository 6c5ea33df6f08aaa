"""The routes and pages that --http-api adds."""

import asyncio
import json
import mimetypes
from collections.abc import Callable
from importlib.resources import files

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from octavo.server.errors import CallError
from octavo.server.service.calls import Call
from octavo.server.service.service import Service
from octavo.server.settings import Settings
from octavo.server.transports.failures import let_go
from octavo.server.transports.http import cohere_routes, openai_audio, openai_routes, openapi
from octavo.server.transports.http.cors import allow_origins
from octavo.server.transports.http.deadlines import by_deadline
from octavo.server.transports.http.exchange import JSON, Exchange, Route, error_reply
from octavo.server.transports.http.plain_routes import plain_routes

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_api(app: web.Application, find_service: Callable[[], Service], settings: Settings) -> None:
    routes = [*openai_routes.ROUTES, *openai_audio.ROUTES, *cohere_routes.ROUTES, *plain_routes()]
    app.middlewares.append(_explaining_misses)
    if settings.cors_origins:
        allow_origins(app, settings.cors_origins)
    for route in routes:
        path = route.path.replace("{model}", "{model:.+}")  # a model's name may have a slash
        handler = _calling(find_service, route, settings)
        app.router.add_route("POST" if route.body else "GET", path, handler)
    for path, handler in _pages(routes).items():
        app.router.add_get(path, handler)


def _calling(find_service: Callable[[], Service], route: Route, settings: Settings) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        service = find_service()
        call = Call.arriving(route.method, request.headers, None, request.remote or "")
        exchange = Exchange(service, call, request, settings.client_timeout)
        try:
            with service.serving(call):
                # Asked for here and not in the handshake, since probes have no certificate.
                if settings.tls_client_ca and not request.get_extra_info("peercert"):
                    raise CallError("INVALID_KEY", "Connect with a client certificate")
                await by_deadline(call, lambda: route.respond(exchange))
        except CallError as error:
            let_go(error)
            failure = await exchange.fail(error, route.names)
            return cohere_routes.with_message(failure) if route in cohere_routes.ROUTES else failure
        except asyncio.CancelledError as error:
            let_go(error)
            raise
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
