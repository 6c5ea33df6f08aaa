"""The one file of weights that a bundle's graphs share, written a tensor at a time."""

from collections.abc import Callable, Hashable
from typing import Any, BinaryIO

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from octavo.model.manifest import WEIGHTS_FILE

_ALIGNMENT = 64


class WeightsFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._stored: dict[str, ir.TensorProtocol] = {}
        self._contents: dict[str, list[Hashable]] = {}

    def numbered(self, name: str, content: Hashable) -> str:
        """`name` for the first content that is given with it, and `name.1` for the second."""
        contents = self._contents.setdefault(name, [])
        if content not in contents:
            contents.append(content)
        return f"{name}.{number}" if (number := contents.index(content)) else name

    def store(self, name: str, make: Callable[[], NDArray[Any]]) -> ir.TensorProtocol:
        """The tensor called `name`, which is made and written the first time it is asked for."""
        if name not in self._stored:
            values = np.ascontiguousarray(make())
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            offset = self._file.tell()
            self._file.write(values.reshape(-1).view(np.uint8).data)
            self._stored[name] = ir.ExternalTensor(
                WEIGHTS_FILE,
                offset,
                values.nbytes,
                ir.DataType.from_numpy(values.dtype),
                shape=ir.Shape(values.shape),
                name=name,
            )
        return self._stored[name]
