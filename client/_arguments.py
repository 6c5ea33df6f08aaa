"""Puts a caller's arguments into a message. One that does not fit is refused by its name.

protobuf's own errors name no field, and it would take a text as a list of its characters.
"""

import reprlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

_MISFITS = TypeError, ValueError, OverflowError
_TEXTS = str, bytes, bytearray
_KINDS = {
    FieldDescriptor.CPPTYPE_STRING: "a text",
    FieldDescriptor.CPPTYPE_BOOL: "True or False",
    FieldDescriptor.CPPTYPE_DOUBLE: "a number",
    FieldDescriptor.CPPTYPE_INT32: "an integer",
    FieldDescriptor.CPPTYPE_UINT64: "an integer",
}
_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: "from -2**31 to 2**31 - 1",
    FieldDescriptor.CPPTYPE_UINT64: "from 0 to 2**64 - 1",
}


def message_of(kind: type[M], names: Mapping[str, str] | None = None, /, **fields: Any) -> M:
    """None leaves a field unset. `names` has what the caller calls a field, where that differs."""
    descriptors, names = kind.DESCRIPTOR.fields_by_name, names or {}
    given = {
        field: _collected(descriptors[field], names.get(field, field), value)
        for field, value in fields.items()
        if value is not None
    }
    try:
        return kind(**given)
    except _MISFITS:
        for field, value in given.items():
            _check(kind, descriptors[field], names.get(field, field), value)
        raise


def several(name: str, items: Any, of: str = "texts") -> list[Any]:
    """From any iterable, array or Series. A DataFrame would give only its columns' names."""
    items = plain(items)
    if isinstance(items, _TEXTS):
        raise TypeError(f"{name}: Give a list, not one text, as in [{reprlib.repr(items)}]")
    if hasattr(items, "columns"):
        raise misfit(name, f"a list of {of}", items, "Give one of its columns.")
    if not isinstance(items, Iterable):
        raise misfit(name, f"a list of {of}", items)
    return items if type(items) is list else [*items]


def one_text(name: str, text: Any, for_several: str = "Make a call for each.") -> Any:
    """For a text that must be given."""
    if not isinstance(text, str | bytes):
        is_several = isinstance(text, Iterable) and not isinstance(text, bytearray)
        raise misfit(name, "one text", text, for_several if is_several else "")
    return text


def plain(value: Any) -> Any:
    """An array, a Series or a tensor as lists of Python's own values."""
    return value.tolist() if hasattr(value, "tolist") else value


def misfit(name: str, wanted: str, value: object, remedy: str = "") -> TypeError:
    found = type(value).__name__
    if value is None:
        found = "None"
    elif "\n" not in (shown := reprlib.repr(value)):  # a table's would hide the remedy
        found += f" {shown}"
    return TypeError(f"{name}: must be {wanted}, not {found}. {remedy}".rstrip())


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _collected(field: Any, name: str, value: Any) -> Any:
    """A generator can be read only once, and a misfit is looked for in a second reading."""
    if not field.is_repeated:
        return value
    if not _is_map(field):
        return several(name, value, "texts" if field.type == field.TYPE_STRING else "integers")
    if not isinstance(value, _TEXTS):
        with suppress(TypeError, ValueError):
            return dict(value)
    raise misfit(name, "a dict", value)


def _check(kind: type[Message], field: Any, name: str, value: Any) -> None:
    if _is_map(field):
        entry: Any = getattr(kind(), field.name).GetEntryClass()
        keys, values = field.message_type.fields
        for key, item in value.items():
            _check_one(entry, keys, f"a key of {name}", key)
            _check_one(entry, values, f"{name}[{reprlib.repr(key)}]", item)
    elif field.message_type:
        return  # which was checked as it was made
    elif field.is_repeated:
        for number, item in enumerate(value):
            _check_one(kind, field, f"{name}[{number}]", item)
    else:
        _check_one(kind, field, name, value)


def _check_one(kind: type[Message], field: Any, name: str, value: Any) -> None:
    wanted = _KINDS[field.cpp_type]
    if value is None:
        raise misfit(name, wanted, value) from None
    try:
        kind(**{field.name: [value] if field.is_repeated else value})
    except TypeError:
        raise misfit(name, wanted, value) from None
    except UnicodeError as error:
        remedy = "Decode it first." if isinstance(value, bytes) else "Replace its lone surrogates."
        raise ValueError(f"{name}: is not UTF-8 ({error}). {remedy}") from None
    except _MISFITS:
        span = _RANGES.get(field.cpp_type, "that fits a float")
        raise ValueError(f"{name}: must be {wanted} {span}, not {reprlib.repr(value)}") from None
