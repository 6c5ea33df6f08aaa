"""Turns --device and --precision into a device."""

import logging
from dataclasses import dataclass
from functools import cache

from octavo.engine.backends.cpu.library import Kernels
from octavo.engine.backends.cuda.device import CudaDevice, Gpu
from octavo.engine.backends.errors import DeviceError
from octavo.engine.backends.sessions import OpenGraph, open_session
from octavo.model.manifest import DEVICES, DeviceKind, Manifest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cpu:
    kernels: Kernels = "auto"
    open_graph: OpenGraph = open_session  # export's own may watch a graph, or spare memory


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
    implied = next((kinds for name, kinds in DEVICES.items() if name == precision), ())
    if device != "auto":
        kind: DeviceKind = "cpu" if device == "cpu" else "cuda"
        if implied and kind not in implied:
            choices = " or ".join(name for name in DEVICES if kind in DEVICES[name])
            raise DeviceError(f"--device {device} takes --precision {choices}, not {precision}")
        return kind
    if len(implied) == 1:
        logger.info("Device: %s, which is where %s runs", implied[0], precision)
        return implied[0]
    try:
        logger.info("Device: cuda, since there is a GPU (%s)", find_gpu(device))
    except DeviceError as error:
        logger.info("Device: cpu. %s", error)
        return "cpu"
    return "cuda"
