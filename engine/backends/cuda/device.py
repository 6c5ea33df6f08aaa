"""Where a CUDA bundle runs: a GPU, or for checks, something that stands in for one."""

import contextlib
import ctypes
import io
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from octavo.engine.backends.cuda.driver import DriverContext, cuda_version
from octavo.engine.backends.errors import DeviceError
from octavo.engine.backends.sessions import open_session, ort, session_options

_PROVIDER = "CUDAExecutionProvider"
_LIBRARIES = ("libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcurand.so.10")
NO_REPLAY = -1


class Gpu(Protocol):
    kind: str  # as ONNX Runtime's bindings name it
    index: int
    widens: bool  # holds 16-bit tensors as fp32

    def memory(self) -> tuple[int, int]: ...
    def allocate(self, size: int) -> int: ...
    def zero(self, address: int, size: int) -> None: ...
    def free(self, address: int) -> None: ...
    def upload(self, address: int, array: NDArray[Any]) -> None: ...
    def download(self, address: int, array: NDArray[Any]) -> None: ...
    def open(self, graph: Path, replays: bool) -> ort.InferenceSession: ...
    def run(self, session: ort.InferenceSession, binding: ort.IOBinding, graph_id: int) -> None: ...


class CudaDevice(DriverContext):
    """Making one raises DeviceError, with the remedy, unless CUDA can really be used."""

    kind = "cuda"
    widens = False

    def __init__(self, index: int) -> None:
        if _PROVIDER not in ort.get_available_providers():
            raise DeviceError(
                "This ONNX Runtime is the CPU build. Uninstall onnxruntime, and install Octavo "
                "with the [gpu] extra."
            )
        if (version := cuda_version()) < (13, 0):
            raise DeviceError(
                f"The NVIDIA driver runs CUDA {version[0]}.{version[1]}, and ONNX Runtime needs "
                "13. Upgrade the driver to 580 or later."
            )
        _load_libraries()
        super().__init__(index)
        if self.capability < (7, 5):
            raise DeviceError(f"CUDA 13 does not support the {self.name}. Use a T4 or a newer GPU.")

    @property
    def has_bf16(self) -> bool:
        return self.capability >= (8, 0)

    def options(self) -> ort.SessionOptions:
        options = session_options("off")
        # Later levels fuse nodes into operators that some types or graph replay cannot use.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        return options

    def open(self, graph: Path, replays: bool) -> ort.InferenceSession:
        settings = {
            "device_id": self.index,
            "enable_cuda_graph": int(replays),
            "arena_extend_strategy": "kSameAsRequested",
        }
        session = open_session(graph, self.options(), (_PROVIDER, settings))
        # Where CUDA fails to load, ONNX Runtime only logs it, and gives a CPU session.
        if _PROVIDER not in session.get_providers():
            raise DeviceError("ONNX Runtime could not start CUDA. `octavo doctor` may say why.")
        return session

    def run(self, session: ort.InferenceSession, binding: ort.IOBinding, graph_id: int) -> None:
        session.run_with_iobinding(binding, _run_options(graph_id))


@cache
def _run_options(graph_id: int) -> ort.RunOptions:
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph_id))
    return options


def _load_libraries() -> None:
    with contextlib.redirect_stdout(io.StringIO()):  # it prints about optional libraries too
        ort.preload_dlls()
    for name in _LIBRARIES:
        try:
            ctypes.CDLL(name)
        except OSError as error:
            raise DeviceError(
                f"The CUDA library {name} cannot be loaded. Install Octavo with the [gpu] extra, "
                "or put CUDA 13 on LD_LIBRARY_PATH."
            ) from error
