"""Runs one graph over buffers on the device."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np

from octavo.engine.backends.cuda.device import NO_REPLAY, Gpu
from octavo.engine.backends.feeds import Feeds
from octavo.engine.backends.sessions import ort
from octavo.model.manifest import written

# ONNX's numbers for element types. NumPy has no bfloat16 to name instead.
ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int32": 6, "int64": 7, "float16": 10, "bfloat16": 16}
_HOST_INPUTS = ("bounds", "source_bounds", "candidates")  # operators read these on the CPU
_ALIGNMENT = 16


class Tensor(NamedTuple):
    dtype: str
    shape: Sequence[int]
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


class _Call(NamedTuple):
    binding: ort.IOBinding
    inputs: Buffer
    graph_id: int


class DeviceGraph:
    def __init__(self, device: Gpu, session: ort.InferenceSession) -> None:
        self._device, self._session = device, session
        self.inputs = [node.name for node in session.get_inputs()]
        self._resident: dict[str, Tensor] = {}
        self._calls: dict[Hashable, _Call] = {}
        # A captured graph keeps the addresses that it saw, so an id is never used for others.
        self._graph_ids = count(1)

    def attach(self, resident: Mapping[str, Tensor]) -> None:
        """Names the inputs that stay on the device."""
        for call in self._calls.values():
            call.inputs.free()
        self._calls = {}
        self._resident = {name: tensor for name, tensor in resident.items() if name in self.inputs}

    def run(self, feeds: Feeds, tensors: Mapping[str, Tensor], replay: bool = False) -> None:
        """Uploads the feeds in one copy. `tensors` are the other inputs, and the outputs.

        With `replay`, each set of shapes and host inputs is captured once as a CUDA graph.
        """
        given = {name: feeds[name] for name in self.inputs if name in feeds}
        on_host = {name: given.pop(name) for name in _HOST_INPUTS if name in given}
        key = None
        if replay:
            key = (
                tuple(array.shape for array in given.values()),
                tuple(map(bytes, on_host.values())),
            )
        is_new = key not in self._calls
        if is_new:
            self._calls[key] = self._start_call(next(self._graph_ids) if replay else NO_REPLAY)
        binding, buffer, graph_id = self._calls[key]

        starts = [
            0,
            *accumulate(array.nbytes + -array.nbytes % _ALIGNMENT for array in given.values()),
        ]
        packed = np.empty(starts[-1], np.uint8)
        for start, array in zip(starts, given.values(), strict=False):
            packed[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        self._device.upload(buffer.fit(packed.nbytes), packed)

        if is_new or not replay:
            for start, (name, array) in zip(starts, given.items(), strict=False):
                self._bind(
                    binding, name, Tensor(array.dtype.name, array.shape, buffer.address + start)
                )
            for name, array in on_host.items():
                binding.bind_cpu_input(name, array)
            for name, tensor in tensors.items():
                self._bind(binding, name, tensor)
        self._device.run(self._session, binding, graph_id)

    def _start_call(self, graph_id: int) -> _Call:
        binding = self._session.io_binding()
        outputs = {node.name for node in self._session.get_outputs()}
        for name, tensor in self._resident.items():
            self._bind(binding, name, tensor)
            if written(name) in outputs:
                self._bind(binding, written(name), tensor)
        return _Call(binding, Buffer(self._device), graph_id)

    def _bind(self, binding: ort.IOBinding, name: str, tensor: Tensor) -> None:
        bind = binding.bind_input if name in self.inputs else binding.bind_output
        place = self._device.kind, self._device.index
        bind(name, *place, ELEMENT_TYPES[tensor.dtype], tensor.shape, tensor.address)
