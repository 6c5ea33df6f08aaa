"""OpenAI's routes: models, completions, chat completions and embeddings."""

import base64
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import numpy as np
from pydantic_core import to_json

from octavo.proto.v1.options import Options
from octavo.server.errors import CallError, invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.embed import Embed
from octavo.server.tasks.generate import Generate, Piece
from octavo.server.text.chat import Conversation
from octavo.server.text.prompts import Prompt
from octavo.server.transports import methods
from octavo.server.transports.http import openai_replies as replies
from octavo.server.transports.http import openai_requests as requests
from octavo.server.transports.http.exchange import Exchange, Route
from octavo.server.transports.http.openai_chat_request import ChatRequest
from octavo.server.transports.http.openai_choices import ChatChoices, Choices, TextChoices

_STARTED = int(time.time())
_NAMES = {"num_return_sequences": "n", "json_schema": "response_format"}

Respond = Callable[[Exchange], Awaitable[None]]


async def _complete(exchange: Exchange) -> None:
    body, options = await exchange.receive(
        requests.CompletionRequest, lambda body: (body, body.options())
    )
    model = _route(exchange, body)
    task = partial(Generate, model, body.prompts(), options)
    await _generate(exchange, body, task, TextChoices(model, options), replies.Completion)


async def _chat(exchange: Exchange) -> None:
    def convert(body: ChatRequest) -> tuple[ChatRequest, Conversation, Options]:
        return body, body.conversation(), body.options()

    body, conversation, options = await exchange.receive(ChatRequest, convert)
    model, rules = _route(exchange, body), body.tool_rules()
    prompt = conversation if model.manifest.chat_template else _as_text(conversation)
    task = partial(Generate, model, [prompt], options, runs_to_end=True)
    choices = ChatChoices(model, options, rules, bool(body.stream))
    kind = replies.ChatChunk if body.stream else replies.ChatCompletion
    try:
        await _generate(exchange, body, task, choices, kind)
    except CallError as error:
        if body.must_call and error.detail.endswith("combined with json_schema"):
            raise invalid(error.field or "", "cannot be combined with a required call") from error
        if error.field != "json_schema" or not rules:
            raise
        if body.must_call:
            raise CallError(error.reason, error.detail, "tools") from error
        detail = f"with the parameters of tools: {error.detail}"
        raise CallError(error.reason, detail, error.field) from error


def _as_text(conversation: Conversation) -> Prompt:
    """Many clients only chat, so a model with no template, such as T5, gets a turn as text."""
    if conversation.tools:
        raise invalid("tools", "need a model with a chat template")
    if [message["role"] for message in conversation.messages] not in (["user"], ["system", "user"]):
        raise invalid(
            "messages", "the model has no chat template, so it takes only one user's turn"
        )
    return "\n\n".join(message["content"] for message in conversation.messages)


def _route(exchange: Exchange, body: requests.GenerationRequest) -> ServedModel:
    call = exchange.call
    call.method = methods.STREAM if body.stream else call.method
    return exchange.service.route(call, body.model, Generate, body.priority)


async def _generate(
    exchange: Exchange,
    body: requests.GenerationRequest,
    make_task: Callable[..., Generate],
    choices: Choices,
    kind: Any,
) -> None:
    service, call, model = exchange.service, exchange.call, choices.model
    wanted = body.stream_options or requests.StreamOptions()
    head = {
        "id": f"{'cmpl' if kind is replies.Completion else 'chatcmpl'}-{call.id}",
        "created": int(time.time()),
        "model": model.name,
        "system_fingerprint": model.manifest.digest,
    }

    def reply(pieces: list[Piece], has_usage: bool | None) -> bytes:
        written = [*map(choices.write, pieces)]
        usage = choices.usage() if has_usage else None
        return to_json(kind(**head, choices=written, usage=usage, warnings=choices.take_warnings()))

    async def write(pieces: list[Piece], has_usage: bool | None = True) -> bytes:
        work = partial(reply, pieces, has_usage)
        return await service.lanes.run(choices.lane_for(pieces), work, model.name)

    async def send_piece(piece: Piece) -> None:
        await exchange.send_event(await write([piece], wanted.continuous_usage_stats))

    task = make_task(stream_to=send_piece if body.stream else None)
    pieces = await service.run(call, task, lambda pieces: pieces)
    if not body.stream:
        await exchange.send(await write(pieces))
        return
    if wanted.include_usage:
        await exchange.send_event(await write([]))
    await exchange.send_event(b"[DONE]")


async def _embed(exchange: Exchange) -> None:
    body: requests.EmbeddingRequest = await exchange.receive(requests.EmbeddingRequest)
    service, call = exchange.service, exchange.call
    model = service.route(call, body.model, Embed, body.priority)
    texts = [body.input] if isinstance(body.input, str) else body.input

    def packed(vector: list[float]) -> list[float] | str:
        if body.encoding_format != "base64":
            return vector
        return base64.b64encode(np.array(vector, "<f4").tobytes()).decode()

    def write(vectors: list[list[float]]) -> bytes:
        data = [replies.Vector(index=i, embedding=packed(each)) for i, each in enumerate(vectors)]
        count = call.usage.input_tokens
        usage = replies.EmbeddingUsage(prompt_tokens=count, total_tokens=count)
        warnings = [each._asdict() for each in task.warnings]
        return to_json(replies.Vectors(model=model.name, data=data, usage=usage, warnings=warnings))

    task = Embed(model, texts, body.truncate, body.prompt_name, body.dimensions)
    await exchange.send(await service.run(call, task, write))


async def _list_models(exchange: Exchange) -> None:
    models = exchange.service.models_for(exchange.call.key)
    cards = [replies.ModelCard(id=model.name, created=_STARTED) for model in models]
    await exchange.send(to_json(replies.ModelCards(data=cards)))


async def _show_model(exchange: Exchange) -> None:
    model = exchange.service.find(exchange.call, exchange.request.match_info["model"]).model
    await exchange.send(to_json(replies.ModelCard(id=model.name, created=_STARTED)))


def _naming_overflow(respond: Respond) -> Respond:
    """LangChain and LiteLLM know a prompt that does not fit by these words, and not by its code."""

    async def named(exchange: Exchange) -> None:
        try:
            await respond(exchange)
        except CallError as error:
            model = exchange.call.target and exchange.call.target.version.model
            if not model or error.reason not in ("INPUT_TOO_LONG", "EXCEEDS_CACHE"):
                raise
            most = model.manifest.max_source_tokens or model.manifest.context_length
            if error.reason == "EXCEEDS_CACHE":
                most = min(most, model.pages * model.limits.page_size)
            words = (
                f"This model's maximum context length is {most} tokens (context_length_exceeded)."
            )
            raise CallError(error.reason, f"{error.detail} {words}", error.field) from error

    return named


ROUTES = [
    Route(
        "/v1/chat/completions",
        "Generate",
        "Answers a conversation.",
        _naming_overflow(_chat),
        replies.ChatCompletion,
        ChatRequest,
        replies.ChatChunk,
        _NAMES | {"prompts": "messages", "prompts[0].messages": "messages"},
    ),
    Route(
        "/v1/completions",
        "Generate",
        "Continues each prompt, or with an encoder-decoder, answers it.",
        _naming_overflow(_complete),
        replies.Completion,
        requests.CompletionRequest,
        replies.Completion,
        _NAMES | {"prompts": "prompt"},
    ),
    Route(
        "/v1/embeddings",
        "Embed",
        "Gives a vector for each text.",
        _naming_overflow(_embed),
        replies.Vectors,
        requests.EmbeddingRequest,
        names={"texts": "input"},
    ),
    Route("/v1/models", "ListModels", "Lists the models.", _list_models, replies.ModelCards),
    Route("/v1/models/{model}", "ListModels", "Finds one model.", _show_model, replies.ModelCard),
]
