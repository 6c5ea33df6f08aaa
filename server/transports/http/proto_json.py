"""Protobuf messages as JSON bodies, and back.

Protobuf's own converter takes microseconds a number, leaves out every 0, and gives no schema.
Here an enum's value is its name in lower case, without the prefix, and bytes are base64.
"""

from base64 import b64decode, b64encode
from functools import cache, partial
from typing import Annotated, Any, Literal, TypeVar

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message
from pydantic import AfterValidator, Field, PlainSerializer, Strict, create_model, model_validator
from pydantic.alias_generators import to_snake
from pydantic_core import to_json

from octavo.proto.v1.inference_pb2_comments import COMMENTS
from octavo.server.transports.http.bodies import Body

M = TypeVar("M", bound=Message)

# What a request, or an object in one, is nothing without. A message would read it as empty.
_REQUIRED = {
    *("prompt", "prompts", "text", "texts", "inputs", "question", "context", "query", "documents"),
    *("ids", "messages", "role", "audio"),
}
_SCALARS: dict[int, Any] = {
    FieldDescriptor.CPPTYPE_STRING: str,
    FieldDescriptor.CPPTYPE_BOOL: bool,
    FieldDescriptor.CPPTYPE_FLOAT: float,
    FieldDescriptor.CPPTYPE_DOUBLE: float,
    FieldDescriptor.CPPTYPE_INT32: Annotated[int, Field(ge=-(2**31), lt=2**31)],
    FieldDescriptor.CPPTYPE_INT64: Annotated[int, Field(ge=-(2**63), lt=2**63)],
    FieldDescriptor.CPPTYPE_UINT32: Annotated[int, Field(ge=0, lt=2**32)],
    FieldDescriptor.CPPTYPE_UINT64: Annotated[int, Field(ge=0, lt=2**64)],
}
_Base64 = Annotated[
    str,
    Field(json_schema_extra={"contentEncoding": "base64"}),
    AfterValidator(partial(b64decode, validate=True)),
    PlainSerializer(bytes),
]


@cache
def body_of(message: Descriptor) -> type[Body]:
    def check(body: Body) -> Body:
        """For what the message itself would silently lose."""
        if getattr(body, "choices", None) == []:
            raise ValueError("choices must have at least one")
        for forms in alternatives:
            given = [name for name in forms if getattr(body, name) is not None]
            if len(given) > 1:
                raise ValueError(f"takes only one of {' and '.join(given)}")
            if not given:
                raise ValueError(f"needs one of {', '.join(forms)}")
        return body

    # An optional field is in a oneof of its own.
    alternatives = [[f.name for f in each.fields] for each in message.oneofs if each.fields[1:]]
    fields: Any = {field.name: _declare(field) for field in message.fields}
    checks: Any = {"check": model_validator(mode="after")(check)}
    about = COMMENTS.get(message.full_name)
    return create_model(message.name, __base__=Body, __doc__=about, __validators__=checks, **fields)


def _declare(field: Any) -> tuple[Any, Any]:
    about, holder = COMMENTS.get(field.full_name), field.containing_type
    if field.name in _REQUIRED and not field.containing_oneof and _is_input(holder):
        return _kind_of(field), Field(description=about)
    # The message cannot tell no labels from unset.
    least = 1 if (holder.name, field.name) == ("ClassifyRequest", "labels") else None
    return _kind_of(field) | None, Field(None, min_length=least, description=about)


@cache
def _is_input(message: Any) -> bool:
    """Whether it is a request, or a part of one."""
    return message.name.endswith("Request") or any(
        _is_input(other)
        for other in message.file.message_types_by_name.values()
        if other is not message and any(field.message_type is message for field in other.fields)
    )


def as_message(kind: type[M], body: Body | None) -> M:
    return kind(**body.model_dump(exclude_none=True) if body else {})


def as_json(message: Message) -> bytes:
    def written(field: Any) -> bytes:
        value = getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            return b"null"
        if field.message_type and field.message_type.GetOptions().map_entry:
            return to_json(dict(value))
        if field.message_type:
            return b"[%b]" % b",".join(map(as_json, value)) if field.is_repeated else as_json(value)
        if field.enum_type or field.type == FieldDescriptor.TYPE_BYTES:
            spell: Any = _names_of(field.enum_type).get if field.enum_type else b64encode
            return to_json([*map(spell, value)] if field.is_repeated else spell(value))
        return to_json(value[:] if field.is_repeated else value, inf_nan_mode="null")

    fields = message.DESCRIPTOR.fields
    return b"{%b}" % b",".join(b'"%b":%b' % (each.name.encode(), written(each)) for each in fields)


def _kind_of(field: Any) -> Any:
    kind: Any
    if field.message_type and field.message_type.GetOptions().map_entry:
        key, value = map(_kind_of, field.message_type.fields)
        spelled: Any = Annotated[key, Strict(False)]  # JSON has only texts as keys
        return dict[spelled, value]  # type: ignore[valid-type]
    if field.message_type:
        kind = body_of(field.message_type)
    elif field.enum_type:
        numbers = {name: number for number, name in _names_of(field.enum_type).items()}
        kind = Annotated[Literal[*numbers], PlainSerializer(numbers.__getitem__)]
    else:
        kind = _Base64 if field.type == FieldDescriptor.TYPE_BYTES else _SCALARS[field.cpp_type]
    return Annotated[list[kind], Field(fail_fast=True)] if field.is_repeated else kind


@cache
def _names_of(enum: EnumDescriptor) -> dict[int, str]:
    """By number. 0 means that it is not set, and is null."""
    prefix = f"{to_snake(enum.name)}_"
    return {
        value.number: value.name.lower().removeprefix(prefix)
        for value in enum.values
        if value.number
    }
