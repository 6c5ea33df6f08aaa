"""Where a CUDA bundle runs: a GPU, or for checks, something that stands in for one."""

import contextlib
import ctypes
import io
import os
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from octavo.engine.backends.cuda.driver import DriverContext, cuda_version
from octavo.engine.backends.errors import DeviceError
from octavo.engine.backends.sessions import open_session, ort, session_options

_PROVIDER = "CUDAExecutionProvider"
_LIBRARIES = ("libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcurand.so.10")
# The compute capabilities that a release has kernels for. It has no PTX to compile for others.
_COMPILED_FOR = {"1.32": ((7, 5), (8, 0), (8, 6), (8, 7), (8, 9), (9, 0), (12, 0))}


class Gpu(Protocol):
    """It does what it is asked in order. Only `download` and `wait` need to block."""

    kind: str  # as ONNX Runtime's bindings name it
    index: int
    widens: bool  # holds 16-bit tensors as fp32
    busy_seconds: float

    @property
    def has_flash_attention(self) -> bool: ...
    def memory(self) -> tuple[int, int]: ...
    def allocate(self, size: int) -> int: ...
    def zero(self, address: int, size: int) -> None: ...
    def free(self, address: int) -> None: ...
    def upload(self, address: int, array: NDArray[Any]) -> None: ...
    def download(self, address: int, array: NDArray[Any]) -> None: ...
    def wait(self) -> None: ...
    def open(self, graph: Path) -> ort.InferenceSession: ...
    def run(self, session: ort.InferenceSession, binding: ort.IOBinding) -> None: ...
    def capture(self, session: ort.InferenceSession, binding: ort.IOBinding) -> Any: ...
    def replay(self, captured: Any) -> None: ...
    def discard(self, captured: Any) -> None: ...


class CudaDevice(DriverContext):
    """Making one raises DeviceError, with the remedy, unless CUDA can really be used."""

    kind = "cuda"
    widens = False

    def __init__(self, index: int, has_context: bool = True) -> None:
        if _PROVIDER not in ort.get_available_providers():
            if not _has_gpu():
                raise DeviceError("No NVIDIA GPU was found.")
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
        super().__init__(index, has_context)
        if self.capability < (7, 5):
            raise DeviceError(f"CUDA 13 does not support the {self.name}. Use a T4 or a newer GPU.")
        compiled = _COMPILED_FOR.get(ort.__version__.rpartition(".")[0])
        if compiled and self.capability not in compiled:
            major, minor = self.capability
            raise DeviceError(
                f"onnxruntime-gpu {ort.__version__} has no kernels for the {self.name} (compute "
                f"capability {major}.{minor}). Use another GPU, or a later release that has them."
            )
        # cuDNN's attention builds a plan for each new shape, inside the request that brings it.
        os.environ.setdefault("ORT_ENABLE_CUDNN_FLASH_ATTENTION", "0")
        self._no_wait = ort.RunOptions()
        self._no_wait.add_run_config_entry("disable_synchronize_execution_providers", "1")

    @property
    def has_bf16(self) -> bool:
        return self.capability >= (8, 0)

    @property
    def has_flash_attention(self) -> bool:
        return self.capability >= (8, 0)

    def options(self) -> ort.SessionOptions:
        options = session_options("off")
        # Later levels fuse nodes into operators that some types or graph replay cannot use.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        # Two launches a node that only clamp page numbers, which come from our own scheduler.
        options.add_session_config_entry("session.paged_attention.skip_input_sanitizer", "1")
        return options

    def open(self, graph: Path) -> ort.InferenceSession:
        settings = {
            "device_id": self.index,
            "user_compute_stream": int(self.stream),
            "use_tf32": 0,  # sampling and pooling add up with fp32 products
            "arena_extend_strategy": "kSameAsRequested",
        }
        session = open_session(graph, self.options(), (_PROVIDER, settings))
        # Where CUDA fails to load, ONNX Runtime only logs it, and gives a CPU session.
        if _PROVIDER not in session.get_providers():
            raise DeviceError("ONNX Runtime could not start CUDA. `octavo doctor` may say why.")
        return session

    def run(self, session: ort.InferenceSession, binding: ort.IOBinding) -> None:
        session.run_with_iobinding(binding, self._no_wait)

    def capture(self, session: ort.InferenceSession, binding: ort.IOBinding) -> Any:
        """ONNX Runtime's own capture would tie the graph to a thread, and run it several times.

        The graph keeps the addresses of its scratch tensors. That is safe, as a session's arena
        never shrinks, and its other runs use them only in turn, on the same stream.
        """
        return self.capture_work(lambda: self.run(session, binding))


def _has_gpu() -> bool:
    """Asks the driver directly, since the CPU's extra has no bindings for it."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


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
