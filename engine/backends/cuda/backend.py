"""What both of the GPU's backends do alike."""

import time
from abc import abstractmethod
from collections.abc import Mapping

from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.cuda.modes import Mode
from octavo.engine.backends.guarded import GuardedBackend
from octavo.model.bundle import Bundle

_SECONDS_BETWEEN_READINGS = 1


class CudaBackend(GuardedBackend):
    def __init__(self, bundle: Bundle, device: Gpu, mode: Mode) -> None:
        super().__init__(bundle)
        self._device, self._mode = device, mode
        self._read_memory()

    @abstractmethod
    def warm_up(self) -> None:
        """Runs its largest step, so that the memory for that is taken from now on."""

    def statistics(self) -> Mapping[str, float]:
        free, total = self._memory
        return {
            "gpu_fused_graphs": self._mode.fused,
            "gpu_graph_replay": self._mode.replays,
            "gpu_memory_used_bytes": total - free,
            "gpu_memory_capacity_bytes": total,
            "gpu_busy_seconds": self._device.busy_seconds,
        }

    def _read_memory(self) -> None:
        """Between steps and not at a scrape, which must not wait for the driver."""
        self._memory, self._read_at = self._device.memory(), time.monotonic()

    def _read_memory_if_due(self) -> None:
        if time.monotonic() > self._read_at + _SECONDS_BETWEEN_READINGS:
            self._read_memory()
