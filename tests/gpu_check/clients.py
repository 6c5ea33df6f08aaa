"""gRPC clients in processes of their own, so that no interpreter's lock limits the load."""

import asyncio
import multiprocessing
import time
from contextlib import suppress
from typing import NamedTuple

from octavo.client import AsyncClient

_CALL_SECONDS = 60


class Call(NamedTuple):
    """Its times are on the monotonic clock, which processes share."""

    started: float
    first_token: float | None  # of a stream
    ended: float
    prompt_tokens: int
    cached_tokens: int
    tokens: int


class Clients:
    def __init__(self, count):
        context, self._connections = multiprocessing.get_context("spawn"), []
        for _ in range(count):
            ours, theirs = context.Pipe()
            context.Process(target=_work, args=(theirs,), daemon=True).start()
            self._connections.append(ours)

    def connect(self, address):
        self._ask([address] * len(self._connections))

    def call(self, prompts, options):
        """All at once. Returns the calls, and the most CPU seconds that one process spent."""
        count = min(len(prompts), len(self._connections))
        answers = self._ask([(prompts[first::count], options) for first in range(count)])
        return [call for calls, _ in answers for call in calls], max(cpu for _, cpu in answers)

    def _ask(self, requests):
        for connection, request in zip(self._connections, requests, strict=False):
            connection.send(request)
        answers = [connection.recv() for connection in self._connections[: len(requests)]]
        for answer in answers:
            if isinstance(answer, str):
                raise RuntimeError(answer)
        return answers


def _work(connection):
    with suppress(EOFError):  # the part has ended
        asyncio.run(_answer(connection))


async def _answer(connection):
    async with AsyncClient(connection.recv(), retries=0) as client:
        await client.list_models(timeout=_CALL_SECONDS)  # so that no timed call has to connect
        connection.send(None)
        while True:
            prompts, options = connection.recv()
            calls, cpu = (_call(client, prompt, options) for prompt in prompts), time.process_time()
            calls = await asyncio.gather(*calls, return_exceptions=True)
            errors = [" ".join(repr(call).split()) for call in calls if not isinstance(call, Call)]
            connection.send(errors[0] if errors else (calls, time.process_time() - cpu))


async def _call(client, prompt, options):
    started, first_token, tokens = time.monotonic(), None, 0
    if options.get("num_beams", 1) > 1:
        last = await client.generate(prompt, timeout=_CALL_SECONDS, **options)
        tokens = len(last.token_ids)
    else:
        async for last in client.stream(prompt, timeout=_CALL_SECONDS, **options):
            first_token = first_token or time.monotonic()
            tokens += len(last.token_ids)
    counts = last.prompt_tokens, last.cached_tokens, tokens
    return Call(started, first_token, time.monotonic(), *counts)
