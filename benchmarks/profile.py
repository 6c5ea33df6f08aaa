"""`make profile`: where a workload's time goes, with each kernel beside its limit."""

import time
from collections import Counter
from collections.abc import Callable
from statistics import median
from typing import Any
from unittest.mock import patch

from benchmarks.contenders import Octavo
from benchmarks.limits import limit_of
from benchmarks.workloads import Workload, chosen_workloads, new_parser
from octavo.engine.backends.cpu.library import kernel_seconds
from octavo.engine.backends.devices import Cpu
from octavo.engine.backends.opening import open_backend
from octavo.engine.backends.sessions import ort
from octavo.engine.base import BaseEngine
from octavo.engine.jobs import Caller, EncodingJob
from octavo.export.store import BundleStore
from octavo.model.bundle import Bundle
from octavo.proto.v1.options import Options
from octavo.server.models.budget import CacheSize
from octavo.server.models.loading import make_engine
from octavo.server.models.served_model import ServedModel
from octavo.server.settings import ModelSettings, Settings
from octavo.server.tasks.generate import Generate

_KERNELS = (
    "LinearV2",
    "NormV1",
    "PagedAttentionV1",
    "PackedAttentionV1",
    "WriteCacheV1",
    "CopyPagesV1",
    "SelectV2",
)


def main() -> None:
    arguments, chosen = chosen_workloads(new_parser("python -m benchmarks.profile", __doc__))
    for name, workload in chosen.items():
        if not workload.is_live:
            show(name, workload, arguments.rounds)


def show(name: str, workload: Workload, rounds: int) -> None:
    bundle = BundleStore().bundle_of(workload.model, "cpu", workload.precision)
    settings = Settings.model_validate(
        {
            "prefix_cache": False,
            "kernels": workload.kernels,
            "speculative_decoding": workload.speculates,
        }
    )
    opened = Bundle(bundle)
    backend, own = open_backend(opened, Cpu(settings.kernels)), ModelSettings.of(name, settings)
    engine = make_engine(name, opened.manifest, backend, own, CacheSize(2**31))
    model = ServedModel(name, opened, engine.backend.limits, engine.backend.pages, settings.kernels)
    with Octavo(workload) as server:
        splits = []
        for _ in range(1 + rounds):
            split = run_in_process(model, engine, workload)
            split["text and gRPC"] = server.run()[0] - sum(split.values())
            splits.append(split)
    seconds = {part: median(split[part] for split in splits[1:]) for part in splits[0]}
    limit, total = limit_of(workload, server.lengths), sum(seconds.values())
    limits = {"LinearV2": limit.linear, "PagedAttentionV1": limit.attention, "all": limit.total}
    print(f"\n{name}: {workload.amount / total:.1f} {workload.unit}")
    for part, spent in (seconds | {"all": total}).items():
        least = f"  limit {1000 * limits[part]:6.0f} ms" if limits.get(part) else ""
        if spent:
            print(f"  {part:32} {1000 * spent:6.0f} ms {spent / total:5.0%}{least}")


def run_in_process(
    model: ServedModel, engine: BaseEngine[Any], workload: Workload
) -> dict[str, float]:
    """The seconds in each part of the engine, with no text and no transport."""
    jobs, spent = make_jobs(model, workload), Counter[str]()

    def timed(method: str) -> Any:
        original: Callable[..., Any] = getattr(ort.InferenceSession, method)

        def run(*arguments: Any) -> Any:
            started = time.perf_counter_ns()
            result = original(*arguments)
            spent["running"] += time.perf_counter_ns() - started
            return result

        return patch.object(ort.InferenceSession, method, run)

    before, started = {name: kernel_seconds(name) for name in _KERNELS}, time.perf_counter()
    with timed("run"), timed("run_with_iobinding"):
        for batch in [[job] for job in jobs] if workload.one_at_a_time else [jobs]:
            for job in batch:
                engine.add(job)
            while engine.is_busy:
                engine.step()
    total, running = time.perf_counter() - started, spent["running"] / 1e9
    kernels = {name: kernel_seconds(name) - before[name] for name in _KERNELS}
    return kernels | {
        "ONNX Runtime and its operators": running - sum(kernels.values()),
        "Python in the step": total - running,
    }


def make_jobs(model: ServedModel, workload: Workload) -> list[Any]:
    if workload.task == "embed":
        inputs = (model.tokenizer.encode_texts("text", [text], False) for text in workload.prompts)
        return [EncodingJob(given.ids, given.types) for given in inputs]
    task = Generate(model, workload.prompts, Options(**workload.options))
    task.prepare(Caller())
    return list(task.jobs)


if __name__ == "__main__":
    main()
