"""The few calls that Octavo makes to the NVIDIA driver, through NVIDIA's `cuda-bindings`."""

from functools import cache
from typing import Any

from numpy.typing import NDArray

from octavo.engine.backends.errors import DeviceError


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
    """One GPU's memory, in the context that ONNX Runtime uses too."""

    def __init__(self, index: int) -> None:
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
        (self._context,) = _call("cuDevicePrimaryCtxRetain", handle)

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
        self._call("cuMemsetD8", address, 0, size)
        _call("cuCtxSynchronize")

    def free(self, address: int) -> None:
        self._call("cuMemFree", address)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        self._call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
        # The copy may still be under way, and ONNX Runtime's stream does not wait for ours.
        _call("cuCtxSynchronize")

    def download(self, address: int, array: NDArray[Any]) -> None:
        self._call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)

    def _call(self, name: str, *arguments: object) -> list[Any]:
        _call("cuCtxSetCurrent", self._context)  # it is per thread
        return _call(name, *arguments)
