"""Why a call fails, and the one table from that to a status."""

import reprlib
from typing import Literal

Reason = Literal[
    "INVALID_FIELD",
    "INPUT_TOO_LONG",
    "EXCEEDS_CACHE",
    "EXCEEDS_QUEUE",
    "MESSAGE_TOO_LARGE",
    "UNSUPPORTED_TASK",
    "UNKNOWN_MODEL",
    "INVALID_KEY",
    "QUEUE_FULL",
    "DRAINING",
    "ENGINE_DOWN",
    "CLIENT_STALLED",
    "DEADLINE_PASSED",
    "STEP_FAILED",
    "INTERNAL_ERROR",
]

STATUSES: dict[Reason, str] = {
    "INVALID_FIELD": "INVALID_ARGUMENT",
    "INPUT_TOO_LONG": "INVALID_ARGUMENT",
    "EXCEEDS_CACHE": "INVALID_ARGUMENT",
    "EXCEEDS_QUEUE": "INVALID_ARGUMENT",
    "MESSAGE_TOO_LARGE": "RESOURCE_EXHAUSTED",
    "UNSUPPORTED_TASK": "INVALID_ARGUMENT",
    "UNKNOWN_MODEL": "NOT_FOUND",
    "INVALID_KEY": "UNAUTHENTICATED",
    "QUEUE_FULL": "UNAVAILABLE",
    "DRAINING": "UNAVAILABLE",
    "ENGINE_DOWN": "UNAVAILABLE",
    "CLIENT_STALLED": "CANCELLED",
    "DEADLINE_PASSED": "DEADLINE_EXCEEDED",
    "STEP_FAILED": "INTERNAL",
    "INTERNAL_ERROR": "INTERNAL",
}
HTTP_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "NOT_FOUND": 404,
    "CANCELLED": 408,
    "RESOURCE_EXHAUSTED": 413,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}

_QUOTER = reprlib.Repr()
_QUOTER.maxstring = 200


class CallError(Exception):
    def __init__(self, reason: Reason, message: str, field: str | None = None) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.reason = reason
        self.detail = message
        self.field = field
        self.status = STATUSES[reason]


class StartError(Exception):
    """The server cannot start as it was configured."""


class EngineError(Exception):
    """A step failed, and the engine no longer gives right answers."""


def invalid(field: str, message: str) -> CallError:
    return CallError("INVALID_FIELD", message, field)


def quoted(text: str) -> str:
    """A caller's text, escaped, and short enough for a status message."""
    return _QUOTER.repr(text)
