"""Describes the routes: as an OpenAPI document, and as a page made from that."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import jinja2
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from octavo.server.transports.http.deadlines import TIMEOUT_HEADER
from octavo.server.transports.http.exchange import EVENTS, JSON, Error, Route

_REFERENCE = "#/components/schemas/{model}"
_TIMEOUT = {
    "name": TIMEOUT_HEADER,
    "in": "header",
    "description": "The seconds after which the call ends with 504, wherever it is.",
    "schema": {"type": "number", "exclusiveMinimum": 0},
}


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    kinds: list[type[BaseModel]] = [
        Error,
        *(k for route in routes for k in (route.body, route.reply, route.event) if k),
    ]
    _, found = models_json_schema([(kind, "validation") for kind in kinds], ref_template=_REFERENCE)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Octavo", "version": version("octavo")},
        "paths": {r.path: {"post" if r.body else "get": _operation(r)} for r in routes},
        "components": {
            "schemas": found["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"key": []}],
    }


def render_page(template: str, document: dict[str, Any]) -> str:
    page: jinja2.Template = jinja2.Template(template, autoescape=True)
    return page.render(document)


def _operation(route: Route) -> dict[str, Any]:
    replies = _as_json(route.reply)
    if route.event:
        chunk = {"type": "string", "contentMediaType": JSON, "contentSchema": _named(route.event)}
        data = {"anyOf": [chunk, {"const": "[DONE]"}]}
        replies[EVENTS] = {"schema": {"type": "object", "properties": {"data": data}}}
    operation: dict[str, Any] = {
        "summary": route.summary,
        "parameters": [_TIMEOUT],
        "responses": {
            "200": {"description": "The reply.", "content": replies},
            "default": {"description": "The cause of a failure.", "content": _as_json(Error)},
        },
    }
    if route.body:
        operation["requestBody"] = {"required": True, "content": _as_json(route.body)}
    if "{model}" in route.path:
        name = {"name": "model", "in": "path", "required": True, "schema": {"type": "string"}}
        operation["parameters"] = [name, _TIMEOUT]
    return operation


def _as_json(kind: type[BaseModel]) -> dict[str, Any]:
    return {JSON: {"schema": _named(kind)}}


def _named(kind: type[BaseModel]) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=kind.__name__)}
