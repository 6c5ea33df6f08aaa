"""Every Prometheus metric. docs/server.md lists them."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import accumulate, product
from typing import Any, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from octavo.engine import stats
from octavo.engine.base import BaseEngine
from octavo.server.errors import STATUSES
from octavo.server.models.served_model import ServedModel
from octavo.server.service.admission import Admission
from octavo.server.service.queue import Queue
from octavo.server.service.service import Service
from octavo.server.warnings import WarningKind

_COUNTERS: dict[str, tuple[str, Callable[[stats.Stats], int]]] = {
    "input_tokens": ("Prompt tokens of the requests that started.", lambda s: s.input_tokens),
    "output_tokens": (
        "Tokens generated. A beam search counts one a step.",
        lambda s: s.output_tokens,
    ),
    "prefix_hit_tokens": (
        "Prompt tokens that the prefix cache supplied.",
        lambda s: s.prefix_hit_tokens,
    ),
    "preemptions": ("Times that a request gave up its pages.", lambda s: s.preemptions),
    "failed_steps": ("Steps that raised an error.", lambda s: s.failed_steps),
}
_HISTOGRAMS: dict[str, tuple[str, Callable[[stats.Stats], stats.Histogram]]] = {
    "queue_duration_seconds": (
        "From a request's arrival to its first step.",
        lambda s: s.queue_seconds,
    ),
    "time_to_first_token_seconds": (
        "From arrival to the first token.",
        lambda s: s.first_token_seconds,
    ),
    "time_between_tokens_seconds": ("From one token to the next.", lambda s: s.token_gap_seconds),
    "step_tokens": ("Tokens run in a step.", lambda s: s.step_tokens),
}
_GAUGES: dict[str, tuple[str, Callable[[BaseEngine[Any]], int]]] = {
    "requests_running": ("Requests in the batch.", lambda e: e.running_count),
    "requests_waiting": (
        "Requests waiting to join the batch.",
        lambda e: max(0, len(e.jobs) - e.running_count),
    ),
}
_QUEUE_GAUGES: dict[str, tuple[str, Callable[[Queue], int]]] = {
    "queue_used_requests": ("Places that open calls hold.", lambda q: q.used.requests),
    "queue_capacity_requests": ("The queue's places.", lambda q: q.capacity.requests),
    "queue_used_bytes": ("The size of the open calls.", lambda q: q.used.bytes),
    "queue_capacity_bytes": ("The most that open calls may come to.", lambda q: q.capacity.bytes),
}
_PAGE_GAUGES: dict[str, tuple[str, Callable[[stats.PageCounts], int]]] = {
    "kv_cache_capacity_bytes": ("The cache's size.", lambda p: p.capacity),
    "kv_cache_used_bytes": ("Cache that running requests hold.", lambda p: p.used),
    "kv_cache_reusable_bytes": ("Cache kept for prefix reuse until needed.", lambda p: p.reusable),
}
_BACKEND_GAUGES = {  # each backend gives those that it has
    "gpu_fused_graphs": "1 if the fused graphs passed the probe and are in use.",
    "gpu_graph_replay": "1 if decode steps are replayed as CUDA graphs.",
    "gpu_memory_used_bytes": "By every process on the model's GPU.",
    "gpu_memory_capacity_bytes": "The memory of the model's GPU.",
}
_BACKEND_COUNTERS = {
    "gpu_busy_seconds": "Time that the model's GPU spent on this server's steps, of any model.",
}


class Metrics(Collector):
    """Engines keep plain numbers, which are read here at each scrape."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._models: Collection[ServedModel] = ()
        self._queues: Mapping[str, Queue] = {}
        self._admissions: Mapping[str, Admission] = {}
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._calls = Counter(
            "octavo_requests",
            "Calls that ended, by status.",
            ["model", "method", "status"],
            registry=self.registry,
        )
        self._refusals = Counter(
            "octavo_refusals",
            "Calls that were told to come back or go elsewhere, by reason.",
            ["model", "reason"],
            registry=self.registry,
        )
        self._warnings = Counter(
            "octavo_warnings",
            "Warnings in the replies of calls that succeeded, by kind.",
            ["model", "kind"],
            registry=self.registry,
        )
        self._durations = Histogram(
            "octavo_request_duration_seconds",
            "From arrival to the last byte, of the calls that succeeded.",
            ["model", "method"],
            buckets=stats.SECONDS,
            registry=self.registry,
        )

    def watch(self, service: Service, tasks_by_method: Mapping[str, str | None]) -> None:
        self._models, self._queues = service.models.values(), service.queues
        self._admissions = service.admissions
        # A rate cannot see a series' first value, so those that alerts watch start at 0.
        for model, (reason, status) in product(self._models, STATUSES.items()):
            if status == "UNAVAILABLE":
                self._refusals.labels(model.name, reason)
        for model, kind in product(self._models, get_args(WarningKind)):
            if kind == "lost_character" or "translate" in model.tasks:
                self._warnings.labels(model.name, kind)
        for model, (method, task) in product(self._models, tasks_by_method.items()):
            if task in model.tasks:
                for status in ("OK", "UNAVAILABLE", "DEADLINE_EXCEEDED", "INTERNAL"):
                    self._calls.labels(model.name, method, status)
                self._durations.labels(model.name, method)

    def count_call(self, model: str, method: str, status: str, seconds: float) -> None:
        self._calls.labels(model, method, status).inc()
        if status == "OK":
            self._durations.labels(model, method).observe(seconds)

    def count_refusal(self, model: str, reason: str) -> None:
        self._refusals.labels(model, reason).inc()

    def count_warnings(self, model: str, kind: str, count: int) -> None:
        self._warnings.labels(model, kind).inc(count)

    def collect(self) -> Iterator[Metric]:
        for name, (about, count) in _COUNTERS.items():
            counter = CounterMetricFamily(f"octavo_{name}", about, labels=["model"])
            for model in self._models:
                counter.add_metric([model.name], count(model.engine.stats))
            yield counter
        for name, (about, level) in _GAUGES.items():
            yield _gauge(name, about, {model.name: level(model.engine) for model in self._models})
        for name, (about, share) in _QUEUE_GAUGES.items():
            yield _gauge(
                name, about, {model: share(queue) for model, queue in self._queues.items()}
            )
        now = time.monotonic()
        waits = {name: each.expected_wait(now) for name, each in self._admissions.items()}
        yield _gauge("expected_wait_seconds", "Until a new call would start.", waits)
        for name, (about, pages) in _PAGE_GAUGES.items():
            sizes = {
                model.name: pages(counts) * model.manifest.layout.page_bytes
                for model in self._models
                if (counts := model.engine.page_counts)
            }
            yield _gauge(name, about, sizes)
        for name, (about, select) in _HISTOGRAMS.items():
            family = HistogramMetricFamily(f"octavo_{name}", about, labels=["model"])
            for model in self._models:
                histogram = select(model.engine.stats)
                bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
                buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
                family.add_metric([model.name], buckets, histogram.total)
            yield family
        reported = {model.name: model.backend.statistics() for model in self._models}
        for name, about in _BACKEND_GAUGES.items():
            yield _gauge(name, about, {m: own[name] for m, own in reported.items() if name in own})
        for name, about in _BACKEND_COUNTERS.items():
            counter = CounterMetricFamily(f"octavo_{name}", about, labels=["model"])
            for model_name, own in reported.items():
                if name in own:
                    counter.add_metric([model_name], own[name])
            yield counter
        yield self._describe_models()

    def _describe_models(self) -> Metric:
        labels = ["model", "family", "device", "precision", "digest"]
        info = GaugeMetricFamily(
            "octavo_model_info", "What each model is. Always 1.", labels=labels
        )
        for model in self._models:
            info.add_metric([model.name, *(getattr(model.manifest, key) for key in labels[1:])], 1)
        return info


def _gauge(name: str, about: str, by_model: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"octavo_{name}", about, labels=["model"])
    for model, value in by_model.items():
        gauge.add_metric([model], value)
    return gauge
