"""Each gRPC method as a JSON route. Its fields are taken from the proto, so the two never part."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from pydantic import Field, create_model, model_validator
from pydantic_core import to_json

from octavo.proto.v1 import inference_pb2 as pb
from octavo.server.transports import methods
from octavo.server.transports.http.exchange import Body, Exchange, Route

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
_FINISH_REASONS = {pb.FINISH_REASON_STOP: "stop", pb.FINISH_REASON_LENGTH: "length"}
_SCALARS: dict[int, Any] = {
    FieldDescriptor.TYPE_STRING: str,
    FieldDescriptor.TYPE_BOOL: bool,
    FieldDescriptor.TYPE_FLOAT: float,
    FieldDescriptor.TYPE_DOUBLE: float,
    FieldDescriptor.TYPE_INT32: Annotated[int, Field(ge=-(2**31), lt=2**31)],
    FieldDescriptor.TYPE_UINT64: Annotated[int, Field(ge=0, lt=2**64)],
    FieldDescriptor.TYPE_ENUM: Literal["stop", "length"],
}
_SMALL_BYTES = 4096  # a message this small is converted faster than it reaches another thread


def plain_routes() -> list[Route]:
    def route(name: str, path: str, summary: str) -> Route:
        request, reply = (getattr(pb, name + part).DESCRIPTOR for part in ("Request", "Response"))
        body = _body_of(request) if request.fields else None
        return Route(f"/api/{path}", name, summary, _respond, _body_of(reply), body)

    return [route(name, *about) for name, about in _ROUTES.items()]


async def _respond(exchange: Exchange, body: Body | None) -> None:
    service, call = exchange.service, exchange.call

    async def convert(size: int, work: Callable[[], Any]) -> Any:
        return work() if size < _SMALL_BYTES else await service.in_worker(work)

    kind = getattr(pb, f"{call.method}Request")
    request = await convert(
        call.size, lambda: kind(**body.model_dump(exclude_none=True) if body else {})
    )
    reply = await methods.answer(service, call, request)
    await exchange.send(await convert(reply.ByteSize(), lambda: _as_json(reply)))


@cache
def _body_of(message: Descriptor) -> type[Body]:
    def kind_of(field: Any) -> Any:
        kind: Any = _body_of(field.message_type) if field.message_type else _SCALARS[field.type]
        return Annotated[list[kind], Field(fail_fast=True)] if field.is_repeated else kind

    def check_oneofs(body: Body) -> Body:
        for oneof in message.oneofs:
            given = [each.name for each in oneof.fields if getattr(body, each.name) is not None]
            if len(given) > 1:
                raise ValueError(f"takes only one of {' and '.join(given)}")
        return body

    fields: Any = {field.name: (kind_of(field) | None, None) for field in message.fields}
    checks: Any = {"check_oneofs": model_validator(mode="after")(check_oneofs)}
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
