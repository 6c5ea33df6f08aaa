"""Describes the routes: as an OpenAPI document, and as a page made from that."""

import json
import shlex
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import jinja2
from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from octavo.server.transports.http.deadlines import TIMEOUT_HEADER
from octavo.server.transports.http.examples import EXAMPLES
from octavo.server.transports.http.exchange import EVENTS, JSON, Route

PRIVATE = "/playground/"  # routes under it serve that page alone, and are no part of the API
_REFERENCE = "#/components/schemas/{model}"
_TIMEOUT = {
    "name": TIMEOUT_HEADER,
    "in": "header",
    "description": "The seconds after which the call ends with 504, wherever it is.",
    "schema": {"type": "number", "exclusiveMinimum": 0},
}
_MODEL = {
    "name": "model",
    "in": "path",
    "required": True,
    "description": "The model's name.",
    "schema": {"type": "string"},
    "example": "google-t5/t5-small",
}


class Problem(BaseModel):
    message: str = Field(description="The cause, for a person to read. It starts with `param`.")
    type: str = Field(description='"invalid_request_error", or from status 500, "server_error".')
    param: str | None = Field(description="The request's field that is at fault, if one is.")
    code: str = Field(description='The reason, for a program to match, such as "INPUT_TOO_LONG".')


class Error(BaseModel):
    error: Problem = Field(description="Why the call failed.")


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    routes = [route for route in routes if not route.path.startswith(PRIVATE)]
    kinds: list[type[BaseModel]] = [
        Error,
        *(k for route in routes for k in (route.body, route.reply, route.event) if k),
    ]
    named, found = models_json_schema([(k, "validation") for k in kinds], ref_template=_REFERENCE)
    references = {kind: reference for (kind, _), reference in named.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Octavo", "version": version("octavo")},
        "paths": {r.path: {"post" if r.body else "get": _operation(r, references)} for r in routes},
        "components": {
            "schemas": found["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"key": []}],
    }


def render_page(template: str, document: dict[str, Any]) -> str:
    page: jinja2.Template = jinja2.Template(template, autoescape=True)
    return page.render(document, curl=_as_curl)


def _operation(route: Route, references: Mapping[Any, Any]) -> dict[str, Any]:
    replies = {JSON: {"schema": references[route.reply]}}
    replies |= {kind: {"schema": {"type": "string"}} for kind in route.texts}
    if route.event:
        event = references[route.event]
        chunk = {"type": "string", "contentMediaType": JSON, "contentSchema": event}
        data = {"anyOf": [chunk, {"const": "[DONE]"}]}
        replies[EVENTS] = {"schema": {"type": "object", "properties": {"data": data}}}
    failure = {JSON: {"schema": references[Error]}}
    operation: dict[str, Any] = {
        "summary": route.summary,
        "parameters": [_MODEL, _TIMEOUT] if "{model}" in route.path else [_TIMEOUT],
        "responses": {
            "200": {"description": "The reply.", "content": replies},
            "default": {"description": "The cause of a failure.", "content": failure},
        },
    }
    if route.body:
        body = {"schema": references[route.body], "example": EXAMPLES.get(route.path)}
        operation["requestBody"] = {"required": True, "content": {route.takes: body}}
    return operation


def _as_curl(path: str) -> str:
    """What follows the server's address in the command."""
    if path not in EXAMPLES:
        return path.format(model=_MODEL["example"])
    if "file" in EXAMPLES[path]:
        fields = (shlex.quote(f"{name}={value}") for name, value in EXAMPLES[path].items())
        return " -F ".join([path, *fields])
    return f"{path} \\\n  --json {shlex.quote(json.dumps(EXAMPLES[path]))}"
