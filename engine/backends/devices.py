"""Turns --device and --precision into a device."""

import logging
from functools import cache

from octavo.engine.backends.cuda.device import CudaDevice
from octavo.engine.backends.errors import DeviceError
from octavo.model.manifest import DEVICES, Device

logger = logging.getLogger(__name__)


@cache
def open_gpu(device: str) -> CudaDevice:
    """`device` is auto, cuda or cuda:N."""
    try:
        return CudaDevice(int(device.partition(":")[2] or 0))
    except DeviceError as error:
        raise DeviceError(f"CUDA cannot be used. {error}") from error


def choose_device(device: str, precision: str) -> Device:
    """The kind of device that a checkpoint is exported for."""
    implied = next((kind for name, kind in DEVICES.items() if name == precision), None)
    if device != "auto":
        kind: Device = "cpu" if device == "cpu" else "cuda"
        if implied not in (None, kind):
            choices = " or ".join(name for name in DEVICES if DEVICES[name] == kind)
            raise DeviceError(f"--device {device} takes --precision {choices}, not {precision}")
        return kind
    if implied:
        logger.info("Device: %s, which is where %s runs", implied, precision)
        return implied
    try:
        logger.info("Device: cuda, since there is a GPU (%s)", open_gpu(device).name)
    except DeviceError as error:
        logger.info("Device: cpu. %s", error)
        return "cpu"
    return "cuda"
