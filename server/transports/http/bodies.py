"""Turns a request's bytes into a checked body, in time that is bounded before it starts."""

from functools import cache
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError, from_json

from octavo.model.errors import quoted
from octavo.server.errors import CallError, invalid
from octavo.server.limits import MAX_JSON_FIELDS, MAX_JSON_VALUES
from octavo.server.transports.http.field_names import advice_on, shape_at


class Body(BaseModel):
    """Nothing is coerced. A field that we do not know is refused, unless it is null."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    # In Python, so that other threads get the GIL between one object and the next.
    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = _names_of(cls)
        for name, value in given.items():
            if name not in known and value is not None:
                raise PydanticCustomError("unknown", "unknown", {"name": quoted(name)[1:-1]})
        return {name: value for name, value in given.items() if value is not None}


@cache
def _names_of(kind: type[Body]) -> frozenset[str]:
    return frozenset(field.alias or name for name, field in kind.model_fields.items())


B = TypeVar("B", bound=Body)


def parse(kind: type[B], data: bytes) -> B:
    if len(data) > MAX_JSON_FIELDS:
        _check_counts(data)
    try:
        values = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise CallError("INVALID_FIELD", f"The body must be a JSON object: {error}") from None
    return validated(kind, values)


def validated(kind: type[B], values: object, strict: bool | None = None) -> B:
    """A form has only texts, so it cannot be `strict`."""
    try:
        return kind.model_validate(values, strict=strict)
    except ValidationError as error:
        raise _explain(error, kind) from None


def _check_counts(data: bytes) -> None:
    """Parsing holds the GIL, for as long as there are values. Long texts cost it little."""
    codes = np.frombuffer(data.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    marks = codes == ord('"')  # changed in place, as each copy is as large as the body
    np.logical_xor.accumulate(marks, out=marks)
    outside = codes[np.logical_not(marks, out=marks)].tobytes()
    fields = sum(map(outside.count, (b":", b"{", b"[")))
    if fields > MAX_JSON_FIELDS or outside.count(b",") > MAX_JSON_VALUES:
        raise CallError(
            "MESSAGE_TOO_LARGE",
            f"A body may have {MAX_JSON_VALUES} values, and {MAX_JSON_FIELDS} fields, objects and "
            "arrays. Split it.",
        )


def _explain(error: ValidationError, kind: type[Body]) -> CallError:
    # Of a union's faults, the deepest is that of the form which was meant.
    # An unknown field is inside its location, and may be the one that is missing elsewhere.
    faults = error.errors(include_input=False)
    fault = max(faults, key=lambda each: len(each["loc"]) + (each["type"] == "unknown"))
    location = _without_forms(fault["loc"])
    names = tuple(part for part in location if isinstance(part, str))
    if fault["type"] == "unknown":
        name = fault["ctx"]["name"]
        return invalid(_path(*location, name), f"is not supported. {advice_on(name, names, kind)}")
    if not fault["loc"]:
        return CallError("INVALID_FIELD", "The body must be a JSON object")
    if fault["type"] in ("model_type", "list_type") and (shape := shape_at(names, kind)):
        wanted = "a list" if fault["type"] == "list_type" else "an object"
        return invalid(_path(*location), f'must be {wanted}, as in "{names[-1]}": {shape}')
    return invalid(_path(*location), fault["msg"].removeprefix("Value error, "))


def _without_forms(location: tuple[int | str, ...]) -> list[int | str]:
    """Without the names that pydantic gives to a union's forms."""
    return [
        p for p in location if isinstance(p, int) or (p.isidentifier() and p not in ("str", "int"))
    ]


def _path(*location: int | str) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in location)[1:]
