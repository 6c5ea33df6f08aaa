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
    def route(name: str) -> Route:
        request, reply = (getattr(pb, name + part).DESCRIPTOR for part in ("Request", "Response"))
        path, summary = f"/api/{to_snake(name)}", methods.METHODS[name].summary
        return Route(path, name, summary, _respond, body_of(reply), body_of(request))

    models = body_of(pb.ListModelsResponse.DESCRIPTOR)
    return [
        *(route(name) for name in methods.METHODS if name != methods.STREAM),
        Route("/api/models", methods.LIST_MODELS, _LIST_MODELS, _list_models, models),
    ]


async def _respond(exchange: Exchange) -> None:
    kind = getattr(pb, f"{exchange.call.method}Request")
    request = exchange.receive(body_of(kind.DESCRIPTOR), partial(as_message, kind))
    await _send(exchange, await methods.answer(exchange.service, exchange.call, request))


async def _list_models(exchange: Exchange) -> None:
    await _send(exchange, methods.list_models(exchange.service))


async def _send(exchange: Exchange, reply: Message) -> None:
    await exchange.send(await exchange.off_loop(reply.ByteSize(), lambda: as_json(reply)))
