"""The gRPC methods: each reads one request, calls the service, and sends what comes back."""

import asyncio
import random
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar, cast

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2

from octavo.proto.v1 import inference_pb2 as pb
from octavo.server.calls import ID_HEADER, Call
from octavo.server.errors import CallError
from octavo.server.generation import GenerateCall
from octavo.server.service import Service
from octavo.server.tasks.answer import Answer
from octavo.server.tasks.tag import Tag
from octavo.server.tasks.task import Task
from octavo.server.tasks.whole_texts import Classify, Embed
from octavo.server.transports import messages

T = TypeVar("T")
Context = grpc.aio.ServicerContext[bytes, bytes]

SERVICE = pb.DESCRIPTOR.services_by_name["InferenceService"].full_name
# A draining server refuses calls for this long, while proxies read its health. Then it sends its
# clients away. Three waits outlast that, so a fourth attempt always goes to another replica.
REFUSAL_SECONDS = 1.0
_DRAINING_PUSHBACK_MS = (450, 550)
_PUSHBACK_MS = (50, 250)  # spread, so that refused clients do not return together


@dataclass(slots=True)
class _Exchange:
    service: Service
    call: Call
    context: Context
    client_timeout: float
    _first_write: asyncio.Future[None] | None = None

    async def receive(self, kind: type[Message]) -> Any:
        data = await self._waiting_for_client(self.context.read())
        if not isinstance(data, bytes):  # it hung up, or gRPC has refused a message for its size
            raise asyncio.CancelledError
        self.call.size = len(data)
        try:
            return kind.FromString(data)
        except DecodeError as error:
            raise CallError(
                "INVALID_FIELD", f"The message is no {kind.__name__}, or its text is not UTF-8"
            ) from error

    async def send(self, reply: Any) -> None:
        if model := self.call.model:
            reply.model, reply.digest = model.name, model.manifest.digest
        write: Awaitable[None] = self.context.write(reply.SerializeToString())
        if not self._first_write:  # it carries the headers, so no status can follow until it ends
            self._first_write = asyncio.ensure_future(write)
            # Reading its error keeps a hang-up out of the log.
            self._first_write.add_done_callback(lambda done: done.cancelled() or done.exception())
            write = asyncio.shield(self._first_write)
        await self._waiting_for_client(write)

    async def fail(self, error: CallError) -> None:
        """A client that has stalled may leave this waiting, so it lets go of the call's data."""
        traceback.clear_frames(error.__traceback__)
        with suppress(grpc.aio.InternalError):  # the client has hung up
            if self._first_write:
                await self._first_write
            await abort(self.context, error, (ID_HEADER, self.call.id))

    async def _waiting_for_client(self, transfer: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(self.client_timeout):
                return await transfer
        except TimeoutError as error:
            raise CallError(
                "CLIENT_STALLED", f"One message took the client over {self.client_timeout:g} s"
            ) from error
        except grpc.aio.InternalError as error:  # how a hang-up ends a blocked write
            raise asyncio.CancelledError from error


async def _generate(exchange: _Exchange, request: pb.GenerateRequest) -> Message:
    async with exchange.service.generate(exchange.call, _read_call(request, False)) as pieces:
        sequences = [messages.write_sequence(piece) async for piece in pieces]
    return pb.GenerateResponse(sequences=sorted(sequences, key=lambda sequence: sequence.index))


async def _generate_stream(exchange: _Exchange, request: pb.GenerateStreamRequest) -> None:
    async with exchange.service.generate(exchange.call, _read_call(request, True)) as pieces:
        async for piece in pieces:
            await exchange.send(pb.GenerateStreamResponse(chunk=messages.write_sequence(piece)))


def _read_call(
    request: pb.GenerateRequest | pb.GenerateStreamRequest, streams: bool
) -> GenerateCall:
    return GenerateCall(
        messages.read_prompts(request.prompts), messages.read_options(request.options), streams
    )


async def _embed(exchange: _Exchange, request: pb.EmbedRequest) -> Message:
    task = Embed(exchange.call.served, messages.read_texts(request.texts), request.truncate)
    return await _encode(exchange, task, messages.write_embeddings)


async def _classify(exchange: _Exchange, request: pb.ClassifyRequest) -> Message:
    task = Classify(exchange.call.served, messages.read_inputs(request.inputs), request.truncate)
    return await _encode(exchange, task, messages.write_classifications)


async def _tag(exchange: _Exchange, request: pb.TagRequest) -> Message:
    task = Tag(exchange.call.served, messages.read_texts(request.texts), request.truncate)
    return await _encode(exchange, task, messages.write_taggings)


async def _answer(exchange: _Exchange, request: pb.AnswerRequest) -> Message:
    task = Answer(exchange.call.served, request.question, request.context)
    return await _encode(exchange, task, messages.write_answer)


async def _encode(exchange: _Exchange, task: Task[T], write: Callable[[T], Message]) -> Message:
    reply = await exchange.service.encode(exchange.call, task, write)
    cast(Any, reply).input_tokens = exchange.call.usage.input_tokens
    return reply


async def _tokenize(exchange: _Exchange, request: pb.TokenizeRequest) -> Message:
    encoded = await exchange.service.tokenize(exchange.call, messages.read_prompts(request.prompts))
    return pb.TokenizeResponse(token_ids=[pb.TokenIds(ids=ids) for ids in encoded])


async def _list_models(exchange: _Exchange, _: pb.ListModelsRequest) -> Message:
    return pb.ListModelsResponse(models=map(messages.write_model, exchange.service.models.values()))


# Each with the task that its model must have.
_METHODS: dict[str, tuple[str | None, Callable[[_Exchange, Any], Awaitable[Message | None]]]] = {
    "Generate": ("generate", _generate),
    "GenerateStream": ("generate", _generate_stream),
    "Embed": ("embed", _embed),
    "Classify": ("classify", _classify),
    "Tag": ("tag", _tag),
    "Answer": ("answer", _answer),
    "Tokenize": (None, _tokenize),
    "ListModels": (None, _list_models),
}


def add_methods(server: grpc.aio.Server, service: Service, client_timeout: float) -> None:
    """Every method is registered as a stream of bytes, which is the same on the wire.

    So a key is checked before the request is read, and a reply that the client does not take
    still counts against the queue.
    """

    def handler(name: str) -> "grpc.RpcMethodHandler[bytes, bytes]":
        (task, respond), kind = _METHODS[name], getattr(pb, f"{name}Request")

        async def answer(exchange: _Exchange) -> None:
            with service.serving(exchange.call):
                request = await exchange.receive(kind)
                if respond is not _list_models:
                    service.route(exchange.call, request.model, task)
                if (reply := await respond(exchange, request)) is not None:
                    await exchange.send(reply)

        async def handle(_: object, context: Context) -> None:
            call = Call.arriving(name, headers_of(context), context.time_remaining())
            exchange = _Exchange(service, call, context, client_timeout)
            context.set_trailing_metadata(((ID_HEADER, call.id),))
            try:
                await answer(exchange)
            except CallError as error:
                await exchange.fail(error)

        for model in service.models.values():
            if task in model.tasks:
                service.reporter.metrics.expect_calls(model.name, name)
        return grpc.stream_stream_rpc_method_handler(handle)

    handlers = {name: handler(name) for name in _METHODS}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])


def headers_of(context: Context) -> dict[str, str]:
    pairs: Any = context.invocation_metadata()
    return {name: value for name, value in pairs if isinstance(value, str)}


async def abort(context: Context, error: CallError, *trailers: tuple[str, str | bytes]) -> NoReturn:
    code = grpc.StatusCode[error.status]
    status = status_pb2.Status(code=code.value[0], message=str(error))
    about = {"field": error.field} if error.field else {}
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=error.reason, domain="octavo", metadata=about)
    )
    trailers += (("grpc-status-details-bin", status.SerializeToString()),)
    if code is grpc.StatusCode.UNAVAILABLE:
        wait = _DRAINING_PUSHBACK_MS if error.reason == "DRAINING" else _PUSHBACK_MS
        trailers += (("grpc-retry-pushback-ms", str(random.randint(*wait))),)
    await context.abort(code, str(error), trailers)
