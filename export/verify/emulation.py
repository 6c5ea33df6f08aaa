"""Stands in for a GPU, so that a CUDA bundle can be measured on a machine that has none."""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from octavo.engine.backends.sessions import ort, session_options
from octavo.export.verify.widen import PEAK, widen


class EmulatedGpu:
    """Runs widened graphs over host memory. `peak` is the largest 16-bit value so far."""

    kind = "cpu"
    index = 0
    widens = True
    has_flash_attention = True
    busy_seconds = 0.0

    def __init__(self, rounds: bool = True) -> None:
        self.peak = 0.0
        self._rounds = rounds
        self._memory: dict[int, NDArray[np.uint8]] = {}

    def memory(self) -> tuple[int, int]:
        return 0, 0

    def allocate(self, size: int) -> int:
        memory = np.zeros(size, np.uint8)
        self._memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    def zero(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def free(self, address: int) -> None:
        del self._memory[address]

    def upload(self, address: int, array: NDArray[Any]) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, array: NDArray[Any]) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def wait(self) -> None:
        pass

    def model(self, graph: Path) -> ir.Model:
        return widen(graph, self._rounds)

    def open(self, graph: Path) -> ort.InferenceSession:
        options = session_options("off")
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(graph.parent)
        )
        model = ir.to_proto(self.model(graph)).SerializeToString()
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"])

    def run(self, session: ort.InferenceSession, binding: ort.IOBinding) -> None:
        peak = np.zeros((), np.float32)
        binding.bind_output(PEAK, "cpu", 0, np.float32, [], peak.ctypes.data)
        session.run_with_iobinding(binding)
        self.peak = float(np.maximum(self.peak, peak))

    def capture(self, session: ort.InferenceSession, binding: ort.IOBinding) -> Any:
        return session, binding

    def replay(self, captured: Any) -> None:
        self.run(*captured)

    def discard(self, captured: Any) -> None:
        pass
