"""Bundles, loaded and checked, with the engines that run them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from octavo.engine.backends.cpu.encoder import CpuEncoder
from octavo.engine.backends.cpu.generator import CpuRunner
from octavo.engine.backends.cuda.encoder import CudaEncoder
from octavo.engine.backends.cuda.generator import CudaRunner
from octavo.engine.backends.cuda.opening import GPU_CACHE_SHARE, open_cuda_runner
from octavo.engine.backends.devices import open_gpu
from octavo.engine.backends.probe import probe_pages, run_probe
from octavo.engine.encoding import EncodingEngine
from octavo.engine.engine import Engine
from octavo.engine.scheduling.scheduler import Limits
from octavo.model.manifest import Manifest, read_manifest
from octavo.server.errors import StartError
from octavo.server.models.attention_maps import Watcher
from octavo.server.service.admission import Queue, Share
from octavo.server.settings import Settings
from octavo.server.text.grammars import Grammars
from octavo.server.text.prompts import Prompts

_CPU_CACHE_BYTES = 2 * 2**30
_TILE_ROWS = 6  # the kernels multiply this many while they wait for the weights that one row needs


@dataclass(eq=False)
class ServedModel:
    name: str
    manifest: Manifest
    prompts: Prompts
    engine: Engine | EncodingEngine
    runner: CpuRunner | CudaRunner | CpuEncoder | CudaEncoder
    queue: Queue
    watcher: Watcher
    grammars: Grammars | None = None  # of a model that generates

    @property
    def gpu_runner(self) -> CudaRunner | CudaEncoder | None:
        return self.runner if isinstance(self.runner, CudaRunner | CudaEncoder) else None

    @cached_property
    def tasks(self) -> list[str]:
        manifest = self.manifest
        others = {
            "chat": manifest.chat_template and not manifest.task,
            "translate": manifest.languages,
            "attention": manifest.attention,
        }
        main = manifest.task.name if manifest.task else "generate"
        return [main, *(task for task, is_offered in others.items() if is_offered)]

    def probe(self) -> None:
        run_probe(self.runner, self.manifest)


def load_models(bundles: Mapping[str, Path], settings: Settings) -> list[ServedModel]:
    manifests = {name: read_manifest(folder) for name, folder in bundles.items()}
    prompts = {name: Prompts(bundles[name], manifest) for name, manifest in manifests.items()}
    # All weights go onto the GPU first, so that the caches can share what is left.
    gpu_runners = {
        name: _open_on_gpu(bundles[name], manifest, prompts[name], settings)
        for name, manifest in manifests.items()
        if manifest.device == "cuda"
    }
    budgets = {"cpu": settings.kv_cache_size or _CPU_CACHE_BYTES}
    if gpu_runners:
        free, _ = open_gpu(settings.device).memory()
        budgets["cuda"] = settings.kv_cache_size or int(free * GPU_CACHE_SHARE)
        if budgets["cuda"] > free:
            raise StartError(
                f"--kv-cache-size is {budgets['cuda']} bytes, and the GPU has {free} free"
            )

    models = []
    for name, manifest in manifests.items():
        folder, on_gpu = bundles[name], gpu_runners.get(name)
        engine: Engine | EncodingEngine
        runner: CpuRunner | CudaRunner | CpuEncoder | CudaEncoder
        if manifest.task:
            runner = (
                on_gpu
                if isinstance(on_gpu, CudaEncoder)
                else CpuEncoder(folder, manifest.task, settings.kernels)
            )
            run_probe(runner, manifest)
            engine = EncodingEngine(runner, runner.step_tokens)
        else:
            sharing = sum(
                other.device == manifest.device and not other.task for other in manifests.values()
            )
            pages = _count_pages(name, manifest, budgets[manifest.device] // sharing)
            if isinstance(on_gpu, CudaRunner):
                runner, limits = on_gpu, on_gpu.limits
                runner.reserve(pages)
            else:
                allowed = prompts[name].allowed_tokens()
                limits = Limits(manifest.layout.page_size, guess_rows=_TILE_ROWS * settings.guess)
                runner = CpuRunner(folder, manifest, pages, allowed, settings.kernels)
                run_probe(runner, manifest)
            engine = Engine(runner, pages, replace(limits, prefix_cache=settings.prefix_cache))
        queue = Queue(Share(settings.max_queue, settings.max_queue_bytes))
        watcher = Watcher(folder, settings.kernels)
        models.append(
            ServedModel(
                name,
                manifest,
                prompts[name],
                engine,
                runner,
                queue,
                watcher,
                None if manifest.task else Grammars(prompts[name], manifest),
            )
        )
    return models


def _open_on_gpu(
    folder: Path, manifest: Manifest, prompts: Prompts, settings: Settings
) -> CudaRunner | CudaEncoder:
    gpu = open_gpu(settings.device)
    if manifest.precision == "bf16" and not gpu.has_bf16:
        raise StartError(
            f"The {gpu.name} has no bf16. Export {manifest.name} with --precision fp16."
        )
    return open_cuda_runner(folder, manifest, prompts.allowed_tokens(), gpu)


def _count_pages(name: str, manifest: Manifest, budget: int) -> int:
    page_bytes, least = manifest.layout.page_bytes, probe_pages(manifest)
    if budget < least * page_bytes:
        raise StartError(
            f"{name} has {budget} bytes for its cache, and needs at least {least * page_bytes}. "
            "Raise --kv-cache-size, or free memory on the device."
        )
    # A slot's number must fit in 32 bits.
    return min(budget // page_bytes, 2**31 // manifest.layout.page_size - 1)
