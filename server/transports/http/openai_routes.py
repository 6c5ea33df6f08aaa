"""OpenAI's routes: models, completions, chat completions and embeddings."""

import base64
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_json

from octavo.server.tasks.embed import Embed
from octavo.server.tasks.generate import Generate, Piece, lane_to_write
from octavo.server.transports import methods
from octavo.server.transports.http import openai_replies as replies
from octavo.server.transports.http import openai_requests as requests
from octavo.server.transports.http.exchange import Exchange, Route

_STARTED = int(time.time())
_NAMES = {"num_return_sequences": "n", "json_schema": "response_format"}

Write = Callable[[replies.Choices, Piece], BaseModel]


async def _complete(exchange: Exchange) -> None:
    body = await exchange.receive(requests.CompletionRequest)
    await _generate(exchange, body, "cmpl", replies.Completion, replies.Choices.text)


async def _chat(exchange: Exchange) -> None:
    body = await exchange.receive(requests.ChatRequest)
    if body.stream:
        await _generate(exchange, body, "chatcmpl", replies.ChatChunk, replies.Choices.delta)
    else:
        await _generate(exchange, body, "chatcmpl", replies.ChatCompletion, replies.Choices.message)


async def _generate(
    exchange: Exchange, body: requests.GenerationRequest, id_prefix: str, kind: Any, write: Write
) -> None:
    service, call = exchange.service, exchange.call
    call.method = methods.STREAM if body.stream else call.method
    model = service.route(call, body.model, Generate, body.priority)
    prompts, options = body.prompts(model), body.options()
    wanted, choices = (
        body.stream_options or requests.StreamOptions(),
        replies.Choices(model.spelling),
    )
    head = {
        "id": f"{id_prefix}-{call.id}",
        "created": int(time.time()),
        "model": model.name,
        "system_fingerprint": model.manifest.digest,
    }

    def reply(pieces: list[Piece], has_usage: bool | None = True) -> bytes:
        written = [write(choices, piece) for piece in pieces]
        usage = choices.usage() if has_usage else None
        warnings = [each._asdict() for piece in pieces for each in piece.warnings]
        return to_json(kind(**head, choices=written, usage=usage, warnings=warnings))

    async def send_piece(piece: Piece) -> None:
        work = partial(reply, [piece], wanted.continuous_usage_stats)
        await exchange.send_event(await service.lanes.run(lane_to_write([piece]), work))

    if not body.stream:
        await exchange.send(await service.run(call, Generate(model, prompts, options), reply))
        return
    await service.run(call, Generate(model, prompts, options, stream_to=send_piece), lambda _: None)
    if wanted.include_usage:
        await exchange.send_event(reply([]))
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

    task = Embed(model, texts, bool(body.truncate), body.prompt_name, body.dimensions)
    await exchange.send(await service.run(call, task, write))


async def _list_models(exchange: Exchange) -> None:
    cards = [replies.ModelCard(id=name, created=_STARTED) for name in exchange.service.models]
    await exchange.send(to_json(replies.ModelCards(data=cards)))


async def _show_model(exchange: Exchange) -> None:
    model = exchange.service.find(exchange.request.match_info["model"])
    await exchange.send(to_json(replies.ModelCard(id=model.name, created=_STARTED)))


ROUTES = [
    Route(
        "/v1/chat/completions",
        "Generate",
        "Answers a conversation.",
        _chat,
        replies.ChatCompletion,
        requests.ChatRequest,
        replies.ChatChunk,
        _NAMES | {"prompts": "messages", "prompts[0].messages": "messages"},
    ),
    Route(
        "/v1/completions",
        "Generate",
        "Continues each prompt, or with an encoder-decoder, answers it.",
        _complete,
        replies.Completion,
        requests.CompletionRequest,
        replies.Completion,
        _NAMES | {"prompts": "prompt"},
    ),
    Route(
        "/v1/embeddings",
        "Embed",
        "Gives a vector for each text.",
        _embed,
        replies.Vectors,
        requests.EmbeddingRequest,
        names={"texts": "input"},
    ),
    Route("/v1/models", "ListModels", "Lists the models.", _list_models, replies.ModelCards),
    Route("/v1/models/{model}", "ListModels", "Finds one model.", _show_model, replies.ModelCard),
]
