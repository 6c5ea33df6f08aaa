"""Each gRPC method as a JSON route. Its fields are taken from the proto, so the two never part."""

from functools import cache
from typing import Annotated, Any, Literal

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from pydantic import Field, create_model, model_validator
from pydantic_core import to_json

from octavo.proto.v1 import inference_pb2 as pb
from octavo.server.transports import messages, methods
from octavo.server.transports.http.bodies import Body
from octavo.server.transports.http.exchange import Exchange, Route

_ROUTES = {
    "Generate": ("generate", "Continues each prompt, and answers when all have ended."),
    "Translate": ("translate", "Translates a document, and keeps its layout."),
    "Attention": ("attention", "Gives the attention weights of chosen layers and heads."),
    "Embed": ("embed", "Gives a vector for each text."),
    "Classify": ("classify", "Scores every label for a text, or for a pair."),
    "Tag": ("tag", "Finds entities."),
    "Answer": ("answer", "Finds the answer to a question in a context."),
    "Tokenize": ("tokenize", "Gives the token ids that the model would be fed."),
    "ListModels": ("models", "Lists the models, with their tasks, limits and defaults."),
}
_REQUIRED = ("prompt", "prompts", "text", "texts", "inputs", "question", "context")  # of requests
_FINISH_REASONS = {number: name for name, number in messages.FINISH_REASONS.items()}
_SCALARS: dict[int, Any] = {
    FieldDescriptor.TYPE_STRING: str,
    FieldDescriptor.TYPE_BOOL: bool,
    FieldDescriptor.TYPE_FLOAT: float,
    FieldDescriptor.TYPE_DOUBLE: float,
    FieldDescriptor.TYPE_INT32: Annotated[int, Field(ge=-(2**31), lt=2**31)],
    FieldDescriptor.TYPE_UINT64: Annotated[int, Field(ge=0, lt=2**64)],
    FieldDescriptor.TYPE_ENUM: Literal["stop", "length"],
}


def plain_routes() -> list[Route]:
    def route(name: str, path: str, summary: str) -> Route:
        request, reply = (getattr(pb, name + part).DESCRIPTOR for part in ("Request", "Response"))
        body = _body_of(request) if request.fields else None
        return Route(f"/api/{path}", name, summary, _respond, _body_of(reply), body)

    return [route(name, *about) for name, about in _ROUTES.items()]


async def _respond(exchange: Exchange, body: Body | None) -> None:
    service, call = exchange.service, exchange.call

    kind = getattr(pb, f"{call.method}Request")
    request = await exchange.off_loop(
        call.size, lambda: kind(**body.model_dump(exclude_none=True) if body else {})
    )
    reply = await methods.answer(service, call, request)
    await exchange.send(await exchange.off_loop(reply.ByteSize(), lambda: _as_json(reply)))


@cache
def _body_of(message: Descriptor) -> type[Body]:
    def kind_of(field: Any) -> Any:
        kind: Any = _body_of(field.message_type) if field.message_type else _SCALARS[field.type]
        return Annotated[list[kind], Field(fail_fast=True)] if field.is_repeated else kind

    def check(body: Body) -> Body:
        """For what the message itself would silently lose."""
        if getattr(body, "choices", None) == []:
            raise ValueError("choices must have at least one")
        for oneof in message.oneofs:
            given = [each.name for each in oneof.fields if getattr(body, each.name) is not None]
            if len(given) > 1:
                raise ValueError(f"takes only one of {' and '.join(given)}")
        return body

    fields: Any = {field.name: (kind_of(field) | None, None) for field in message.fields}
    if message.name.endswith("Request"):
        fields |= {each.name: kind_of(each) for each in message.fields if each.name in _REQUIRED}
    checks: Any = {"check": model_validator(mode="after")(check)}
    return create_model(message.name, __base__=Body, __validators__=checks, **fields)


def _as_json(message: Message) -> bytes:
    """Protobuf's own converter takes microseconds a number, and leaves out every 0."""

    def written(field: Any) -> bytes:
        value = getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            return b"null"
        if field.message_type:
            return (
                b"[%b]" % b",".join(map(_as_json, value)) if field.is_repeated else _as_json(value)
            )
        if field.enum_type:
            return to_json(_FINISH_REASONS.get(value))
        return to_json(value[:] if field.is_repeated else value, inf_nan_mode="null")

    fields = message.DESCRIPTOR.fields
    return b"{%b}" % b",".join(b'"%b":%b' % (each.name.encode(), written(each)) for each in fields)
