"""Opens a bundle on a device. Nothing above this knows which backend it gets."""

from octavo.engine.backend import Backend
from octavo.engine.backends.cpu.encoder import CpuEncoder
from octavo.engine.backends.cpu.generator import CpuGenerator
from octavo.engine.backends.cuda.modes import Mode
from octavo.engine.backends.cuda.opening import open_in_best_mode, open_in_mode
from octavo.engine.backends.devices import Cpu, Device
from octavo.model.bundle import Bundle


def open_backend(bundle: Bundle, device: Device, mode: Mode | None = None) -> Backend:
    """`device` is of the bundle's kind. A GPU finds its best execution mode, unless given one."""
    with bundle.loading():
        if isinstance(device, Cpu):
            kind = CpuEncoder if bundle.manifest.task else CpuGenerator
            return kind(bundle, device.kernels, device.open_graph)
        return open_in_mode(bundle, device, mode) if mode else open_in_best_mode(bundle, device)
