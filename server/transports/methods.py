"""The service's methods, from a protobuf request to its reply. Both doors call them."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar, cast

from google.protobuf.message import Message

from octavo.proto.v1 import inference_pb2 as pb
from octavo.server.service.calls import Call
from octavo.server.service.service import Service
from octavo.server.tasks.answer import Answer
from octavo.server.tasks.attention import AttendCall, attend
from octavo.server.tasks.generate import GenerateCall
from octavo.server.tasks.tag import Tag
from octavo.server.tasks.task import Task
from octavo.server.tasks.translate import TranslateCall, translate
from octavo.server.tasks.whole_texts import Classify, Embed
from octavo.server.transports import messages

T = TypeVar("T")


class Method(NamedTuple):
    task: str | None  # that its model must have
    respond: Callable[[Service, Call, Any], Awaitable[Message]]


async def answer(service: Service, call: Call, request: Any) -> Message:
    """For a method that has one reply."""
    task, respond = METHODS[call.method]
    if hasattr(request, "model"):
        service.route(call, request.model, task)
    return signed(await respond(service, call, request), call)


def signed(reply: Any, call: Call) -> Message:
    if model := call.model:
        reply.model, reply.digest = model.name, model.manifest.digest
    return cast(Message, reply)


def read_call(
    request: pb.GenerateRequest | pb.GenerateStreamRequest, streams: bool
) -> GenerateCall:
    return GenerateCall(
        messages.read_prompts(request.prompts), messages.read_options(request.options), streams
    )


async def _generate(service: Service, call: Call, request: pb.GenerateRequest) -> Message:
    async with service.generate(call, read_call(request, streams=False)) as pieces:
        sequences = [messages.write_sequence(piece) async for piece in pieces]
    return pb.GenerateResponse(sequences=sorted(sequences, key=lambda sequence: sequence.index))


async def _translate(service: Service, call: Call, request: pb.TranslateRequest) -> Message:
    options = messages.read_options(request.options)
    given = TranslateCall(request.text, request.source, request.target, options, request.align)
    translated = await translate(service, call, given)
    reply = await service.off_loop(call, lambda: messages.write_translation(translated))
    reply.input_tokens, reply.output_tokens = call.usage.input_tokens, call.usage.output_tokens
    return reply


async def _attention(service: Service, call: Call, request: pb.AttentionRequest) -> Message:
    prompt = messages.read_prompt("prompt", request.prompt)
    target = request.target if request.HasField("target") else None
    given = AttendCall(prompt, target, request.kinds, request.layers, request.heads)
    maps = await attend(service, call, given)
    return await service.in_worker(lambda: messages.write_maps(maps))


async def _embed(service: Service, call: Call, request: pb.EmbedRequest) -> Message:
    task = Embed(call.served, messages.read_texts(request.texts), request.truncate)
    return await _encode(service, call, task, messages.write_embeddings)


async def _classify(service: Service, call: Call, request: pb.ClassifyRequest) -> Message:
    task = Classify(call.served, messages.read_inputs(request.inputs), request.truncate)
    return await _encode(service, call, task, messages.write_classifications)


async def _tag(service: Service, call: Call, request: pb.TagRequest) -> Message:
    task = Tag(call.served, messages.read_texts(request.texts), request.truncate)
    return await _encode(service, call, task, messages.write_taggings)


async def _answer(service: Service, call: Call, request: pb.AnswerRequest) -> Message:
    task = Answer(call.served, request.question, request.context)
    return await _encode(service, call, task, messages.write_answer)


async def _encode(
    service: Service, call: Call, task: Task[T], write: Callable[[T], Message]
) -> Message:
    reply = await service.encode(call, task, write)
    cast(Any, reply).input_tokens = call.usage.input_tokens
    return reply


async def _tokenize(service: Service, call: Call, request: pb.TokenizeRequest) -> Message:
    encoded = await service.tokenize(call, messages.read_prompts(request.prompts))
    return pb.TokenizeResponse(token_ids=[pb.TokenIds(ids=ids) for ids in encoded])


async def _list_models(service: Service, call: Call, _: pb.ListModelsRequest) -> Message:
    return pb.ListModelsResponse(models=map(messages.write_model, service.models.values()))


METHODS = {
    "Generate": Method("generate", _generate),
    "Translate": Method("translate", _translate),
    "Attention": Method("attention", _attention),
    "Embed": Method("embed", _embed),
    "Classify": Method("classify", _classify),
    "Tag": Method("tag", _tag),
    "Answer": Method("answer", _answer),
    "Tokenize": Method(None, _tokenize),
    "ListModels": Method(None, _list_models),
}
STREAM = "GenerateStream"
