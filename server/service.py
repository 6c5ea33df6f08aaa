"""What every transport calls: it validates, tokenizes and admits."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from octavo.server.engine.base import BaseEngine
from octavo.server.engine.jobs import Encoding, J, Job, Update
from octavo.server.engine.thread import EngineThread
from octavo.server.errors import CallError, invalid, quoted
from octavo.server.generation import GenerateCall, Generation, Piece
from octavo.server.limits import MAX_TOKENIZED
from octavo.server.mailbox import OVERFLOW, Mailbox
from octavo.server.metrics import Metrics
from octavo.server.options import choose_strategy
from octavo.server.served_model import ServedModel
from octavo.server.tasks.task import Task
from octavo.server.text.prompts import Prompt

logger = logging.getLogger(__name__)
T = TypeVar("T")

# One prompt this short is tokenized in less time than it takes to reach another thread.
_SHORT_PROMPT = 512


@dataclass(frozen=True, slots=True)
class Call:
    model: ServedModel
    arrival: float
    deadline: float


class Service:
    """Belongs to the event loop that makes it."""

    def __init__(self, models: Sequence[ServedModel], max_queue: int) -> None:
        self.models = {model.name: model for model in models}
        self.metrics = Metrics(models)
        self.draining = False
        self.open_calls = 0
        self._max_queue = max_queue
        self._loop = asyncio.get_running_loop()
        self._receivers: dict[Job | Encoding, Mailbox[Any]] = {}
        self._tokenizers = ThreadPoolExecutor(4, thread_name_prefix="octavo-tokenizer")
        self._engines = EngineThread(
            [model.engine for model in models],
            lambda updates: self._loop.call_soon_threadsafe(self._dispatch, updates),
        )
        self._engines.start()

    def close(self) -> None:
        self._engines.stop()
        self._tokenizers.shutdown(cancel_futures=True)

    @contextmanager
    def call(
        self, method: str, task: str | None, model_name: str, timeout: float | None
    ) -> Iterator[Call]:
        """Spans a call from its arrival to its last byte, and counts how it ended."""
        arrival = time.monotonic()
        deadline = math.inf if timeout is None else arrival + timeout
        label, status = "", "OK"  # a name that we do not serve never becomes a label
        self.open_calls += 1
        try:
            model = self._find(model_name)
            label = model.name
            if task and task not in model.tasks:
                raise CallError(
                    "UNSUPPORTED_TASK",
                    f"{model.name} cannot {task}. It can {' and '.join(model.tasks)}.",
                    "model",
                )
            if self.draining:
                raise CallError("DRAINING", "The server is shutting down")
            yield Call(model, arrival, deadline)
        except CallError as error:
            status = error.status
            raise
        except asyncio.CancelledError:
            # The caller's clock may end the call a moment before ours would.
            status = "DEADLINE_EXCEEDED" if time.monotonic() > deadline - 0.02 else "CANCELLED"
            raise
        except Exception as error:
            status = "INTERNAL"
            logger.exception("A %s call failed", method)
            raise CallError("INTERNAL_ERROR", "The server's log has the cause") from error
        finally:
            self.open_calls -= 1
            self.metrics.count_call(label, method, status, time.monotonic() - arrival)

    @asynccontextmanager
    async def generate(
        self, call: Call, request: GenerateCall
    ) -> AsyncIterator[AsyncIterator[Piece]]:
        """Leaving the block, for any reason, stops the work."""
        model = call.model
        strategy = choose_strategy(request.options, model.manifest.generation, request.streams)
        with self._places(model, len(request.prompts) * strategy.jobs_per_prompt):
            generation = await self._tokenizing(
                request.prompts,
                lambda: Generation(model, request, strategy, call.arrival, call.deadline),
            )
            with self._submitted(model, list(generation.jobs)) as mailbox:
                yield generation.pieces(mailbox)

    async def encode(self, call: Call, task: Task[T]) -> tuple[T, int]:
        """Runs an encoder-only model's task. Also returns the number of tokens that it was fed."""
        with self._places(call.model, len(task.texts)):
            inputs = await self._tokenizing(task.texts, task.prepare)
            jobs = [
                Encoding(given.ids, given.types, call.arrival, call.deadline) for given in inputs
            ]
            # A long context takes a place for each of its windows.
            with (
                self._places(call.model, len(jobs) - len(task.texts)),
                self._submitted(call.model, jobs) as mailbox,
            ):
                rows = {
                    update.job: update.encoded async for updates in mailbox for update in updates
                }

            def finish() -> T:
                if not all(np.isfinite(each).all() for each in rows.values()):
                    raise CallError("STEP_FAILED", OVERFLOW)
                return task.finish([rows[job] for job in jobs])

            return await self._tokenizing(task.texts, finish), sum(len(job.tokens) for job in jobs)

    async def tokenize(self, call: Call, prompts: Sequence[Prompt]) -> list[list[int]]:
        def encode() -> list[list[int]]:
            room, encoded = MAX_TOKENIZED, []
            for number, prompt in enumerate(prompts):
                encoded.append(call.model.prompts.encode(f"prompts[{number}]", prompt, room, False))
                room -= len(encoded[-1])
            return encoded

        with self._places(call.model, 1):
            return await self._tokenizing(prompts, encode)

    @contextmanager
    def _submitted(self, model: ServedModel, jobs: list[J]) -> Iterator[Mailbox[J]]:
        engine: BaseEngine[Any] = model.engine
        mailbox = Mailbox(jobs)
        self._receivers.update(dict.fromkeys(jobs, mailbox))
        self._engines.submit(engine, jobs)
        try:
            yield mailbox
        finally:
            for job in jobs:
                del self._receivers[job]
            if mailbox.unfinished:
                self._engines.cancel(engine, list(mailbox.unfinished))

    def _find(self, name: str) -> ServedModel:
        if not name and len(self.models) == 1:
            return next(iter(self.models.values()))
        if name in self.models:
            return self.models[name]
        served = f"This server has {', '.join(self.models)}."
        if not name:
            raise invalid("model", f"must be named where there are several. {served}")
        raise CallError("UNKNOWN_MODEL", f"{quoted(name)} is unknown. {served}", "model")

    @contextmanager
    def _places(self, model: ServedModel, count: int) -> Iterator[None]:
        if count > self._max_queue:
            raise invalid(
                "prompts", f"{count} requests in one call exceed the queue of {self._max_queue}"
            )
        if model.admitted + count > self._max_queue:
            raise CallError("QUEUE_FULL", f"The queue of {self._max_queue} requests is full")
        model.admitted += count
        try:
            yield
        finally:
            model.admitted -= count

    async def _tokenizing(self, prompts: Sequence[object], work: Callable[[], T]) -> T:
        prompt = prompts[0]
        if len(prompts) == 1 and isinstance(prompt, str) and len(prompt) <= _SHORT_PROMPT:
            return work()
        return await self._loop.run_in_executor(self._tokenizers, work)

    def _dispatch(self, updates: list[Update[Any]]) -> None:
        for update in updates:
            if receiver := self._receivers.get(update.job):
                receiver.receive(update)
