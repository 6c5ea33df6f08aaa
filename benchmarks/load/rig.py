"""What the parts share: their settings, and a new server on a core of its own."""

import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import grpc

from benchmarks.load.calls import Caller
from benchmarks.load.inputs import Inputs
from benchmarks.processes import OCTAVO, Server
from benchmarks.workloads import MINILM, SMOL, T5
from octavo.client._connection import open_channel, open_stub
from octavo.proto.v1 import inference_pb2 as pb

MODELS = {"t5": T5, "smol": SMOL, "embed": MINILM}
_KEYS = {"first": "first-key-of-the-benchmark", "second": "second-key-of-the-benchmark"}


@dataclass(frozen=True)
class Rig:
    inputs: Inputs
    models: list[str]  # those that were asked for
    seconds: float
    minutes: float
    core: int  # the server's
    other: str | None
    bundles: dict[str, str]
    capacities: dict[str, float]

    def start(
        self,
        models: Sequence[str],
        *flags: str,
        program: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> Server:
        """Another program exports bundles of its own, since it may not read ours."""
        named = [f"{name}={(MODELS if program else self.bundles)[name]}" for name in models]
        pinned = ["taskset", "--cpu-list", str(self.core), *([program] if program else OCTAVO)]
        return Server(*named, *flags, program=pinned, environment=environment)

    @asynccontextmanager
    async def serving(
        self,
        models: Sequence[str],
        *flags: str,
        has_keys: bool = False,
        program: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> AsyncIterator[tuple[Server, list[Caller]]]:
        """A server that has seen no load, and a connected caller, or one for each of two keys."""
        async with AsyncExitStack() as stack:
            if has_keys:
                file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "keys"
                file.write_text("".join(f"{name} {key}\n" for name, key in _KEYS.items()))
                flags += ("--api-keys-file", str(file))
            server = self.start(models, *flags, program=program, environment=environment)
            stack.enter_context(server)
            session = aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0))
            await stack.enter_async_context(session)
            callers = []
            for key in _KEYS.values() if has_keys else [None]:
                channel = open_channel(grpc.aio, server.address, retries=0, tls=False)
                stub = open_stub(await stack.enter_async_context(channel), key)
                await stub.ListModels(pb.ListModelsRequest())
                callers.append(Caller(stub, session))
            yield server, callers
