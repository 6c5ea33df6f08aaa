"""A bundle, loaded and checked, with the engine that runs it."""

from dataclasses import dataclass
from pathlib import Path

from octavo.model.manifest import Manifest, read_manifest
from octavo.server.engine.engine import Engine
from octavo.server.engine.scheduler import Limits
from octavo.server.errors import StartError
from octavo.server.runtime.cpu_runner import CpuRunner
from octavo.server.runtime.probe import pages_needed, run_probe
from octavo.server.settings import Settings
from octavo.server.text.prompts import Prompts


@dataclass(eq=False)
class ServedModel:
    name: str
    manifest: Manifest
    prompts: Prompts
    engine: Engine
    admitted: int = 0  # requests waiting or running; the event loop's own count

    @property
    def tasks(self) -> list[str]:
        return ["generate", "chat"] if self.manifest.chat_template else ["generate"]


def load_model(name: str, folder: Path, settings: Settings, cache_bytes: int) -> ServedModel:
    manifest = read_manifest(folder)
    layout, probe = manifest.cache, manifest.probe
    pages = cache_bytes // layout.page_bytes
    least = sum(pages_needed(probe.source, probe.tokens, layout.page_size)) if probe else 1
    if pages < least:
        raise StartError(
            f"--kv-cache-size leaves {name} {cache_bytes} bytes, "
            f"and it needs at least {least * layout.page_bytes}"
        )
    prompts = Prompts(folder, manifest)
    runner = CpuRunner(folder, manifest, pages, prompts.allowed_tokens(), settings.kernels)
    run_probe(runner, manifest)
    limits = Limits(layout.page_size, prefix_cache=settings.prefix_cache)
    return ServedModel(name, manifest, prompts, Engine(runner, pages, limits))
