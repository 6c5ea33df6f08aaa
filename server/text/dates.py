"""Holds a schema's dates to the calendar. llguidance allows year 0, and every 29 February."""

import json
from typing import Any

_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_USUAL_DAY = "(02-([01][0-9]|2[0-8])|(0[13-9]|1[0-2])-[0-9]{2})"  # the format bounds other months
_DATE = f"^({_YEAR}-{_USUAL_DAY}|([0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_BY_NAME = "properties", "patternProperties", "$defs", "definitions"  # their keys are no keywords


def with_real_dates(schema: str) -> str:
    return json.dumps(_tightened(json.loads(schema))) if '"date' in schema else schema


def _tightened(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(_tightened, schema)]
    if not isinstance(schema, dict):
        return schema
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            schema[keyword] = {name: _tightened(each) for name, each in value.items()}
        elif keyword not in ("const", "enum"):
            schema[keyword] = _tightened(value)
    others = schema.get("allOf", [])
    if schema.get("format") in ("date", "date-time") and isinstance(others, list):
        schema["allOf"] = [*others, {"pattern": _DATE}]
    return schema
