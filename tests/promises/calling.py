"""A user's program: it makes recorded calls with whichever `octavo.client` it imports."""

import asyncio
import dataclasses
import inspect
import json
import sys

import grpc
import numpy as np
from google.rpc import error_details_pb2, status_pb2

import octavo.client


def call_blocking(address, key, calls):
    def make(call):
        with octavo.client.Client(address, api_key=call.get("key", key)) as client:
            try:
                result = getattr(client, call["method"])(*call["arguments"], **call["options"])
                return _joined(list(result)) if inspect.isgenerator(result) else _plain(result)
            except grpc.RpcError as error:
                return _refusal(error)

    return {name: make(call) for name, call in calls.items()}


async def call_async(address, key, calls):
    async def make(call):
        async with octavo.client.AsyncClient(address, api_key=call.get("key", key)) as client:
            try:
                result = getattr(client, call["method"])(*call["arguments"], **call["options"])
                if inspect.isasyncgen(result):
                    return _joined([chunk async for chunk in result])
                return _plain(await result)
            except grpc.RpcError as error:
                return _refusal(error)

    return {name: await make(call) for name, call in calls.items()}


def _plain(value):
    if dataclasses.is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    return round(float(value), 6) if isinstance(value, float | np.floating) else value


def _joined(chunks):
    """A stream's sequences. Where it is cut into chunks depends on timing."""
    sequences = {}
    for chunk in _plain(chunks):
        if before := sequences.get(chunk["index"]):
            chunk |= {key: before[key] + chunk[key] for key in ("text", "token_ids", "logprobs")}
        sequences[chunk["index"]] = chunk
    return [sequences[index] for index in sorted(sequences)]


def _refusal(error):
    found = {"status": error.code().name}
    trailers = dict(tuple(pair) for pair in error.trailing_metadata() or ())
    for detail in status_pb2.Status.FromString(
        trailers.get("grpc-status-details-bin", b"")
    ).details:
        if detail.Unpack(info := error_details_pb2.ErrorInfo()):
            found |= {"reason": info.reason, "domain": info.domain, "metadata": dict(info.metadata)}
        elif detail.Unpack(request := error_details_pb2.BadRequest()):
            found["violations"] = [each.field for each in request.field_violations]
    return {"refused": found}


if __name__ == "__main__":
    given = *sys.argv[1:], json.load(sys.stdin)
    answers = {"blocking": call_blocking(*given), "async": asyncio.run(call_async(*given))}
    json.dump({"client": octavo.client.__file__, **answers}, sys.stdout)
