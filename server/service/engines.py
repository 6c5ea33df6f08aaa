"""The event loop's side of the engine thread: jobs go in, and updates reach their mailboxes."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from octavo.engine.base import BaseEngine
from octavo.engine.jobs import EncodingJob, J, Job, Update
from octavo.engine.thread import EngineThread
from octavo.server.errors import engine_down
from octavo.server.service.mailbox import Mailbox


class Engines:
    def __init__(self, engines: Sequence[BaseEngine[Any]], stall_seconds: float) -> None:
        self.failure: Exception | None = None  # what ended the thread
        self._stall_seconds = stall_seconds
        self._mailboxes: dict[Job | EncodingJob, Mailbox[Any]] = {}
        loop = asyncio.get_running_loop()
        self._thread = EngineThread(
            engines,
            lambda updates: loop.call_soon_threadsafe(self._dispatch, updates),
            lambda failure: loop.call_soon_threadsafe(self._give_up, failure),
        )
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        step_seconds = time.monotonic() - self._thread.step_started
        return not self.failure and step_seconds < self._stall_seconds

    def stop(self) -> bool:
        """False if a step is stuck, and the thread is still running."""
        return self._thread.stop(self._stall_seconds)

    def submit(self, engine: BaseEngine[J], jobs: list[J], mailbox: Mailbox[J]) -> None:
        if self.failure:
            raise engine_down()
        mailbox.unfinished.update(jobs)
        self._mailboxes.update(dict.fromkeys(jobs, mailbox))
        self._thread.submit(engine, jobs)

    def cancel(self, engine: BaseEngine[J], mailbox: Mailbox[J]) -> None:
        if jobs := [job for job in mailbox.unfinished if self._mailboxes.pop(job, None)]:
            self._thread.cancel(engine, jobs)

    def _dispatch(self, updates: list[Update[Any]]) -> None:
        for update in updates:
            if mailbox := self._mailboxes.get(update.job):
                mailbox.receive(update)
                if update.is_last:
                    del self._mailboxes[update.job]

    def _give_up(self, failure: Exception) -> None:
        self.failure = failure
        jobs: list[Any] = list(self._mailboxes)
        self._dispatch([Update(job, error=engine_down()) for job in jobs])
