"""Has conversations rendered by a checkpoint's chat template."""

import json
import logging
import signal
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from octavo.server.errors import CallError
from octavo.server.limits import MAX_TEMPLATE_BYTES, MAX_TEMPLATE_CHARACTERS, MAX_TEMPLATE_SECONDS
from octavo.server.subprocesses import WorkerEndedError, WorkerProcess
from octavo.server.text.tool_prompts import Message, Tool, ToolSupport, probe

logger = logging.getLogger(__name__)

_PROGRAM = f"{__package__}.template_process"
_TRIES, _PATIENCE_SECONDS = 2, 3
_CUT = "OCTAVO_CONTINUES_HERE"
_templates: "WeakValueDictionary[object, ChatTemplate]" = WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: Sequence[Message]  # each with a role and a content
    tools: Sequence[Tool] = ()
    has_calls: bool = False  # or results of calls, among its messages
    adds_generation_prompt: bool = True
    is_continued: bool = False  # the answer goes on from the last message's content
    variables: Mapping[str, Any] = field(default_factory=dict)  # more, for the template


class TemplateError(Exception):
    """The template refuses the messages, is broken, or passes a limit."""


class ChatTemplate:
    """Threads may share it. Its process starts when it is first needed, and again if it ends."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._source, self._variables = source, {**special_tokens, "documents": None}
        self._lock = threading.Lock()
        self._worker: WorkerProcess | None = None

    @classmethod
    def shared(cls, source: str, special_tokens: Mapping[str, str]) -> "ChatTemplate":
        """So a model's new version takes over a process that is running."""
        key = source, *special_tokens.items()
        return _templates.setdefault(key, cls(source, special_tokens))

    def __del__(self) -> None:
        if self._worker:
            self._worker.close()

    def render(self, conversation: Conversation) -> str:
        messages, tools = list(conversation.messages), conversation.tools
        if tools or conversation.has_calls:
            messages, tools = self._tool_support.adapt(messages, tools)
        if not conversation.is_continued:
            return self._render(
                messages, tools, conversation.adds_generation_prompt, conversation.variables
            )
        messages[-1] = {**messages[-1], "content": f"{messages[-1]['content']}{_CUT} "}
        whole = self._render(messages, tools, False, conversation.variables)
        text, cut, rest = whole.rpartition(_CUT)
        if not cut:
            raise TemplateError("it leaves out the last message, so that cannot be continued")
        # A template that trims the space after the mark would have trimmed the content's own.
        return text if rest.startswith(" ") else text.rstrip()

    @cached_property
    def _tool_support(self) -> ToolSupport:
        def attempt(messages: Sequence[Message], tools: Sequence[Tool]) -> str:
            try:
                return self._render(messages, tools, True, {})
            except TemplateError:
                return ""

        return probe(attempt)

    def _render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        adds_prompt: bool,
        more: Mapping[str, Any],
    ) -> str:
        own = {"messages": messages, "tools": tools or None, "add_generation_prompt": adds_prompt}
        request = [self._source, {**self._variables, **more, **own}]
        with self._lock:
            answer: dict[str, str] = json.loads(self._ask(request))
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
