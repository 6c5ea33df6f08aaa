"""Has conversations rendered by a checkpoint's chat template."""

import json
import logging
import signal
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from octavo.server.errors import CallError
from octavo.server.limits import MAX_TEMPLATE_BYTES, MAX_TEMPLATE_CHARACTERS, MAX_TEMPLATE_SECONDS
from octavo.server.subprocesses import WorkerEndedError, WorkerProcess

logger = logging.getLogger(__name__)

_PROGRAM = f"{__package__}.template_process"
_TRIES, _PATIENCE_SECONDS = 2, 3


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: Sequence[Mapping[str, str]]  # each with a role and a content


class TemplateError(Exception):
    """The template refuses the messages, is broken, or passes a limit."""


class ChatTemplate:
    """Threads may share it. Its process starts when it is first needed, and again if it ends."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        fixed = {"add_generation_prompt": True, "tools": None, "documents": None}
        self._source, self._variables = source, {**special_tokens, **fixed}
        self._lock = threading.Lock()
        self._worker: WorkerProcess | None = None

    def render(self, conversation: Conversation) -> str:
        variables = self._variables | {"messages": list(conversation.messages)}
        with self._lock:
            answer: dict[str, str] = json.loads(self._ask([self._source, variables]))
        if "error" in answer:
            raise TemplateError(answer["error"])
        return answer["text"]

    def _ask(self, request: object) -> bytes:
        """Only the process's own timer is the template's fault. Any other end gets a new try."""
        for _ in range(_TRIES):
            try:
                if not self._worker or not self._worker.is_alive:
                    bounds = MAX_TEMPLATE_SECONDS, MAX_TEMPLATE_BYTES, MAX_TEMPLATE_CHARACTERS
                    self._worker = WorkerProcess(_PROGRAM, *map(str, bounds))
                return self._worker.ask(request, _PATIENCE_SECONDS)
            except OSError as error:
                logger.warning("The chat template's process cannot be started: %s", error)
            except WorkerEndedError as error:
                if self._worker and self._worker.was_ended_by(signal.SIGPROF):
                    stopped = f"it was stopped: it may take {MAX_TEMPLATE_SECONDS} s at most"
                    raise TemplateError(stopped) from error
                logger.warning("The chat template's process was killed, crashed or stood still")
        raise CallError(
            "WORKER_FAILED", "The server's process for chat templates failed. Try again."
        )
