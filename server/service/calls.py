"""What is known of one call. Its log line, its span and its metrics are made from this."""

import math
import random
import re
import reprlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from octavo.engine.jobs import Priority
from octavo.server.service.keys import ANYONE, Key
from octavo.server.service.mailbox import Usage
from octavo.server.service.queue import Share
from octavo.server.service.routing import Target
from octavo.server.text.chat import Conversation
from octavo.server.warnings import CallWarning

ID_HEADER = "x-request-id"
_CALLERS_ID = re.compile(r"[\w.:/+=@-]{1,128}", re.ASCII)
_MOMENTS = "queue_ms", "first_token_ms", "total_ms"
_LOGGED_PROMPTS, _LOGGED_CHARACTERS = 16, 1000


@dataclass(slots=True)
class Call:
    method: str
    headers: Mapping[str, str]
    id: str
    arrival: float  # on the monotonic clock, as are its other times
    deadline: float
    peer: str = ""  # the caller's address
    key: Key = ANYONE
    priority: Priority = "normal"
    model_name: str = ""  # only one that we serve, since it becomes a label
    target: Target | None = None  # the version of it that the call holds, until it has ended
    size: int = 0
    prompts: Sequence[object] = ()  # for the log
    held: Share = field(default_factory=Share)
    usage: Usage = field(default_factory=Usage)
    warnings: Sequence[CallWarning] = ()
    status: str = "OK"
    reason: str = ""
    field_name: str | None = None  # of the request, that it was refused for
    end: float = math.inf

    @classmethod
    def arriving(
        cls, method: str, headers: Mapping[str, str], timeout: float | None, peer: str = ""
    ) -> "Call":
        now, given = time.monotonic(), headers.get(ID_HEADER, "")
        call_id = given if _CALLERS_ID.fullmatch(given) else f"{random.getrandbits(64):016x}"
        deadline = math.inf if timeout is None else now + timeout
        return cls(method, headers, call_id, now, deadline, peer)

    @property
    def seconds_allowed(self) -> float:
        return self.deadline - self.arrival

    def summary(self) -> dict[str, str | int | float]:
        """Of a call that has ended. The caller chose only its id, and perhaps an unknown field."""
        usage = self.usage
        fields: dict[str, str | int | float] = {
            "id": self.id,
            "method": self.method,
            "model": self.model_name,
            "key": self.key.name,
            "peer": self.peer if self.reason == "INVALID_KEY" else "",
            "priority": "" if self.priority == "normal" else self.priority,
            "status": self.status,
            "reason": self.reason,
            "field": self.field_name or "",
            "finish_reason": "+".join(sorted(usage.finish_reasons)),
            "bytes": self.size,
            "requests": usage.jobs,
            "input_tokens": usage.input_tokens,
            "cached_tokens": usage.cached_tokens,
            "output_tokens": usage.output_tokens,
            "audio_seconds": round(usage.audio_seconds, 2),
            "warnings": len(self.warnings),
        }
        fields = {name: value for name, value in fields.items() if value}
        for name, moment in zip(
            _MOMENTS, (usage.started, usage.first_token, self.end), strict=True
        ):
            if moment < math.inf:
                fields[name] = round(10_000 * (moment - self.arrival)) / 10
        return fields

    def excerpts(self) -> list[str]:
        return [_text_of(prompt)[:_LOGGED_CHARACTERS] for prompt in self.prompts[:_LOGGED_PROMPTS]]


def _text_of(prompt: object) -> str:
    if isinstance(prompt, Conversation):
        return str(prompt.messages[-1]["content"])
    if isinstance(prompt, bytes):
        return "(audio)"
    if isinstance(prompt, str):
        return prompt
    return reprlib.repr(prompt) if isinstance(prompt, list | tuple) else "(token ids)"
