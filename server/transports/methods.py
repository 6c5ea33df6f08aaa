"""The service's methods, from a protobuf request to its reply. Both transports use this table."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from google.protobuf.message import Message

from octavo.proto.v1 import inference_pb2 as pb
from octavo.server.service.calls import Call
from octavo.server.service.service import Service
from octavo.server.tasks.answer import Answer
from octavo.server.tasks.attention import Attend
from octavo.server.tasks.classify import Classify
from octavo.server.tasks.embed import Embed
from octavo.server.tasks.fill_mask import FillMask
from octavo.server.tasks.generate import Generate, Piece
from octavo.server.tasks.rerank import Rerank
from octavo.server.tasks.score import Score
from octavo.server.tasks.tag import Tag
from octavo.server.tasks.task import Task
from octavo.server.tasks.tokenize import Tokenize
from octavo.server.tasks.transcribe import Transcribe
from octavo.server.tasks.translate import Translate
from octavo.server.transports import messages

STREAM, TRANSCRIBE, LIST_MODELS = "GenerateStream", "Transcribe", "ListModels"
_USAGE_FIELDS = "input_tokens", "cached_tokens", "output_tokens"  # filled in where a reply has them


class Method(NamedTuple):
    task: type[Task[Any]]
    read: Callable[[Any], tuple[Any, ...]]  # the task's arguments after its model, from a request
    write: Callable[[Any], Message]  # a reply, from the task's result
    summary: str


METHODS = {
    "Generate": Method(
        Generate,
        messages.read_generation,
        messages.write_sequences,
        "Continues each prompt, and answers when all have ended.",
    ),
    STREAM: Method(
        Generate, messages.read_generation, messages.write_chunk, "Sends text as it is made."
    ),
    "Translate": Method(
        Translate,
        messages.read_translation,
        messages.write_translation,
        "Translates a document, and keeps its layout.",
    ),
    TRANSCRIBE: Method(
        Transcribe,
        messages.read_whole_recording,
        messages.write_transcript,
        "Writes down what a recording says, or translates that into English.",
    ),
    "Score": Method(
        Score,
        messages.read_scoring,
        messages.write_scores,
        "Gives the log-probability of a target after a prompt, or of a text by itself.",
    ),
    "Attention": Method(
        Attend,
        messages.read_attention,
        messages.write_maps,
        "Gives the attention weights of chosen layers and heads.",
    ),
    "Embed": Method(
        Embed, messages.read_embedding, messages.write_embeddings, "Gives a vector for each text."
    ),
    "Classify": Method(
        Classify,
        messages.read_classification,
        messages.write_classifications,
        "Scores every label for a text, or for a pair. An entailment model takes your labels.",
    ),
    "Rerank": Method(
        Rerank,
        messages.read_reranking,
        messages.write_ranking,
        "Orders documents by how well each answers a query.",
    ),
    "Tag": Method(Tag, messages.read_texts, messages.write_taggings, "Finds entities."),
    "Answer": Method(
        Answer,
        lambda request: (request.question, request.context),
        messages.write_answer,
        "Finds the answer to a question in a context.",
    ),
    "FillMask": Method(
        FillMask,
        messages.read_masked,
        messages.write_fills,
        "Gives the likeliest tokens for the one that is masked in a text.",
    ),
    "Tokenize": Method(
        Tokenize,
        lambda request: (messages.read_prompts(request.prompts),),
        messages.write_token_ids,
        "Gives the token ids that the model would be fed.",
    ),
}


def list_models(service: Service, call: Call) -> Message:
    return pb.ListModelsResponse(models=map(messages.write_model, service.models_for(call.key)))


async def answer(service: Service, call: Call, request: Awaitable[Any]) -> Message:
    """For a method that has one reply."""
    task = _make_task(service, call, await request)
    reply = await service.run(call, task, partial(_write_reply, METHODS[call.method], task))
    return completed(reply, call)


def completed(reply: Message, call: Call) -> Message:
    """With what the service knows of its call."""
    for name in _USAGE_FIELDS:
        if name in reply.DESCRIPTOR.fields_by_name:
            setattr(reply, name, getattr(call.usage, name))
    return _with_model_and_digest(reply, call)


async def stream(
    service: Service,
    call: Call,
    request: Awaitable[pb.GenerateStreamRequest],
    send: Callable[[Message], Awaitable[None]],
) -> None:
    def send_piece(piece: Piece) -> Awaitable[None]:
        return send(_with_model_and_digest(METHODS[STREAM].write(piece), call))

    task = _make_task(service, call, await request, stream_to=send_piece)
    await service.run(call, task, lambda _: None)


def _make_task(service: Service, call: Call, request: Any, **more: Any) -> Task[Any]:
    """No other frame holds the request, so a call that waits keeps only the task's copy of it."""
    method = METHODS[call.method]
    model = service.route(call, request.model, method.task, request.priority)
    return method.task(model, *method.read(request), **more)


def _write_reply(method: Method, task: Task[Any], result: Any) -> Message:
    reply: Any = method.write(result)
    if task.warnings:
        reply.warnings.extend(messages.write_warnings(task.warnings))
    written: Message = reply
    return written


def _with_model_and_digest(reply: Any, call: Call) -> Message:
    assert call.target
    reply.model, reply.digest = call.model_name, call.target.version.model.manifest.digest
    named: Message = reply
    return named
