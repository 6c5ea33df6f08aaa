"""Reads tensors from safetensors files, and from PyTorch's own without running their code."""

import pickle
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from octavo.model.errors import CheckpointError


class StoredTensor(NamedTuple):
    shape: tuple[int, ...]
    is_float: bool
    read: Callable[[], NDArray[np.float32]]


def list_tensors(path: Path) -> dict[str, StoredTensor]:
    try:
        return _list_safetensors(path) if path.suffix == ".safetensors" else _list_pickled(path)
    except (SafetensorError, FileNotFoundError, RuntimeError, EOFError) as error:
        raise CheckpointError(f"{path} cannot be read: {error}") from error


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
    try:
        import torch
    except ModuleNotFoundError as error:
        raise CheckpointError(
            f"Reading {path.name} needs PyTorch: install Octavo with the [torch] extra"
        ) from error
    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise CheckpointError(
            f"{path} is damaged, or holds more than weights. Octavo never runs a pickle's code: "
            "save the model's state_dict()."
        ) from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} does not hold a state dict")

    def read(tensor: Any) -> NDArray[np.float32]:
        return np.asarray(tensor.detach().float())

    return {
        name: StoredTensor(
            tuple(tensor.shape),
            tensor.is_floating_point() and tensor.itemsize > 1,
            partial(read, tensor),
        )
        for name, tensor in _flattened(content)
        if isinstance(tensor, torch.Tensor)
    }


def _flattened(content: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    """A state dict is often saved under a key, beside the optimizer's."""
    for name, value in content.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", tensor) for inner, tensor in value.items())
        else:
            yield str(name), value
