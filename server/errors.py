"""Why a call fails, and the one table from that to a status."""

from typing import Literal

from octavo.engine.backends.errors import DeviceError
from octavo.engine.jobs import ConstraintError, DeadlinePassedError, EngineFailedError
from octavo.export.errors import ExportError
from octavo.model.errors import (
    BundleChangedError,
    BundleError,
    CheckpointError,
    InputError,
    InputTooLongError,
)

Reason = Literal[
    "INVALID_FIELD",
    "INPUT_TOO_LONG",
    "EXCEEDS_CACHE",
    "EXCEEDS_QUEUE",
    "MESSAGE_TOO_LARGE",
    "UNSUPPORTED_TASK",
    "UNKNOWN_MODEL",
    "INVALID_KEY",
    "KEY_LIMIT",
    "MODEL_LOADING",
    "QUEUE_FULL",
    "OVERLOADED",
    "WORKER_FAILED",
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
    "KEY_LIMIT": "UNAVAILABLE",
    "MODEL_LOADING": "UNAVAILABLE",
    "QUEUE_FULL": "UNAVAILABLE",
    "OVERLOADED": "UNAVAILABLE",
    "WORKER_FAILED": "UNAVAILABLE",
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

OVERFLOW = "The model overflowed on this input. If it is fp16, export it as bf16."


class CallError(Exception):
    def __init__(
        self,
        reason: Reason,
        message: str,
        field: str | None = None,
        retry_after: float | None = None,  # the seconds until there is likely to be room for it
    ) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.reason = reason
        self.detail = message
        self.field = field
        self.retry_after = retry_after
        self.status = STATUSES[reason]
        self.delay = 0.0  # the seconds for which a transport holds it back

    @property
    def http_status(self) -> int:
        """gRPC's clients retry only UNAVAILABLE. HTTP has a status for a caller's own excess."""
        return 429 if self.reason == "KEY_LIMIT" else HTTP_STATUSES[self.status]


class StartError(Exception):
    """The server cannot start, or change, as it was configured."""


class EngineError(Exception):
    """A step failed, and the engine no longer gives right answers."""


# The faults of a load that a message explains. Any other is Octavo's, and gets a traceback.
LOAD_FAULTS = BundleError, CheckpointError, DeviceError, ExportError, StartError, OSError


def invalid(field: str, message: str) -> CallError:
    return CallError("INVALID_FIELD", message, field)


def engine_down() -> CallError:
    return CallError(
        "ENGINE_DOWN", "The model's engine has failed or is stuck. Call another server."
    )


def as_call_error(error: Exception) -> CallError:
    """For what the tokenizer or the engine reports, which know nothing of calls."""
    if isinstance(error, CallError):
        return error
    if isinstance(error, InputError):
        is_long = isinstance(error, InputTooLongError)
        return CallError(
            "INPUT_TOO_LONG" if is_long else "INVALID_FIELD", error.detail, error.field
        )
    if isinstance(error, BundleChangedError | EngineFailedError):
        return engine_down()
    if isinstance(error, DeadlinePassedError):
        return CallError("DEADLINE_PASSED", "The deadline passed")
    if isinstance(error, ConstraintError):
        return CallError("INVALID_FIELD", error.cause, error.option)
    if isinstance(error, FloatingPointError):
        return CallError("STEP_FAILED", OVERFLOW)
    return CallError("STEP_FAILED", "The model failed to run. The server's log has the cause.")
