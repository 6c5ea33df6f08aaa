"""Each gRPC method as a JSON route, with its fields taken from the proto."""

from functools import partial

from google.protobuf.message import Message
from pydantic.alias_generators import to_snake

from octavo.proto.v1 import inference_pb2 as pb
from octavo.server.transports import methods
from octavo.server.transports.http.exchange import Exchange, Route
from octavo.server.transports.http.proto_json import as_json, as_message, body_of

_LIST_MODELS = "Lists the models, with their tasks, limits and defaults."


def plain_routes() -> list[Route]:
    def route(name: str, path: str, summary: str) -> Route:
        request, reply = (getattr(pb, name + part) for part in ("Request", "Response"))
        body = body_of(request.DESCRIPTOR) if request.DESCRIPTOR.fields else None
        written, convert = body_of(reply.DESCRIPTOR), partial(as_message, request)
        return Route(f"/api/{path}", name, summary, _respond, written, body, convert=convert)

    unary = (name for name in methods.METHODS if name != methods.STREAM)
    return [
        *(route(name, to_snake(name), methods.METHODS[name].summary) for name in unary),
        route(methods.LIST_MODELS, "models", _LIST_MODELS),
    ]


async def _respond(exchange: Exchange, request: Message | None) -> None:
    reply = await methods.answer(exchange.service, exchange.call, request)
    await exchange.send(await exchange.off_loop(reply.ByteSize(), lambda: as_json(reply)))
