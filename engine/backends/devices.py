"""Turns --device and --precision into a device."""

import logging
from dataclasses import dataclass
from functools import cache

from octavo.engine.backends.cpu.library import Kernels
from octavo.engine.backends.cuda.device import CudaDevice, Gpu
from octavo.engine.backends.errors import DeviceError
from octavo.model.manifest import DEVICES, DeviceKind, Manifest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cpu:
    kernels: Kernels = "auto"


Device = Cpu | Gpu


def device_for(manifest: Manifest, device: str, kernels: Kernels) -> Device:
    """The device of this machine that a bundle is to run on."""
    if manifest.device == "cpu":
        return Cpu(kernels)
    gpu = open_gpu(device)
    if manifest.precision == "bf16" and not gpu.has_bf16:
        raise DeviceError(
            f"The {gpu.name} has no bf16. Export {manifest.name} with --precision fp16."
        )
    return gpu


@cache
def open_gpu(device: str) -> CudaDevice:
    """`device` is auto, cuda or cuda:N."""
    return _gpu(device, has_context=True)


@cache
def find_gpu(device: str) -> str:
    """Its name. This takes none of its memory, which a replica's process will need."""
    return _gpu(device, has_context=False).name


def _gpu(device: str, has_context: bool) -> CudaDevice:
    try:
        return CudaDevice(int(device.partition(":")[2] or 0), has_context)
    except DeviceError as error:
        raise DeviceError(f"CUDA cannot be used. {error}") from error


def choose_device(device: str, precision: str) -> DeviceKind:
    """The kind of device that a checkpoint is exported for."""
    implied = next((kind for name, kind in DEVICES.items() if name == precision), None)
    if device != "auto":
        kind: DeviceKind = "cpu" if device == "cpu" else "cuda"
        if implied not in (None, kind):
            choices = " or ".join(name for name in DEVICES if DEVICES[name] == kind)
            raise DeviceError(f"--device {device} takes --precision {choices}, not {precision}")
        return kind
    if implied:
        logger.info("Device: %s, which is where %s runs", implied, precision)
        return implied
    try:
        logger.info("Device: cuda, since there is a GPU (%s)", find_gpu(device))
    except DeviceError as error:
        logger.info("Device: cpu. %s", error)
        return "cpu"
    return "cuda"
