"""Reports each call that ends: to the metrics, to the log, and to its trace."""

import logging
import time
from collections import Counter
from typing import TYPE_CHECKING

from octavo.server.errors import StartError
from octavo.server.service.calls import Call
from octavo.server.settings import Settings
from octavo.server.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from octavo.server.telemetry.tracing import Tracing

logger = logging.getLogger(__name__)

_CALL_RECORD = logging.LogRecord(logger.name, logging.INFO, "", 0, "Call", None, None)


def open_tracing(settings: Settings) -> "Tracing | None":
    if not settings.otlp_endpoint:
        return None
    try:
        from octavo.server.telemetry.tracing import Tracing
    except ModuleNotFoundError as error:
        raise StartError("--otlp-endpoint needs Octavo's [tracing] extra") from error
    return Tracing(settings.otlp_endpoint)


class Reporter:
    def __init__(self, metrics: Metrics, tracing: "Tracing | None", logs_prompts: bool) -> None:
        self._metrics = metrics
        self._tracing = tracing
        self._logs_prompts = logs_prompts

    def report(self, call: Call) -> None:
        model = call.model_name
        self._metrics.count_call(model, call.method, call.status, call.end - call.arrival)
        if call.status == "UNAVAILABLE":
            self._metrics.count_refusal(model, call.reason)
        if call.key.name:
            self._metrics.count_use(call.key.name, model, call.usage, call.reason == "KEY_LIMIT")
        if call.usage.audio_seconds:
            self._metrics.count_audio(call.key.name, model, call.usage.audio_seconds)
        for kind, count in (
            Counter(each.kind for each in call.warnings).items() if call.warnings else ()
        ):
            self._metrics.count_warnings(model, kind, count)
        trace_id = self._tracing and self._tracing.record(call)
        if not logger.isEnabledFor(logging.INFO):
            return
        fields: dict[str, object] = dict(call.summary())
        if trace_id:
            fields["trace_id"] = trace_id
        if self._logs_prompts:
            fields["prompts"] = call.excerpts()
        # Not `logger.info`, which would work out a line number and more that is never shown.
        record = object.__new__(logging.LogRecord)
        vars(record).update(vars(_CALL_RECORD), created=time.time(), fields=fields)
        logger.handle(record)
