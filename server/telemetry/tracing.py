"""A span for each call, sent by OTLP. It needs the [tracing] extra."""

import math
import time
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from octavo.server.service.calls import Call

_SERVER_FAULTS = {"INTERNAL", "UNAVAILABLE", "DEADLINE_EXCEEDED"}


class Tracing:
    def __init__(self, endpoint: str) -> None:
        ours = Resource.create({"service.name": "octavo", "service.version": version("octavo")})
        self._provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer = self._provider.get_tracer("octavo")

    def record(self, call: Call) -> str:
        """Makes the span once the call has ended, so that no step pays. Returns the trace's id."""
        epoch = time.time() - time.monotonic()

        def nanoseconds(moment: float) -> int:
            return int((epoch + moment) * 1e9)

        span = self._tracer.start_span(
            f"octavo.v1.InferenceService/{call.method}",
            extract(call.headers),
            trace.SpanKind.SERVER,
            {f"octavo.{name}": value for name, value in call.summary().items()},
            start_time=nanoseconds(call.arrival),
        )
        events = {"started": call.usage.started, "first token": call.usage.first_token}
        for name, moment in events.items():
            if moment < math.inf:
                span.add_event(name, timestamp=nanoseconds(moment))
        if call.status in _SERVER_FAULTS:
            span.set_status(trace.StatusCode.ERROR, call.reason or call.status)
        span.end(nanoseconds(call.end))
        return trace.format_trace_id(span.get_span_context().trace_id)

    def close(self) -> None:
        self._provider.shutdown()
