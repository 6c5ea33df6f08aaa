"""The few calls that Octavo makes to the NVIDIA driver, through NVIDIA's `cuda-bindings`."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from numpy.typing import NDArray

from octavo.engine.backends.errors import DeviceError

_NON_BLOCKING = 1  # a stream that does not wait for the default one
_STAGING_BYTES = 2**24


@cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ModuleNotFoundError as error:
        raise DeviceError(
            "The cuda-bindings package is not installed. Install Octavo with the [gpu] extra."
        ) from error
    try:
        driver.cuDriverGetVersion()  # the first call loads the library
    except RuntimeError as error:
        raise DeviceError(
            "No NVIDIA driver was found (libcuda.so.1). Install one, and in a container, pass "
            "the GPU in with --gpus."
        ) from error
    return driver


def _call(name: str, *arguments: object) -> list[Any]:
    """What the function gives after its status."""
    status, *results = getattr(_driver(), name)(*arguments)
    if status:
        _, text = _driver().cuGetErrorString(status)
        raise DeviceError(
            f"The NVIDIA driver's {name} failed: {(text or b'').decode()} ({int(status)})"
        )
    return list(results)


def cuda_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    (version,) = _call("cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


class DriverContext:
    """One GPU, in the context that ONNX Runtime uses too.

    All work is queued on one stream, in order, and only `download` and `wait` block.
    """

    def __init__(self, index: int, has_context: bool) -> None:
        """Without a context, it only describes the GPU."""
        _call("cuInit", 0)
        if index >= (count := _call("cuDeviceGetCount")[0]):
            raise DeviceError(
                f"There is no cuda:{index}: this process sees {count} GPUs, from cuda:0."
            )
        self.index = index
        (handle,) = _call("cuDeviceGet", index)
        (name,) = _call("cuDeviceGetName", 256, handle)
        self.name: str = name.partition(b"\0")[0].decode()
        attributes = _driver().CUdevice_attribute
        major, minor = (
            _call("cuDeviceGetAttribute", attribute, handle)[0]
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.capability: tuple[int, int] = major, minor
        if not has_context:
            return
        (self._context,) = _call("cuDevicePrimaryCtxRetain", handle)
        (self.stream,) = self._call("cuStreamCreate", _NON_BLOCKING)
        self.busy_seconds = 0.0  # from each step's first upload to the end of its work
        self._began, self._ended = (_call("cuEventCreate", 0)[0] for _ in range(2))
        self._is_busy = False
        # Only a copy with page-locked memory is sure to be queued, and not to block.
        self._staging = int(_call("cuMemHostAlloc", _STAGING_BYTES, 0)[0])
        self._staged_bytes = 0

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        free, total = self._call("cuMemGetInfo")
        return free, total

    def allocate(self, size: int) -> int:
        """Zeroed: a masked slot is still multiplied, so it must be finite."""
        address = int(self._call("cuMemAlloc", size)[0])
        self.zero(address, size)
        return address

    def zero(self, address: int, size: int) -> None:
        self._call("cuMemsetD8Async", address, 0, size, self.stream)

    def free(self, address: int) -> None:
        self.wait()
        _call("cuMemFree", address)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        for start in range(0, array.nbytes, _STAGING_BYTES):
            staged = self._stage(size := min(_STAGING_BYTES, array.nbytes - start))
            ctypes.memmove(staged, array.ctypes.data + start, size)
            if not self._is_busy:
                self._call("cuEventRecord", self._began, self.stream)
                self._is_busy = True
            self._call("cuMemcpyHtoDAsync", address + start, staged, size, self.stream)

    def download(self, address: int, array: NDArray[Any]) -> None:
        for start in range(0, array.nbytes, _STAGING_BYTES):
            # Uploads that use the staging memory come before this on the stream.
            size = min(_STAGING_BYTES, array.nbytes - start)
            self._call("cuMemcpyDtoHAsync", self._staging, address + start, size, self.stream)
            self.wait()
            ctypes.memmove(array.ctypes.data + start, self._staging, size)

    def wait(self) -> None:
        was_busy, self._is_busy = self._is_busy, False
        self._call("cuEventRecord", self._ended, self.stream)
        _call("cuStreamSynchronize", self.stream)
        self._staged_bytes = 0
        if was_busy:
            self.busy_seconds += _call("cuEventElapsedTime", self._began, self._ended)[0] / 1000

    def capture_work(self, queue_work: Callable[[], None]) -> Any:
        """Records what `queue_work` puts on the stream as a CUDA graph, and runs none of it."""
        relaxed = _driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED  # it may allocate
        self._call("cuStreamBeginCapture", self.stream, relaxed)
        try:
            queue_work()
        finally:
            (graph,) = _call("cuStreamEndCapture", self.stream)
        try:
            return _call("cuGraphInstantiate", graph, 0)[0]
        finally:
            _call("cuGraphDestroy", graph)

    def replay(self, captured: Any) -> None:
        self._call("cuGraphLaunch", captured, self.stream)

    def discard(self, captured: Any) -> None:
        self._call("cuGraphExecDestroy", captured)

    def _stage(self, size: int) -> int:
        """Page-locked memory that no queued upload is yet to read."""
        if self._staged_bytes + size > _STAGING_BYTES:
            self.wait()
        self._staged_bytes += size
        return self._staging + self._staged_bytes - size

    def _call(self, name: str, *arguments: object) -> list[Any]:
        _call("cuCtxSetCurrent", self._context)  # it is per thread
        return _call(name, *arguments)
