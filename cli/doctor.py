"""Report what this machine can run, and how to fix what it cannot."""

import argparse
import platform
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

from octavo.cli.errors import CommandError
from octavo.engine.backends.cores import usable_cores
from octavo.engine.backends.cpu.library import supported_kernels
from octavo.engine.backends.errors import DeviceError

_PACKAGES = ("onnxruntime", "onnxruntime-gpu")


class _Finding(NamedTuple):
    topic: str
    text: str
    is_fault: bool = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if it finds a fault."


def run(arguments: argparse.Namespace) -> None:
    faults = 0
    for topic, text, is_fault in _examine():
        print(f"{topic + ':':15}{'FAULT. ' if is_fault else ''}{text}")
        faults += is_fault
    if faults:
        raise CommandError(f"{faults} of these must be fixed")


def _examine() -> Iterator[_Finding]:
    yield _Finding("Octavo", f"{metadata.version('octavo')}, on Python {platform.python_version()}")
    yield _Finding("Threads", str(usable_cores()))
    if kernels := supported_kernels():
        yield _Finding("CPU kernels", kernels[0])
    else:
        remedy = (
            "Not built, so the CPU is several times slower. Install a C++ compiler, and reinstall."
        )
        yield _Finding("CPU kernels", remedy, True)

    installed = {
        name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)
    }
    names = " and ".join(f"{name} {version}" for name, version in installed.items())
    if len(installed) > 1:
        remedy = f"{names} overwrite each other. Uninstall both, and then install the one you want."
        yield _Finding("ONNX Runtime", remedy, True)
    elif installed:
        yield _Finding("ONNX Runtime", names)
    try:
        from octavo.engine.backends.cuda.driver import cuda_version
        from octavo.engine.backends.devices import open_gpu
        from octavo.engine.backends.sessions import ort
    except DeviceError as error:
        yield _Finding("ONNX Runtime", str(error), True)
        return
    yield _Finding("Providers", ", ".join(ort.get_available_providers()))

    try:
        yield _Finding("Driver", "NVIDIA, for CUDA up to {}.{}".format(*cuda_version()))
    except DeviceError as error:
        yield _Finding("Driver", str(error))
    try:
        gpu = open_gpu("cuda")
        free, total = (size / 2**30 for size in gpu.memory())
        types = "fp16 and bf16" if gpu.has_bf16 else "fp16"
        yield _Finding("GPU", f"{gpu.name}, {types}, {free:.1f} of {total:.1f} GiB free")
    except DeviceError as error:
        yield _Finding("GPU", str(error), is_fault="onnxruntime-gpu" in installed)
