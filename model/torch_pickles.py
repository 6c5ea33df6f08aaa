"""Reads what torch.save wrote, with no PyTorch, and without running anything that the file names.

A pickle describes each tensor as a view of a storage. The storages are the other members of a zip
archive, or before PyTorch 1.6, follow the pickle in one file.
"""

import os
import pickle
import re
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from octavo.model.errors import CheckpointError

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of a member's name and extra field
_OLD_HEADER = struct.Struct("<q")  # a storage's number of values
_FLOATS = {"Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": ml_dtypes.bfloat16}
_OTHERS = {"Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
_OTHERS |= {"ComplexFloat": "c8", "ComplexDouble": "c16"}
_STORAGES = {f"torch.{name}Storage": kind for name, kind in (_FLOATS | _OTHERS).items()}
_STORAGES["torch.storage.UntypedStorage"] = "u1"  # of newer types, such as fp8
_DTYPE = re.compile(r"torch\.(bool|b?float\d+\w*|u?int\d+|complex\d+)")
# What a checkpoint may hold beside its weights. Each becomes an empty dict.
_PASSED_OVER = {
    *("builtins.set", "builtins.complex", "builtins.bytearray", "_codecs.encode"),
    *("collections.Counter", "torch.Size", "torch.device", "torch.Tensor"),
    *("torch._utils._rebuild_meta_tensor_no_storage", "torch._utils._rebuild_sparse_tensor"),
    "torch.serialization._get_layout",
}


@dataclass(slots=True)
class _Storage:
    dtype: np.dtype[Any]
    count: int
    start: int = -1  # in the file

    @property
    def size(self) -> int:
        return self.count * self.dtype.itemsize


@dataclass(slots=True)
class PickledTensor:
    storage: _Storage
    offset: int  # in values, as are the strides
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_float(self) -> bool:
        return self.storage.dtype in map(np.dtype, _FLOATS.values())

    @property
    def span(self) -> int:
        steps = ((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return 1 + sum(steps) if all(self.shape) else 0

    def check(self) -> None:
        """`read` trusts these numbers."""
        numbers = self.offset, *self.shape, *self.strides
        is_inside = all(isinstance(each, int) and each >= 0 for each in numbers)
        if not is_inside or self.storage.start < 0 or self.offset + self.span > self.storage.count:
            raise ValueError("a tensor lies outside its storage")

    def read(self, path: Path) -> NDArray[np.float32]:
        self.check()
        dtype = self.storage.dtype
        start = self.storage.start + self.offset * dtype.itemsize
        values = np.fromfile(path, np.uint8, self.span * dtype.itemsize, offset=start)
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.asarray(np.ndarray(self.shape, dtype, values, 0, strides), np.float32, order="C")


def _tensor(storage: _Storage, offset: int, shape: Any, strides: Any, *_: object) -> PickledTensor:
    return PickledTensor(storage, offset, tuple(shape), tuple(strides))


_BUILDERS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda _, __, arguments, state: _tensor(*arguments),
    **dict.fromkeys(_PASSED_OVER, lambda *_: {}),
}


class _Unpickler(pickle._Unpickler):
    """It imports nothing. Each name that it knows stands for a function of this module.

    Its base is the one in Python, since one damaged index makes the one in C take gigabytes.
    """

    def __init__(self, file: IO[bytes], path: Path, storages: dict[str, _Storage]) -> None:
        super().__init__(file, encoding="utf-8")
        self._file, self._path, self._storages = file, path, storages

    def find_class(self, module: str, name: str) -> Any:
        named = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if named in _STORAGES or _DTYPE.fullmatch(named):
            return named
        if named not in _BUILDERS:
            if not self._file.read(1):
                raise EOFError("it ends within a name")
            raise CheckpointError(
                f"{self._path} holds more than weights: it names {named!r}. Octavo never runs a "
                "pickle's code: save the model's state_dict()."
            )
        # A new function each time, since a pickle can set the attributes of what it is given.
        return lambda *arguments: _BUILDERS[named](*arguments)

    def persistent_load(self, described: Any) -> _Storage:
        _, kind, key, _, count, *view = described
        if any(view) or count < 0:
            raise ValueError("a storage is a view of another")
        return self._storages.setdefault(key, _Storage(np.dtype(_STORAGES[kind]), count))


def read_state_dict(path: Path) -> dict[str, PickledTensor]:
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            content = _read_zip(file, path) if is_zip else _read_old(file, path)
        if not isinstance(content, dict):
            raise CheckpointError(f"{path} does not hold a state dict")
        tensors = {name: v for name, v in _flattened(content) if isinstance(v, PickledTensor)}
        for tensor in tensors.values():
            tensor.check()
    except CheckpointError:
        raise
    except Exception as error:  # a damaged pickle fails in any way
        raise CheckpointError(
            f"{path} is damaged, or was not written by torch.save ({error!r}). "
            "If it was cut short, download or copy it again."
        ) from error
    return tensors


def _read_zip(file: IO[bytes], path: Path) -> object:
    storages: dict[str, _Storage] = {}
    with zipfile.ZipFile(file) as archive:
        members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise ValueError("it is big-endian")
        with archive.open(members["data.pkl"]) as pickled:
            content = _Unpickler(pickled, path, storages).load()
    for key, storage in storages.items():
        member = members[f"data/{key}"]
        if member.compress_type != zipfile.ZIP_STORED or member.file_size != storage.size:
            raise ValueError("a storage is compressed, or has another size")
        file.seek(member.header_offset)
        lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        storage.start = file.tell() + sum(lengths)
    return content


def _read_old(file: IO[bytes], path: Path) -> object:
    storages: dict[str, _Storage] = {}

    def load() -> Any:
        return _Unpickler(file, path, storages).load()

    if load() != _OLD_MAGIC:
        raise ValueError("it does not start as such a file does")
    _, _, content, keys = load(), load(), load(), load()  # after its version, and its machine
    for key in keys:
        storage = storages[key]
        if _OLD_HEADER.unpack(file.read(_OLD_HEADER.size)) != (storage.count,):
            raise ValueError("a storage has another size")
        storage.start = file.tell()
        file.seek(storage.size, os.SEEK_CUR)
    if file.tell() > path.stat().st_size:
        raise ValueError("it ends early")
    return content


def _flattened(content: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    """A state dict is often saved under a key, beside the optimizer's."""
    for name, value in content.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", tensor) for inner, tensor in value.items())
        else:
            yield str(name), value
