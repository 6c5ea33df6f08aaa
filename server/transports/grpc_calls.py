"""The gRPC door, with standard health and reflection."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, NoReturn, TypeVar

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from octavo.proto.v1 import MESSAGE_SIZE_OPTIONS, inference_pb2_grpc
from octavo.proto.v1 import inference_pb2 as pb
from octavo.server.errors import CallError, StartError
from octavo.server.generation import GenerateCall
from octavo.server.service import Call, Service
from octavo.server.tasks.answer import Answer
from octavo.server.tasks.tag import Tag
from octavo.server.tasks.whole_texts import Classify, Embed
from octavo.server.transports import join_address, messages

Context = grpc.aio.ServicerContext[Any, Any]
Reply = TypeVar("Reply")

_SERVICE = pb.DESCRIPTOR.services_by_name["InferenceService"].full_name
_OPTIONS = (
    *MESSAGE_SIZE_OPTIONS,
    ("grpc.so_reuseport", 0),  # or a second server would silently take half of the connections
    # By default a client that pings during a long silent call is hung up on.
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
    # Past these gRPC cancels a burst of calls before our own queue has seen them.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
)
_PUSHBACK_MS = (50, 250)  # spread, so that refused clients do not return together


Handler = Callable[["_Servicer", Any, Context, Call], Awaitable[Reply]]
Method = Callable[["_Servicer", Any, Context], Awaitable[Reply]]


def _model_call(task: str | None) -> Callable[[Handler[Reply]], Method[Reply]]:
    """Finds a model that can do the task, counts the call, and turns its failure into a status."""

    def decorate(handle: Handler[Reply]) -> Method[Reply]:
        @wraps(handle)
        async def method(self: "_Servicer", request: Any, context: Context) -> Reply:
            try:
                with self.service.call(
                    handle.__name__, task, request.model, context.time_remaining()
                ) as call:
                    return await handle(self, request, context, call)
            except CallError as error:
                await _abort(context, error)

        return method

    return decorate


class _Servicer:
    def __init__(self, service: Service) -> None:
        self.service = service

    @_model_call("generate")
    async def Generate(
        self, request: pb.GenerateRequest, _: Context, call: Call
    ) -> pb.GenerateResponse:
        async with self.service.generate(call, _read_call(request, streams=False)) as pieces:
            ordered = sorted([piece async for piece in pieces], key=lambda piece: piece.index)
        return pb.GenerateResponse(**_origin(call), sequences=map(messages.write_sequence, ordered))

    @_model_call("generate")
    async def GenerateStream(
        self, request: pb.GenerateStreamRequest, context: Context, call: Call
    ) -> None:
        async with self.service.generate(call, _read_call(request, streams=True)) as pieces:
            async for piece in pieces:
                chunk = messages.write_sequence(piece)
                try:
                    await context.write(pb.GenerateStreamResponse(**_origin(call), chunk=chunk))
                except grpc.aio.InternalError as error:  # how a hang-up ends a blocked write
                    raise asyncio.CancelledError from error

    @_model_call("embed")
    async def Embed(self, request: pb.EmbedRequest, _: Context, call: Call) -> pb.EmbedResponse:
        task = Embed(call.model, messages.read_texts(request.texts), request.truncate)
        vectors, tokens = await self.service.encode(call, task)
        embeddings = [pb.Embedding(values=vector) for vector in vectors]
        return pb.EmbedResponse(**_origin(call), embeddings=embeddings, input_tokens=tokens)

    @_model_call("classify")
    async def Classify(
        self, request: pb.ClassifyRequest, _: Context, call: Call
    ) -> pb.ClassifyResponse:
        task = Classify(call.model, messages.read_inputs(request.inputs), request.truncate)
        results, tokens = await self.service.encode(call, task)
        each = [
            pb.Classification(labels=[pb.Label(label=a, score=b) for a, b in row])
            for row in results
        ]
        return pb.ClassifyResponse(**_origin(call), classifications=each, input_tokens=tokens)

    @_model_call("tag")
    async def Tag(self, request: pb.TagRequest, _: Context, call: Call) -> pb.TagResponse:
        task = Tag(call.model, messages.read_texts(request.texts), request.truncate)
        results, tokens = await self.service.encode(call, task)
        each = [
            pb.Tagging(spans=[pb.Span(**span._asdict()) for span in spans]) for spans in results
        ]
        return pb.TagResponse(**_origin(call), taggings=each, input_tokens=tokens)

    @_model_call("answer")
    async def Answer(self, request: pb.AnswerRequest, _: Context, call: Call) -> pb.AnswerResponse:
        span, tokens = await self.service.encode(
            call, Answer(call.model, request.question, request.context)
        )
        return pb.AnswerResponse(
            **_origin(call), answer=pb.Span(**span._asdict()), input_tokens=tokens
        )

    @_model_call(None)
    async def Tokenize(
        self, request: pb.TokenizeRequest, _: Context, call: Call
    ) -> pb.TokenizeResponse:
        encoded = await self.service.tokenize(call, messages.read_prompts(request.prompts))
        return pb.TokenizeResponse(
            **_origin(call), token_ids=[pb.TokenIds(ids=ids) for ids in encoded]
        )

    async def ListModels(self, request: pb.ListModelsRequest, _: Context) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=map(messages.write_model, self.service.models.values()))


def _read_call(
    request: pb.GenerateRequest | pb.GenerateStreamRequest, streams: bool
) -> GenerateCall:
    return GenerateCall(
        messages.read_prompts(request.prompts), messages.read_options(request.options), streams
    )


def _origin(call: Call) -> dict[str, Any]:
    return {"model": call.model.name, "digest": call.model.manifest.digest}


async def _abort(context: Context, error: CallError) -> NoReturn:
    code = grpc.StatusCode[error.status]
    status = status_pb2.Status(code=code.value[0], message=str(error))
    about = {"field": error.field} if error.field else {}
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=error.reason, domain="octavo", metadata=about)
    )
    trailers: list[tuple[str, str | bytes]] = [
        ("grpc-status-details-bin", status.SerializeToString())
    ]
    if code is grpc.StatusCode.UNAVAILABLE:
        trailers.append(("grpc-retry-pushback-ms", str(random.randint(*_PUSHBACK_MS))))
    await context.abort(code, str(error), tuple(trailers))


class GrpcServer:
    """Takes its port when it is made, so that a clash shows before any model is loaded."""

    def __init__(self, host: str, port: int) -> None:
        self._server = grpc.aio.server(options=_OPTIONS)
        self._health = health.aio.HealthServicer()
        try:
            port = self._server.add_insecure_port(join_address(host, port))
        except RuntimeError as error:
            raise StartError(
                f"Cannot listen for gRPC on {join_address(host, port)}: the port is in use, or "
                "the address is not this machine's. Change --grpc-port or --host."
            ) from error
        self.address = join_address(host, port)

    async def start(self, service: Service) -> None:
        inference_pb2_grpc.add_InferenceServiceServicer_to_server(_Servicer(service), self._server)  # type: ignore[no-untyped-call]
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = _SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(names, self._server)
        await self._health.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()

    async def report_draining(self) -> None:
        await self._health.enter_graceful_shutdown()

    async def stop(self) -> None:
        # Enough to flush the last replies. An open health watch would hold it for any longer.
        await self._server.stop(grace=1)
