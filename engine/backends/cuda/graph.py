"""Runs one graph over buffers on the device."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.feeds import Feeds
from octavo.engine.backends.sessions import ort
from octavo.model.manifest import written

# ONNX's numbers for element types. NumPy has no bfloat16 to name instead.
ELEMENT_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "bfloat16": 16,
}
_HOST_INPUTS = ("bounds", "source_bounds", "candidates")  # operators read these on the CPU
_ALIGNMENT = 16
_MOST_CAPTURES = 128  # of one graph; each holds some memory on the device


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    address: int


class Buffer:
    """Device memory that is replaced when it is too small."""

    def __init__(self, device: Gpu) -> None:
        self._device = device
        self._size = self.address = 0

    def fit(self, size: int) -> int:
        if size > self._size:
            size = max(size, 2 * self._size)
            self.free()
            self.address, self._size = self._device.allocate(size), size
        return self.address

    def free(self) -> None:
        if self._size:
            self._device.free(self.address)
            self._size = 0


@dataclass
class _Call:
    binding: ort.IOBinding
    inputs: Buffer
    captured: Any = None


class DeviceGraph:
    def __init__(self, device: Gpu, graph: Path) -> None:
        self._device, self._session = device, device.open(graph)
        self.inputs = {node.name: node.shape for node in self._session.get_inputs()}
        self._outputs = {node.name for node in self._session.get_outputs()}
        self._resident: dict[str, Tensor] = {}
        self._calls: dict[Hashable, _Call] = {}  # least recently used first

    def attach(self, resident: Mapping[str, Tensor]) -> None:
        """Names the inputs that stay on the device."""
        while self._calls:
            self._drop_oldest_call()
        self._resident = {name: tensor for name, tensor in resident.items() if name in self.inputs}

    def run(self, feeds: Feeds, tensors: Mapping[str, Tensor], replay: bool = False) -> None:
        """Queues one upload of the feeds, and the run. `tensors` are other inputs, and outputs.

        With `replay`, the first run with each set of shapes, addresses and host inputs is captured
        as a CUDA graph, and later ones are a single launch of that.
        """
        given = {name: array for name, array in feeds.items() if name in self.inputs}
        on_host = {name: given.pop(name) for name in _HOST_INPUTS if name in given}
        key = None
        if replay:
            shapes = [array.shape for array in given.values()]
            key = (*shapes, *map(bytes, on_host.values()), *tensors.values())
        call = self._calls.pop(key) if key in self._calls else self._start_call()
        self._calls[key] = call

        starts = [0, *accumulate(a.nbytes + -a.nbytes % _ALIGNMENT for a in given.values())]
        packed = bytearray(starts[-1])
        for start, array in zip(starts, given.values(), strict=False):
            packed[start : start + array.nbytes] = array.tobytes()
        self._device.upload(call.inputs.fit(len(packed)), np.frombuffer(packed, np.uint8))
        if call.captured is not None:
            self._device.replay(call.captured)
            return

        for start, (name, array) in zip(starts, given.items(), strict=False):
            tensor = Tensor(array.dtype.name, array.shape, call.inputs.address + start)
            self._bind(call.binding, name, tensor)
        for name, array in on_host.items():
            call.binding.bind_cpu_input(name, array)
        for name, tensor in tensors.items():
            self._bind(call.binding, name, tensor)
        self._device.run(self._session, call.binding)
        if replay:  # only now, since a shape's first run may load kernels, which cannot be captured
            call.captured = self._device.capture(self._session, call.binding)

    def _start_call(self) -> _Call:
        if len(self._calls) >= _MOST_CAPTURES:
            self._drop_oldest_call()
        binding = self._session.io_binding()
        for name, tensor in self._resident.items():
            self._bind(binding, name, tensor)
            if written(name) in self._outputs:
                self._bind(binding, written(name), tensor)
        return _Call(binding, Buffer(self._device))

    def _drop_oldest_call(self) -> None:
        call = self._calls.pop(next(iter(self._calls)))
        call.inputs.free()
        if call.captured is not None:
            self._device.discard(call.captured)

    def _bind(self, binding: ort.IOBinding, name: str, tensor: Tensor) -> None:
        bind = binding.bind_input if name in self.inputs else binding.bind_output
        place = self._device.kind, self._device.index
        bind(name, *place, ELEMENT_TYPES[tensor.dtype], tensor.shape, tensor.address)
