"""What the parts share: bundles with distinct weights, a config file, and steady callers."""

import asyncio
import json
import os
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import numpy as np
import onnx

from benchmarks.load.calls import now
from benchmarks.load.inputs import Inputs
from benchmarks.processes import Server
from octavo.client._connection import open_channel, open_stub
from octavo.model.digests import sealed
from octavo.model.manifest import TOKENIZER_FILE, WEIGHTS_FILE, read_manifest
from octavo.proto.v1 import inference_pb2 as pb

MIB = 2**20


class Answer(NamedTuple):
    start: float
    end: float
    status: str = "OK"
    digest: str = ""


@dataclass(frozen=True)
class Rig:
    inputs: Inputs
    original: Path
    folder: Path
    rounds: int
    replicas: int | None
    has_one_tokenizer: bool

    def bundle(self, number: int) -> Path:
        """A copy whose scales and norms have other low bits, so that it still passes its probe."""
        if (copy := self.folder / f"bundle-{number}").exists():
            return copy
        shutil.copytree(self.original, copy)
        weights, random = np.memmap(copy / WEIGHTS_FILE, np.uint8), np.random.default_rng(number)
        for tensor in onnx.load(copy / "decoder.onnx", load_external_data=False).graph.initializer:
            place = {entry.key: entry.value for entry in tensor.external_data}
            if place and tensor.data_type == onnx.TensorProto.FLOAT:
                low = weights[int(place["offset"]) :][: int(place["length"]) : 4]
                low[low != 0] = random.integers(1, 256, np.count_nonzero(low), np.uint8)
        weights.flush()
        if not self.has_one_tokenizer:  # a file with another digest is read anew
            with (copy / TOKENIZER_FILE).open("a") as file:
                file.write(" " * (number + 1))
        sealed(read_manifest(self.original), copy).write(copy)
        return copy

    def configure(self, bundles: Mapping[str, Path], name: str = "octavo") -> Path:
        """With no prefix cache, since the same calls are sent again."""
        config = {"replicas": self.replicas, "prefix_cache": False, "models": bundles}
        (draft := self.folder / "draft").write_text(json.dumps(config, default=str))
        return draft.replace(self.folder / f"{name}.yml")

    def requests(self, model: str) -> Iterator[pb.GenerateRequest]:
        for request in self.inputs.calls("t5"):
            request.model = model
            yield request


def forget_cached(bundle: Path) -> None:
    """So that the next start reads it from the disk."""
    with (bundle / WEIGHTS_FILE).open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@asynccontextmanager
async def connected(server: Server, key: str | None = None, retries: int = 0) -> AsyncIterator[Any]:
    async with open_channel(grpc.aio, server.address, retries, tls=False) as channel:
        yield open_stub(channel, key)


async def ask(stub: Any, request: pb.GenerateRequest) -> Answer:
    start = now()
    try:
        digest = (await stub.Generate(request)).digest
    except grpc.aio.AioRpcError as error:
        return Answer(start, now(), error.code().name)
    return Answer(start, now(), digest=digest)


async def seconds_for(stub: Any, requests: list[pb.GenerateRequest], callers: int) -> float:
    left, start = iter(requests), now()

    async def call_in_turn() -> None:
        for request in left:
            await stub.Generate(request)

    await asyncio.gather(*(call_in_turn() for _ in range(callers)))
    return now() - start


@asynccontextmanager
async def calling(
    stub: Any, requests: Iterator[pb.GenerateRequest], callers: int
) -> AsyncIterator[list[Answer]]:
    """Each caller sends its next when it has an answer."""
    answers, is_over = list[Answer](), False

    async def call_in_turn() -> None:
        while not is_over:
            answers.append(await ask(stub, next(requests)))

    tasks = [asyncio.create_task(call_in_turn()) for _ in range(callers)]
    try:
        yield answers
    finally:
        is_over = True
        await asyncio.gather(*tasks)
