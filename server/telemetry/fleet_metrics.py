"""The metrics of what may change while the server runs: its models, its keys and its files."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from octavo.server.models.versions import State
from octavo.server.service.service import Service


class Reloads(NamedTuple):
    file: str
    has_failed: bool
    failures: int


class Reloading(Protocol):
    needing_restart: Sequence[str]

    def reloads(self) -> Iterable[Reloads]: ...


class FleetMetrics(Collector):
    def __init__(self, service: Service, reloading: Reloading) -> None:
        self._service, self._reloading = service, reloading

    def collect(self) -> Iterator[Metric]:
        yield from self._of_models()
        yield from self._of_reloads()
        access = self._service.access
        calls = _gauge("key_open_calls", "Calls that are open, by the key's name.", "key")
        for name in access.keys.names if access.keys else ():
            calls.add_metric([name], access.open_calls[name])
        yield calls

    def _of_models(self) -> Iterator[Metric]:
        facts = "family", "device", "precision", "digest"
        info = _gauge("model_info", "What each model is. Always 1.", "model", *facts)
        states = _gauge("model_state", "1 for the state that a model is in.", "model", "state")
        draining = _gauge("model_draining_versions", "Old versions that have calls left.", "model")
        for name, slot in self._service.registry.models.items():
            if slot.current:
                manifest = slot.current.model.manifest
                info.add_metric([name, *(getattr(manifest, fact) for fact in facts)], 1)
            now = slot.state
            for state in get_args(State):
                states.add_metric([name, state], state == now)
            draining.add_metric([name], len(slot.draining))
        yield from (info, states, draining)

    def _of_reloads(self) -> Iterator[Metric]:
        failed = _gauge("reload_failed", "1 while a file's content could not be applied.", "file")
        about = "Times that a file's content could not be applied."
        failures = CounterMetricFamily("octavo_reload_failures", about, labels=["file"])
        for each in self._reloading.reloads():
            failed.add_metric([each.file], each.has_failed)
            failures.add_metric([each.file], each.failures)
        waiting = _gauge(
            "restart_needed", "1 for a changed setting that is not in force.", "setting"
        )
        for name in self._reloading.needing_restart:
            waiting.add_metric([name], 1)
        yield from (failed, failures, waiting)


def _gauge(name: str, about: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"octavo_{name}", about, labels=labels)
