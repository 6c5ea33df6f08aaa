"""What every transport calls: it authenticates, validates, tokenizes and admits."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

from octavo.engine.base import BaseEngine
from octavo.engine.jobs import Encoding, J, Job, Update
from octavo.engine.thread import EngineThread
from octavo.server.errors import CallError, invalid, quoted
from octavo.server.limits import MAX_TOKENIZED
from octavo.server.models.served_model import ServedModel
from octavo.server.service.calls import Call
from octavo.server.service.keys import ANYONE, ApiKeys, Key
from octavo.server.service.mailbox import OVERFLOW, Mailbox
from octavo.server.tasks.generate import GenerateCall, Generation, Piece
from octavo.server.tasks.options import Strategy, choose_strategy
from octavo.server.tasks.task import Task
from octavo.server.telemetry.reporting import Reporter
from octavo.server.text.grammars import start_compiler
from octavo.server.text.prompts import Prompt

logger = logging.getLogger(__name__)
T = TypeVar("T")
Reply = TypeVar("Reply")

# One prompt this short is tokenized in less time than it takes to reach another thread.
_SHORT_PROMPT = 512


class Service:
    """Belongs to the event loop that makes it."""

    def __init__(
        self,
        models: Sequence[ServedModel],
        reporter: Reporter,
        keys: ApiKeys | None,
        stall_seconds: float,
    ) -> None:
        self.models = {model.name: model for model in models}
        self.reporter = reporter
        self.draining = False
        self.failure: Exception | None = None  # what ended the engine's thread
        self.open_calls = 0
        self.last_heartbeat = time.monotonic()  # of the event loop
        self._keys = keys
        self._stall_seconds = stall_seconds
        self._loop = asyncio.get_running_loop()
        self._receivers: dict[Job | Encoding, Mailbox[Any]] = {}
        self._workers = ThreadPoolExecutor(4, thread_name_prefix="octavo-worker")
        self._compiler = start_compiler()
        self._engines = EngineThread(
            {model.engine: model.probe for model in models},
            lambda updates: self._loop.call_soon_threadsafe(self._dispatch, updates),
            lambda failure: self._loop.call_soon_threadsafe(self._give_up, failure),
        )
        self._engines.start()

    def close(self) -> bool:
        """False if a step is stuck, and its thread is still running."""
        for model in self.models.values():
            model.watcher.stop()
        for threads in (self._workers, self._compiler):
            threads.shutdown(cancel_futures=True)
        return self._engines.stop(self._stall_seconds)

    @property
    def is_alive(self) -> bool:
        """Any thread may ask."""
        stuck_since = min(self._engines.step_started, self.last_heartbeat)
        return not self.failure and time.monotonic() - stuck_since < self._stall_seconds

    def authenticate(self, headers: Mapping[str, str]) -> Key:
        return self._keys.identify(headers.get("authorization", "")) if self._keys else ANYONE

    @contextmanager
    def serving(self, call: Call) -> Iterator[None]:
        """Spans a call from its headers to its last byte, and reports how it ended."""
        self.open_calls += 1
        try:
            call.key = self.authenticate(call.headers)
            yield
        except CallError as error:
            call.status, call.reason = error.status, error.reason
            raise
        except asyncio.CancelledError:
            # The caller's clock may end the call a moment before ours would.
            is_late = time.monotonic() > call.deadline - 0.02
            call.status = "DEADLINE_EXCEEDED" if is_late else "CANCELLED"
            raise
        except Exception as error:
            call.status, call.reason = "INTERNAL", "INTERNAL_ERROR"
            logger.exception("Call %s failed", call.id)
            raise CallError("INTERNAL_ERROR", "The server's log has the cause") from error
        finally:
            self.open_calls -= 1
            call.end = time.monotonic()
            if call.model:
                call.model.queue.give_back(call.held)
            self.reporter.report(call)
            call.prompts = ()

    def route(self, call: Call, name: str, task: str | None) -> None:
        """Finds the call's model, and takes room in its queue for the call's bytes."""
        call.model = model = self.find(name)
        if task and task not in model.tasks:
            message = f"{model.name} has no task {task!r}. It has {', '.join(model.tasks)}."
            if task == "translate" and model.manifest.kind == "encoder-decoder":
                message += " If it translates, export it with --languages."
            raise CallError("UNSUPPORTED_TASK", message, "model")
        if not self.is_alive:
            raise _engine_down()
        if self.draining:
            raise CallError("DRAINING", "The server is shutting down. Call another replica.")
        model.queue.take(call.held, size=call.size)

    @asynccontextmanager
    async def generate(
        self, call: Call, request: GenerateCall
    ) -> AsyncIterator[AsyncIterator[Piece]]:
        """Leaving the block, for any reason, stops the work."""
        call.prompts, strategy = request.prompts, _strategy(call, request)
        call.served.queue.take(call.held, len(request.prompts) * strategy.jobs_per_prompt)
        generation = await self._start(call, request, strategy)
        with self._submitted(call, list(generation.jobs)) as mailbox:
            yield generation.pieces(mailbox)

    async def complete(self, call: Call, request: GenerateCall) -> list[Piece]:
        """Generates in the places that the call already holds. The pieces are in order."""
        generation = await self._start(call, request, _strategy(call, request))
        with self._submitted(call, list(generation.jobs)) as mailbox:
            pieces = [piece async for piece in generation.pieces(mailbox)]
        return sorted(pieces, key=lambda piece: piece.index)

    async def encode(self, call: Call, task: Task[T], write_reply: Callable[[T], Reply]) -> Reply:
        """Runs an encoder-only model's task. A large reply is written off the event loop."""
        queue, call.prompts = call.served.queue, task.texts
        queue.take(call.held, len(task.texts))
        inputs = await self.off_loop(call, task.prepare)
        queue.take(call.held, len(inputs) - len(task.texts))  # a long context has several windows
        jobs = [Encoding(given.ids, given.types, call.arrival, call.deadline) for given in inputs]
        call.usage.input_tokens = sum(len(job.tokens) for job in jobs)
        with self._submitted(call, jobs) as mailbox:
            rows = {update.job: update.encoded async for updates in mailbox for update in updates}

        def finish() -> Reply:
            if not all(np.isfinite(each).all() for each in rows.values()):
                raise CallError("STEP_FAILED", OVERFLOW)
            return write_reply(task.finish([rows[job] for job in jobs]))

        return await self.off_loop(call, finish)

    async def tokenize(self, call: Call, prompts: Sequence[Prompt]) -> list[list[int]]:
        def encode() -> list[list[int]]:
            room, encoded = MAX_TOKENIZED, []
            for number, prompt in enumerate(prompts):
                encoded.append(
                    call.served.prompts.encode(f"prompts[{number}]", prompt, room, False)
                )
                room -= len(encoded[-1])
            call.usage.input_tokens = MAX_TOKENIZED - room
            return encoded

        call.prompts = prompts
        call.served.queue.take(call.held, 1)
        return await self.off_loop(call, encode)

    async def _start(self, call: Call, request: GenerateCall, strategy: Strategy) -> Generation:
        times = call.arrival, call.deadline
        make = partial(Generation, call.served, request, strategy, *times, call.key.digest)
        if request.options.structures:
            generation = await self._loop.run_in_executor(self._compiler, make)
        else:
            generation = await self.off_loop(call, make)
        call.usage.input_tokens += sum(len(job.source or job.prompt) for job in generation.jobs)
        return generation

    @contextmanager
    def _submitted(self, call: Call, jobs: list[J]) -> Iterator[Mailbox[J]]:
        if self.failure:
            raise _engine_down()
        engine: BaseEngine[Any] = call.served.engine
        mailbox = Mailbox(jobs, call.usage)
        self._receivers.update(dict.fromkeys(jobs, mailbox))
        self._engines.submit(engine, jobs)
        try:
            yield mailbox
        finally:
            for job in jobs:
                del self._receivers[job]
            if mailbox.unfinished:
                self._engines.cancel(engine, list(mailbox.unfinished))

    def find(self, name: str) -> ServedModel:
        if not name and len(self.models) == 1:
            return next(iter(self.models.values()))
        if name in self.models:
            return self.models[name]
        served = f"This server has {', '.join(self.models)}."
        if not name:
            raise invalid("model", f"must be named where there are several. {served}")
        raise CallError("UNKNOWN_MODEL", f"{quoted(name)} is unknown. {served}", "model")

    async def off_loop(self, call: Call, work: Callable[[], T]) -> T:
        prompt = call.prompts[0]
        if len(call.prompts) == 1 and isinstance(prompt, str) and len(prompt) <= _SHORT_PROMPT:
            return work()
        return await self.in_worker(work)

    async def in_worker(self, work: Callable[[], T]) -> T:
        return await self._loop.run_in_executor(self._workers, work)

    def _dispatch(self, updates: list[Update[Any]]) -> None:
        for update in updates:
            if receiver := self._receivers.get(update.job):
                receiver.receive(update)

    def _give_up(self, failure: Exception) -> None:
        self.failure = failure
        jobs: list[Any] = list(self._receivers)
        self._dispatch([Update(job, error=_engine_down()) for job in jobs])


def _strategy(call: Call, request: GenerateCall) -> Strategy:
    return choose_strategy(request.options, call.served.manifest.generation, request.streams)


def _engine_down() -> CallError:
    return CallError(
        "ENGINE_DOWN", "This server's engine has failed or is stuck. Call another replica."
    )
