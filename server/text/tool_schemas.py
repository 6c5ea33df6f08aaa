"""The JSON Schema that holds an answer to tool calls, in a form that `tool_calls.py` reads."""

from collections.abc import Mapping, Sequence
from typing import Any

Schema = dict[str, Any]

MAX_FORCED_CALLS = 16  # or a small model may repeat one until its context is full
_OPENING_KEYWORDS = {"$ref", "allOf", "anyOf", "oneOf", "patternProperties"}


def calls_schema(functions: Sequence[Mapping[str, Any]], is_parallel: bool) -> Schema:
    """One call to any of these, or a list of such calls."""
    call = {"anyOf": [_call(number, each) for number, each in enumerate(functions)]}
    several = {"type": "array", "items": call, "minItems": 1, "maxItems": MAX_FORCED_CALLS}
    return several if is_parallel else call


def calls_or_answer(calls: Schema, answer: Schema) -> Schema:
    return {"anyOf": [calls, _embedded("answer", answer)]}


def required_by(parameters: Schema) -> set[str]:
    names = parameters.get("required")
    return {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()


def _call(number: int, function: Mapping[str, Any]) -> Schema:
    arguments = _embedded(f"tool-{number}", _closed(function["parameters"]))
    return {
        "type": "object",
        "properties": {"name": {"const": function["name"]}, "arguments": arguments},
        "required": ["name", "arguments"],
        "additionalProperties": False,
    }


def _closed(parameters: Schema) -> Schema:
    """A schema allows properties that it does not list, but the function would not take them."""
    if "$ref" not in parameters:
        parameters = {"type": "object"} | parameters
    listed = parameters.get("properties", {})
    lists_all = isinstance(listed, dict) and required_by(parameters) <= listed.keys()
    if lists_all and _OPENING_KEYWORDS.isdisjoint(parameters):
        return {"additionalProperties": False} | parameters
    return parameters


def _embedded(name: str, schema: Schema) -> Schema:
    """An $id keeps its $refs pointing into itself. Old drafts lack that, so $schema is dropped."""
    return {"$id": f"urn:octavo:{name}"} | {k: v for k, v in schema.items() if k != "$schema"}
