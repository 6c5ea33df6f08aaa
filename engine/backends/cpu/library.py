"""Finds the compiled operator library and chooses its instruction set."""

import ctypes
from functools import cache
from importlib.util import find_spec
from typing import Literal

from octavo.engine.backends.errors import DeviceError

Kernels = Literal["auto", "avx512", "avx-vnni", "avx2", "neon", "portable", "off"]
_PATHS: tuple[Kernels, ...] = ("avx512", "avx-vnni", "avx2", "neon", "portable")  # fastest first
_STOCK_TILE_ROWS = 4  # ONNX Runtime does not say, so the fewest of ours


@cache
def library_path() -> str | None:
    spec = find_spec("octavo.engine.backends.cpu._kernels")
    return spec.origin if spec else None


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(library_path())
    library.octavo_supports.restype = ctypes.c_bool
    library.octavo_seconds.restype = ctypes.c_double
    return library


def supported_kernels() -> list[Kernels]:
    """The paths that this CPU runs, fastest first. Empty where the library was not built."""
    if not library_path():
        return []
    return [path for path in _PATHS if _library().octavo_supports(path.encode())]


def resolve_kernels(wanted: Kernels) -> Kernels:
    usable: list[Kernels] = [*supported_kernels(), "off"]
    if wanted == "auto":
        return usable[0]
    if wanted not in usable:
        cause = "this CPU lacks them" if library_path() else "the operator library was not built"
        raise DeviceError(
            f"The {wanted} kernels cannot run: {cause}. Choose from {', '.join(usable)}."
        )
    return wanted


def choose_kernels(path: Kernels) -> None:
    """Applies to the sessions that are made from now on."""
    _library().octavo_choose(path.encode())


def limit_threads(count: int | None) -> None:
    """Applies at once, to every session. None lets the kernels use the whole pool."""
    _library().octavo_limit_threads(count or 0)


def tile_rows(wanted: Kernels) -> int:
    """The rows that a linear layer multiplies while it waits for the weights that one row needs."""
    path = resolve_kernels(wanted)
    return _STOCK_TILE_ROWS if path == "off" else int(_library().octavo_tile_rows(path.encode()))


def kernel_seconds(operator: str) -> float:
    """The time that this process has spent in one of Octavo's operators."""
    return float(_library().octavo_seconds(operator.encode()))
