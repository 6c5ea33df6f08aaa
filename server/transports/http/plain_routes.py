"""Each gRPC method as a JSON route, with its fields taken from the proto."""

from functools import partial

from google.protobuf.message import Message
from pydantic.alias_generators import to_snake

from octavo.proto.v1 import inference_pb2 as pb
from octavo.server.tasks.attention import Maps
from octavo.server.tasks.translation_attention import AttendToTranslation
from octavo.server.transports import messages, methods
from octavo.server.transports.http.bodies import Body
from octavo.server.transports.http.exchange import Exchange, Route
from octavo.server.transports.http.openapi import PRIVATE
from octavo.server.transports.http.proto_json import as_json, as_message, body_of

_LIST_MODELS = "Lists the models, with their tasks, limits and defaults."


class _Sentence(Body):
    model: str = ""
    text: str
    source: str = ""
    target: str = ""


def plain_routes() -> list[Route]:
    def route(name: str) -> Route:
        request, reply = (getattr(pb, name + part).DESCRIPTOR for part in ("Request", "Response"))
        path, summary = f"/api/{to_snake(name)}", methods.METHODS[name].summary
        return Route(path, name, summary, _respond, body_of(reply), body_of(request))

    models = body_of(pb.ListModelsResponse.DESCRIPTOR)
    maps, summary = body_of(pb.AttentionResponse.DESCRIPTOR), "Gives a translation's maps."
    return [
        *(route(name) for name in methods.METHODS if name != methods.STREAM),
        Route("/api/models", methods.LIST_MODELS, _LIST_MODELS, _list_models, models),
        Route(f"{PRIVATE}attention", "Attention", summary, _attend_to_translation, maps, _Sentence),
    ]


async def _respond(exchange: Exchange) -> None:
    kind = getattr(pb, f"{exchange.call.method}Request")
    request = exchange.receive(body_of(kind.DESCRIPTOR), partial(as_message, kind))
    await _send(exchange, await methods.answer(exchange.service, exchange.call, request))


async def _attend_to_translation(exchange: Exchange) -> None:
    """For the playground, which cannot know a model's prefix or tags for a language."""
    body: _Sentence = await exchange.receive(_Sentence)
    model = exchange.service.route(exchange.call, body.model, AttendToTranslation, None)
    task = AttendToTranslation(model, body.text, body.source, body.target)

    def write(maps: Maps) -> bytes:
        reply = messages.write_maps(maps)
        reply.warnings.extend(messages.write_warnings(task.warnings))
        return as_json(reply)

    await exchange.send(await exchange.service.run(exchange.call, task, write))


async def _list_models(exchange: Exchange) -> None:
    await _send(exchange, methods.list_models(exchange.service, exchange.call))


async def _send(exchange: Exchange, reply: Message) -> None:
    await exchange.send(await exchange.off_loop(reply.ByteSize(), lambda: as_json(reply)))
