"""Octavo and its peers, each in a process of its own that waits between rounds."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from itertools import cycle
from pathlib import Path
from typing import Any

from benchmarks.limits import Lengths
from benchmarks.processes import OCTAVO, Process, Server
from benchmarks.workloads import Settings, Workload
from octavo.client import AsyncClient

_TEXTS_A_CALL = 32
_PEERS = Path(__file__).parent / "peers"
_BUILD = Path(__file__).parents[1] / "build" / "peers"
# For CTranslate2's own kernels, and for the two libraries that it may multiply with.
_HELD_TO_AVX2 = dict.fromkeys(
    ["CT2_FORCE_CPU_ISA", "ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS"], "AVX2"
)


class Octavo(Server):
    """This process is its load generator, on the same cores."""

    def __init__(self, workload: Workload, program: Sequence[str] = OCTAVO) -> None:
        self._workload = workload
        self.lengths: list[Lengths] = []  # of the last run's requests
        # Every round sends the same prompts, and none may be answered from the cache.
        flags = [
            "--no-prefix-cache",
            "--precision",
            workload.precision,
            "--kernels",
            workload.kernels,
        ]
        flags += ["--device", "cpu"]
        flags += [] if workload.speculates else ["--no-guess"]  # the name that every release has
        super().__init__(workload.model, *flags, program=program)

    def run(self) -> tuple[float, list[Any]]:
        """Does the workload once. Returns the seconds that it took, and the answers."""
        return asyncio.run(self._run())

    def run_live(self, arrivals: list[float]) -> list[float]:
        """Sends a prompt at each of these moments. Returns the seconds from there to its answer."""
        return asyncio.run(self._run_live(arrivals))

    async def _run(self) -> tuple[float, list[Any]]:
        async with AsyncClient(self.address, retries=0) as client:
            await client.list_models()
            prompts, started, self.lengths = self._workload.prompts, time.perf_counter(), []
            answers: list[Any]
            if self._workload.task == "embed":
                calls = (
                    client.embed(prompts[i : i + _TEXTS_A_CALL])
                    for i in range(0, len(prompts), _TEXTS_A_CALL)
                )
                answers = [vector for vectors in await asyncio.gather(*calls) for vector in vectors]
            elif self._workload.task == "transcribe":
                answers = await self._transcribe(client)
                return time.perf_counter() - started, answers
            elif self._workload.one_at_a_time:
                answers = [await self._ask(client, prompt) for prompt in prompts]
            else:
                answers = await asyncio.gather(*(self._ask(client, prompt) for prompt in prompts))
            seconds = time.perf_counter() - started
            if not self.lengths:
                self.lengths = [Lengths(len(await client.tokenize(text)), 0) for text in prompts]
            return seconds, answers

    async def _transcribe(self, client: AsyncClient) -> list[str]:
        workload = self._workload
        turns = asyncio.Semaphore(workload.callers)

        async def transcribe(path: str) -> str:
            async with turns:
                return (await client.transcribe(path, language="en", num_beams=workload.beams)).text

        return await asyncio.gather(*map(transcribe, workload.prompts))

    async def _run_live(self, arrivals: list[float]) -> list[float]:
        async def wait_for_answer(prompt: str, due: float) -> float:
            await self._ask(client, prompt)
            return time.perf_counter() - due

        async with AsyncClient(self.address, retries=0) as client:
            await client.list_models()
            started, calls = time.perf_counter(), []
            for arrival, prompt in zip(arrivals, cycle(self._workload.prompts)):
                await asyncio.sleep(started + arrival - time.perf_counter())
                calls.append(asyncio.create_task(wait_for_answer(prompt, started + arrival)))
            return await asyncio.gather(*calls)

    async def _ask(self, client: AsyncClient, prompt: Any) -> Any:
        workload = self._workload
        if workload.task == "chat":
            chunks = client.stream(prompt, **workload.options)
            tokens = [token async for chunk in chunks for token in chunk.token_ids]
            self.lengths.append(Lengths(len(prompt), len(tokens)))
            return tokens
        result = await client.generate(prompt, **workload.options)
        self.lengths.append(Lengths(result.prompt_tokens, len(result.token_ids)))
        return result.text


class Peer(Process):
    """A library, called in its own process with no transport. It times itself."""

    def __init__(self, name: str, workload: Workload, settings: Settings) -> None:
        python, script = _environment(name), _PEERS / f"run_{name}.py"
        folder = _BUILD / name / f"{workload.model.replace('/', '--')}-{workload.precision}"
        if not folder.exists():
            partial = folder.with_name(f"{folder.name}.partial")
            command = [python, script, workload.model, workload.precision, partial]
            subprocess.run([*map(str, command)], check=True, stdout=sys.stderr)
            partial.rename(folder)
        self.folder, pipe = folder, subprocess.PIPE
        env = os.environ | (_HELD_TO_AVX2 if workload.kernels == "avx2" else {})
        self._process = subprocess.Popen(
            [python, script], stdin=pipe, stdout=pipe, text=True, env=env
        )
        self._send(asdict(workload) | {"folder": str(folder), "settings": settings})

    def run(self) -> tuple[float, list[Any]]:
        return self.ask()

    def run_live(self, arrivals: list[float]) -> list[float]:
        return self.ask(arrivals)[1]

    def ask(self, *arguments: Any) -> tuple[float, list[Any]]:
        self._send(arguments)
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise SystemExit("The peer stopped")
        seconds, answers = json.loads(line)
        return seconds, answers

    def _send(self, message: object) -> None:
        print(json.dumps(message), file=self._process.stdin, flush=True)


def _environment(peer: str) -> Path:
    """The Python of the peer's own virtual environment, which is made on first use."""
    folder, requirements = _BUILD / peer / "venv", _PEERS / f"{peer}.txt"
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        # With no cache, since llama.cpp is compiled for this very processor.
        install = ["install", "--quiet", "--no-cache-dir", "-r", str(requirements)]
        subprocess.run([python, "-m", "pip", *install], check=True)
        # No peer needs it, and it fails to import beside a CPU build of torch.
        subprocess.run(
            [python, "-m", "pip", "uninstall", "--quiet", "-y", "torchvision"], check=True
        )
        installed.write_text(requirements.read_text())
    return python
