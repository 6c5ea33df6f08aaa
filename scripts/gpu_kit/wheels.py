"""Gets the wheels that go into the kit: ours, and those of our dependencies."""

import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
PYTHON = "3.12"
GLIBC = 31  # the minor version that llguidance needs
_KERNELS = Path("engine/backends/cpu/_kernels.abi3.so")
_CHECK_NEEDS = ["psutil"]


def requirements() -> list[str]:
    project = _settings()["project"]
    # The extras of onnxruntime-gpu are NVIDIA's libraries: gigabytes that the host has already.
    gpu = [line.replace("[cuda,cudnn]", "") for line in project["optional-dependencies"]["gpu"]]
    return [*project["dependencies"], *gpu, *_CHECK_NEEDS]


def download(wanted: list[str], folder: Path) -> None:
    # pip matches each of these tags exactly, and infers none of the older ones.
    tags = ["2014", *(f"_2_{minor}" for minor in range(GLIBC, 4, -1))]
    platforms = [f"--platform=manylinux{tag}_x86_64" for tag in tags]
    target = ["--only-binary=:all:", "--implementation=cp", f"--python-version={PYTHON}"]
    _pip("download", f"--dest={folder}", *target, *platforms, *wanted)


def inflate(wheel: Path, folder: Path) -> Path:
    """The same wheel, uncompressed. xz makes that a third smaller than zip does."""
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(folder / wheel.name, "w") as copy:
        for member in source.infolist():
            copy.writestr(member, source.read(member), zipfile.ZIP_STORED)
    return folder / wheel.name


def build_octavo(folder: Path) -> Path:
    """Builds from a copy, since setuptools would ship deleted modules that linger in build/."""
    packages = {Path(p).parts[0] for p in _settings()["tool"]["setuptools"]["package-dir"].values()}
    with tempfile.TemporaryDirectory() as name:
        source = Path(name)
        for package in packages:
            ignored = shutil.ignore_patterns("__pycache__", "*.so")
            shutil.copytree(ROOT / package, source / package, ignore=ignored)
        for file in ("pyproject.toml", "setup.py", "README.md"):
            shutil.copy2(ROOT / file, source)
        # Given the kernels that `make dev` built, setuptools compiles only if a source is newer.
        (source / "setup.cfg").write_text("[build]\nbuild_lib = built\n")
        built = source / "built" / "octavo" / _KERNELS
        built.parent.mkdir(parents=True)
        shutil.copy2(ROOT / _KERNELS, built)
        _pip("wheel", "--no-deps", "--no-index", "--no-build-isolation", f"-w{folder}", name)
    return next(folder.glob("octavo-*.whl"))


def _settings() -> dict[str, Any]:
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


def _pip(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)
