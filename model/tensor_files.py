"""Reads tensors from safetensors files, and from PyTorch's own without running their code."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from octavo.model.errors import CheckpointError
from octavo.model.torch_pickles import read_state_dict

# How files start that were saved in the place of the weights.
_IMPOSTORS = {
    b"version https://git-lfs": "It is a Git LFS pointer: run `git lfs pull`.",
    b"<!doctype": "It is a web page, which a proxy may have sent: download it again.",
    b"<html": "It is a web page, which a proxy may have sent: download it again.",
}


class StoredTensor(NamedTuple):
    shape: tuple[int, ...]
    is_float: bool
    read: Callable[[], NDArray[np.float32]]


def list_tensors(path: Path) -> dict[str, StoredTensor]:
    try:
        with path.open("rb") as file:
            start = file.read(64).lstrip().lower()
        for sign, cause in _IMPOSTORS.items():
            if start.startswith(sign):
                raise CheckpointError(f"{path} holds no weights. {cause}")
        return _list_safetensors(path) if path.suffix == ".safetensors" else _list_pickled(path)
    except (SafetensorError, OSError) as error:
        raise CheckpointError(
            f"{path} cannot be read: {error}. If it was cut short, download or copy it again."
        ) from error


def _list_safetensors(path: Path) -> dict[str, StoredTensor]:
    def read(name: str) -> NDArray[np.float32]:
        # Opened per tensor, so that the pages of those already read do not stay resident.
        with safe_open(path, framework="np") as file:
            return np.asarray(file.get_tensor(name), np.float32)

    with safe_open(path, framework="np") as file:
        headers = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118  (no dict)
        return {
            name: StoredTensor(
                tuple(header.get_shape()),
                header.get_dtype() in ("F64", "F32", "F16", "BF16"),
                partial(read, name),
            )
            for name, header in headers.items()
        }


def _list_pickled(path: Path) -> dict[str, StoredTensor]:
    return {
        name: StoredTensor(tensor.shape, tensor.is_float, partial(tensor.read, path))
        for name, tensor in read_state_dict(path).items()
    }
