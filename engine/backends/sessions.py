"""Opens ONNX Runtime sessions, which all share one pool of threads and one of working memory."""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from octavo.engine.backends.cores import usable_cores
from octavo.engine.backends.cpu.library import (
    Kernels,
    choose_kernels,
    library_path,
    resolve_kernels,
)
from octavo.engine.backends.errors import DeviceError
from octavo.model.errors import BundleError

# Read on import. Without it ONNX Runtime stores a device id and uploads events to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    import onnxruntime as ort
except ModuleNotFoundError as error:
    raise DeviceError(
        "ONNX Runtime is not installed. Install Octavo with the [cpu] or the [gpu] extra."
    ) from error

__all__ = ["OpenGraph", "open_session", "ort", "session_options", "start_threads"]

OpenGraph = Callable[[Path, ort.SessionOptions], ort.InferenceSession]

_ERRORS_ONLY, _FATAL_ONLY = 3, 4
_NO_MEMORY = re.compile(
    "bad_alloc|cannot allocate memory|failed to allocate|out of memory|mmap.*error code: 12", re.I
)
_CPU = "CPUExecutionProvider"
_threads = 0


def start_threads(count: int | None = None) -> int:
    """Sizes the pool and returns its size. Only a process's first call has an effect."""
    global _threads
    if not _threads:
        _threads = count or usable_cores()
        ort.set_global_thread_pool_sizes(_threads, 1)
        ort.set_default_logger_severity(_ERRORS_ONLY)
    return _threads


def session_options(kernels: Kernels) -> ort.SessionOptions:
    start_threads()
    options = ort.SessionOptions()
    options.use_per_session_threads = False
    options.log_severity_level = _FATAL_ONLY  # a session raises its errors, and we log them
    options.enable_mem_pattern = False  # it would keep a plan for every batch shape ever seen
    if (path := resolve_kernels(kernels)) != "off":
        choose_kernels(path)
        options.register_custom_ops_library(library_path())
    return options


@cache
def _share_arena() -> None:
    """An arena keeps the memory of its largest step. Models take turns, so one serves them all."""
    arena, default = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, ort.OrtMemType.DEFAULT
    ort.create_and_register_allocator(ort.OrtMemoryInfo("Cpu", arena, 0, default), None)


def open_session(
    graph: Path, options: ort.SessionOptions, provider: object = _CPU
) -> ort.InferenceSession:
    if provider == _CPU and options.enable_cpu_mem_arena:
        _share_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
    try:
        return ort.InferenceSession(graph, options, [provider], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            raise DeviceError(
                f"There is not enough memory to load {graph}. Free some, raise the process's "
                f"limit, or use a smaller model. ONNX Runtime said: {error}"
            ) from error
        raise BundleError(f"ONNX Runtime cannot load {graph}: {error}. Export it again.") from error
