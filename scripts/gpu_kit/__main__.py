"""Builds dist/gpu-kit. The parts are kept in build/gpu-kit until what they hold changes."""

import argparse
import hashlib
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download

from . import archive, assemble, parts, wheels
from .wheels import ROOT

_KIT = ROOT / "dist" / "gpu-kit"
_CACHE = ROOT / "build" / "gpu-kit"
_MACHINE = "Linux x86_64"
_MODEL = "google-t5/t5-small"
_MODEL_FILES = [
    *("config.json", "generation_config.json", "model.safetensors"),
    *("spiece.model", "tokenizer.json", "tokenizer_config.json"),
]


def main() -> None:
    argparse.ArgumentParser(prog="make gpu-kit", description=__doc__).parse_args()
    if f"{platform.system()} {platform.machine()}" != _MACHINE:
        sys.exit(f"error: The kit holds this machine's kernels, so build it on {_MACHINE}.")
    requirements = wheels.requirements()
    target = f"Python {wheels.PYTHON} on {_MACHINE}"

    def dependencies(scratch: Path) -> list[Path]:
        wheels.download([*requirements, "pip"], scratch / "downloads")
        return [wheels.inflate(wheel, scratch) for wheel in scratch.glob("downloads/*.whl")]

    def model(scratch: Path) -> list[Path]:
        return [Path(hf_hub_download(_MODEL, name)) for name in _MODEL_FILES]

    software = _cached_parts(parts.SOFTWARE, [target, *requirements], dependencies)
    weights = _cached_parts(parts.MODEL, [_MODEL, *_MODEL_FILES], model)
    with tempfile.TemporaryDirectory() as name:
        installer = Path(name) / "install.pyz"
        check = [ROOT / "tests" / "gpu_check", ROOT / "tests" / "support"]
        wheel = wheels.build_octavo(Path(name))
        assemble.write_installer(installer, target, wheel, requirements, check)
        assemble.write_kit(_KIT, [installer, *software, *weights])
    for file in sorted(_KIT.iterdir()):
        print(f"{file.stat().st_size / 2**20:5.1f} MiB  {file.relative_to(ROOT)}")


def _cached_parts(group: str, recipe: list[str], fetch: Callable[[Path], list[Path]]) -> list[Path]:
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    folder = _CACHE / f"{group}-{digest}-{archive.FORMAT}"
    if not folder.exists():
        print(f"Fetching and compressing {group}, which takes minutes the first time.", flush=True)
        for outdated in _CACHE.glob(f"{group}-*"):
            shutil.rmtree(outdated)
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as name:
            scratch = Path(name)
            archive.pack(fetch(scratch), scratch / "archive")
            (scratch / "parts").mkdir()
            parts.split(scratch / "archive", scratch / "parts", group)
            (scratch / "parts").rename(folder)  # last, so that an interrupted build leaves nothing
    return sorted(folder.iterdir())


if __name__ == "__main__":
    main()
