"""Lets the pages of the origins in --cors-origins call the API from a browser."""

from collections.abc import Collection

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from octavo.server.service.calls import ID_HEADER
from octavo.server.transports.http.exchange import WARNINGS_HEADER, error_reply

_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, *",  # the wildcard leaves that one out
    "Access-Control-Max-Age": "600",
}
_EXPOSED = f"{ID_HEADER}, retry-after, retry-after-ms, {WARNINGS_HEADER}"
_ORIGINS = web.AppKey[tuple[str, ...]]("origins")
UNLISTED = "This page's origin is not in the server's --cors-origins."


def allowed_origin(request: web.Request) -> str | None:
    if request.path == "/metrics":  # which no key guards
        return None
    origins = request.app.get(_ORIGINS, ())
    origin = "*" if "*" in origins else request.headers.get(hdrs.ORIGIN)
    return origin if origin in origins else None


def allow_origins(app: web.Application, origins: Collection[str]) -> None:
    app[_ORIGINS] = tuple(origins)

    @web.middleware
    async def answer_preflights(request: web.Request, handler: Handler) -> web.StreamResponse:
        """A browser sends no key with one, and hides the reply to a call whose preflight failed."""
        is_preflight = hdrs.ACCESS_CONTROL_REQUEST_METHOD in request.headers
        if not (is_preflight and request.method == hdrs.METH_OPTIONS):
            return await handler(request)
        if allowed_origin(request):
            return web.Response(status=204, headers=_PREFLIGHT)
        return error_reply(403, UNLISTED, "UNKNOWN_ORIGIN")

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        """Not in the middleware, since a stream has sent its headers before its handler returns."""
        response.headers.add(hdrs.VARY, hdrs.ORIGIN)
        if origin := allowed_origin(request):
            response.headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = origin
            response.headers[hdrs.ACCESS_CONTROL_EXPOSE_HEADERS] = _EXPOSED

    app.middlewares.insert(0, answer_preflights)
    app.on_response_prepare.append(add_headers)
