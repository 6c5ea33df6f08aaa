"""The Prometheus metrics of calls and engines. docs/server.md lists them."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import accumulate, product
from statistics import fmean
from typing import get_args
from weakref import WeakSet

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
from octavo.server.errors import STATUSES
from octavo.server.models.replicas.base import Replica, Report
from octavo.server.models.served_model import ServedModel
from octavo.server.service.keys import ANYONE
from octavo.server.service.mailbox import Usage
from octavo.server.service.queue import Queue
from octavo.server.service.service import Service
from octavo.server.warnings import SPEECH_WARNINGS, WarningKind

_Family = Callable[[str, str, Mapping[str, float]], Metric]


def _by_model(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    about: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"octavo_{name}", about, labels=["model"])
    for model, value in values.items():
        family.add_metric([model], value)
    return family


_gauge, _counter = partial(_by_model, GaugeMetricFamily), partial(_by_model, CounterMetricFamily)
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
_GAUGES: dict[str, tuple[str, Callable[[Report], int]]] = {
    "requests_running": ("Requests in the batch.", lambda r: r.running),
    "requests_waiting": ("Requests waiting to join the batch.", lambda r: r.waiting),
}
_QUEUE_GAUGES: dict[str, tuple[str, Callable[[Queue], int]]] = {
    "queue_used_requests": ("Places that open calls hold.", lambda q: q.used.requests),
    "queue_capacity_requests": ("The queue's places.", lambda q: q.capacity.requests),
    "queue_used_bytes": ("The size of the open calls.", lambda q: q.used.bytes),
    "queue_capacity_bytes": ("The most that open calls may come to.", lambda q: q.capacity.bytes),
}
_PAGE_GAUGES: dict[str, tuple[str, Callable[[stats.PageCounts], int]]] = {
    "kv_cache_capacity_bytes": ("The most that the cache may take.", lambda p: p.capacity),
    "kv_cache_used_bytes": ("Cache that running requests hold.", lambda p: p.used),
    "kv_cache_reusable_bytes": ("Cache kept for prefix reuse until needed.", lambda p: p.reusable),
    "kv_cache_resident_bytes": ("Memory that the cache takes now.", lambda p: p.resident),
}
_REPLICA_GAUGES: dict[str, tuple[str, Callable[[Replica], int]]] = {
    "replicas": ("The engines that the model should have.", lambda replica: 1),
    "replicas_up": ("Those that can take calls.", lambda replica: replica.is_up),
}
# Each backend gives those that it has, and a function combines those of a model's replicas.
_BACKEND_METRICS: dict[str, tuple[_Family, str, Callable[[list[float]], float]]] = {
    "gpu_fused_graphs": (_gauge, "1 if the fused graphs passed the probe and are in use.", min),
    "gpu_graph_replay": (_gauge, "1 if decode steps are replayed as CUDA graphs.", min),
    "gpu_memory_used_bytes": (_gauge, "By every process on the model's GPUs.", sum),
    "gpu_memory_capacity_bytes": (_gauge, "The memory of the model's GPUs.", sum),
    "gpu_busy_seconds": (
        _counter,
        "Time that the mean GPU of the model spent on this server's steps, of any model.",
        fmean,
    ),
}


class Metrics(Collector):
    """Engines keep plain numbers, which are read here at each scrape."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._service: Service | None = None
        self._started = WeakSet[ServedModel]()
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
        self._key_tokens = Counter(
            "octavo_key_tokens",
            "Tokens of the calls that ended, by the key's name.",
            ["key", "model", "kind"],
            registry=self.registry,
        )
        self._audio = Counter(
            "octavo_audio_seconds",
            "Seconds of recordings that were heard, in the calls that ended.",
            ["model"],
            registry=self.registry,
        )
        self._key_audio = Counter(
            "octavo_key_audio_seconds",
            "The same, by the key's name.",
            ["key", "model"],
            registry=self.registry,
        )
        self._key_refusals = Counter(
            "octavo_key_refusals",
            "Calls that were refused for their key's max_calls.",
            ["key"],
            registry=self.registry,
        )
        self._durations = Histogram(
            "octavo_request_duration_seconds",
            "From arrival to the last byte, of the calls that succeeded.",
            ["model", "method"],
            buckets=stats.SECONDS,
            registry=self.registry,
        )
        self._calls_of, self._durations_of = (
            cache(self._calls.labels),
            cache(self._durations.labels),
        )
        self._key_tokens_of = cache(self._key_tokens.labels)

    def watch(self, service: Service, tasks_by_method: Mapping[str, str | None]) -> None:
        self._service = service
        service.registry.observers.append(lambda: self._start_series(service, tasks_by_method))
        self._start_series(service, tasks_by_method)

    def _start_series(self, service: Service, tasks_by_method: Mapping[str, str | None]) -> None:
        """A rate cannot see a series' first value, so those that alerts watch start at 0."""
        models = [each for each in service.models_for(ANYONE) if each not in self._started]
        self._started.update(models)
        for model, (reason, status) in product(models, STATUSES.items()):
            if status == "UNAVAILABLE" and reason != "KEY_LIMIT":  # which comes before the model
                self._refusals.labels(model.name, reason)
        for model, kind in product(models, get_args(WarningKind)):
            task = "transcribe" if kind in SPEECH_WARNINGS else "translate"
            if kind == "lost_character" or task in model.tasks:
                self._warnings.labels(model.name, kind)
        for model in models:
            if model.manifest.speech:
                self._audio.labels(model.name)
        for model, (method, needed) in product(models, tasks_by_method.items()):
            if needed in model.tasks:
                for status in ("OK", "UNAVAILABLE", "DEADLINE_EXCEEDED", "INTERNAL"):
                    self._calls.labels(model.name, method, status)
                self._durations.labels(model.name, method)

    def count_call(self, model: str, method: str, status: str, seconds: float) -> None:
        self._calls_of(model, method, status).inc()
        if status == "OK":
            self._durations_of(model, method).observe(seconds)

    def count_audio(self, key: str, model: str, seconds: float) -> None:
        self._audio.labels(model).inc(seconds)
        if key:
            self._key_audio.labels(key, model).inc(seconds)

    def count_refusal(self, model: str, reason: str) -> None:
        self._refusals.labels(model, reason).inc()

    def count_use(self, key: str, model: str, usage: Usage, was_at_limit: bool) -> None:
        if was_at_limit:
            self._key_refusals.labels(key).inc()
        elif model:
            self._key_tokens_of(key, model, "input").inc(usage.input_tokens)
            self._key_tokens_of(key, model, "output").inc(usage.output_tokens)

    def count_warnings(self, model: str, kind: str, count: int) -> None:
        self._warnings.labels(model, kind).inc(count)

    def collect(self) -> Iterator[Metric]:
        if not self._service:
            return
        slots, targets = self._service.registry.models, self._service.targets
        current = {name: slot.current for name, slot in slots.items() if slot.current}
        # The two are replaced one after the other, so a version may be missing for a moment.
        serving = {name: targets[each] for name, each in current.items() if each in targets}
        replicas = {name: version.replicas for name, version in current.items()}
        each = {name: version.reports() for name, version in current.items()}
        totals = {name: slots[name].report() for name in current}
        for name, (about, count) in _COUNTERS.items():
            yield _counter(name, about, {m: count(total.stats) for m, total in totals.items()})
        for name, (about, level) in _GAUGES.items():
            yield _gauge(name, about, {m: level(total) for m, total in totals.items()})
        for name, (about, share) in _QUEUE_GAUGES.items():
            yield _gauge(name, about, {m: share(target.queue) for m, target in serving.items()})
        now = time.monotonic()
        waits = {name: target.pool.expected_wait(now) for name, target in serving.items()}
        yield _gauge("expected_wait_seconds", "Until a new call would start.", waits)
        for name, (about, count_of) in _REPLICA_GAUGES.items():
            yield _gauge(name, about, {m: sum(map(count_of, own)) for m, own in replicas.items()})
        restarts = {name: total.restarts for name, total in totals.items()}
        yield _counter("replica_restarts", "Times that a replica was started again.", restarts)
        for name, (about, pages) in _PAGE_GAUGES.items():
            sizes = {
                m: sum(pages(report.pages) for report in each[m] if report.pages)
                * layout.page_bytes
                for m, version in current.items()
                if (layout := version.model.manifest.cache)
            }
            yield _gauge(name, about, sizes)
        for name, (about, select) in _HISTOGRAMS.items():
            family = HistogramMetricFamily(f"octavo_{name}", about, labels=["model"])
            for model_name, total in totals.items():
                histogram = select(total.stats)
                bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
                buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
                family.add_metric([model_name], buckets, histogram.total)
            yield family
        for name, (make, about, combine) in _BACKEND_METRICS.items():
            given = {
                m: [r.statistics[name] for r in own if name in r.statistics]
                for m, own in each.items()
            }
            yield make(name, about, {m: combine(values) for m, values in given.items() if values})
