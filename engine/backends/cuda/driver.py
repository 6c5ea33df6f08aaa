"""The few calls that Octavo makes to the NVIDIA driver, which every machine with a GPU has."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from numpy.typing import NDArray

from octavo.engine.backends.errors import DeviceError


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DeviceError(
            "No NVIDIA driver was found (libcuda.so.1). Install one, and in a container, pass "
            "the GPU in with --gpus."
        ) from error


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        text = c_char_p()
        _driver().cuGetErrorString(status, byref(text))
        raise DeviceError(
            f"The NVIDIA driver's {name} failed: {(text.value or b'').decode()} ({status})"
        )


def _integer(name: str, *arguments: object) -> int:
    value = c_int()
    _call(name, byref(value), *arguments)
    return value.value


def cuda_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    major, rest = divmod(_integer("cuDriverGetVersion"), 1000)
    return major, rest // 10


class Gpu:
    """One GPU's memory, in the context that ONNX Runtime uses too."""

    def __init__(self, index: int) -> None:
        _call("cuInit", 0)
        if index >= (count := _integer("cuDeviceGetCount")):
            raise DeviceError(
                f"There is no cuda:{index}: this process sees {count} GPUs, from cuda:0."
            )
        self.index = index
        handle, name = _integer("cuDeviceGet", index), ctypes.create_string_buffer(256)
        _call("cuDeviceGetName", name, len(name), handle)
        self.name = name.value.decode()
        major, minor = (
            _integer("cuDeviceGetAttribute", attribute, handle) for attribute in (75, 76)
        )
        self.capability = major, minor
        self._context = c_void_p()
        _call("cuDevicePrimaryCtxRetain", byref(self._context), handle)

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value, total.value

    def allocate(self, size: int) -> int:
        """Zeroed: a masked slot is still multiplied, so it must be finite."""
        address = c_uint64()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(size))
        self.zero(address.value, size)
        return address.value

    def zero(self, address: int, size: int) -> None:
        self._call("cuMemsetD8_v2", c_uint64(address), 0, c_size_t(size))
        _call("cuCtxSynchronize")

    def free(self, address: int) -> None:
        self._call("cuMemFree_v2", c_uint64(address))

    def upload(self, address: int, array: NDArray[Any]) -> None:
        self._call(
            "cuMemcpyHtoD_v2",
            c_uint64(address),
            c_void_p(array.ctypes.data),
            c_size_t(array.nbytes),
        )
        # The copy may still be under way, and ONNX Runtime's stream does not wait for ours.
        _call("cuCtxSynchronize")

    def download(self, address: int, array: NDArray[Any]) -> None:
        self._call(
            "cuMemcpyDtoH_v2",
            c_void_p(array.ctypes.data),
            c_uint64(address),
            c_size_t(array.nbytes),
        )

    def _call(self, name: str, *arguments: object) -> None:
        _call("cuCtxSetCurrent", self._context)  # it is per thread
        _call(name, *arguments)
