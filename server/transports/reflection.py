"""gRPC's reflection service, in both of its versions, for callers that have a key.

The versions differ only in their names, and grpcio has only the older one.
"""

from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, text_format
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection, reflection_pb2

from octavo.server.errors import CallError
from octavo.server.service.service import Service
from octavo.server.transports.grpc_calls import SERVICE, Context, abort, headers_of

_VERSIONS = "grpc.reflection.v1.ServerReflection", reflection.SERVICE_NAME


def add_reflection(server: grpc.aio.Server, service: Service) -> None:
    _describe_v1()
    standard = reflection.aio.ReflectionServicer((SERVICE, health.SERVICE_NAME, *_VERSIONS))

    async def reflect(requests: Any, context: Context) -> AsyncIterator[Any]:
        try:
            service.access.identify(headers_of(context))
        except CallError as error:
            await abort(context, error)
        async for response in standard.ServerReflectionInfo(requests, context):
            yield response

    handler: Any = grpc.stream_stream_rpc_method_handler(
        reflect,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    methods = {"ServerReflectionInfo": handler}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(name, methods) for name in _VERSIONS]
    )


def _describe_v1() -> None:
    """Tools ask for the description of every service that is listed, and stop if one has none."""
    file = descriptor_pb2.FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    renamed = text_format.MessageToString(file).replace("v1alpha", "v1")
    descriptor_pool.Default().Add(text_format.Parse(renamed, descriptor_pb2.FileDescriptorProto()))
