"""The paged cache on a GPU."""

import math

import numpy as np

from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.cuda.graph import Buffer, Tensor
from octavo.engine.step import Ints, Packed, Step
from octavo.model.manifest import CacheLayout


class DeviceCache:
    """Attention multiplies masked slots too, so what overflowed in a page would spoil its next
    user. A page is suspect until a row that read it comes out finite, and is zeroed before reuse.
    """

    def __init__(self, device: Gpu, layout: CacheLayout) -> None:
        self._device, self._layout, self._buffer = device, layout, Buffer(device)
        self._dtype, item_size = ("float32", 4) if device.widens else (layout.dtype, 2)
        self._page_bytes = math.prod(layout.key_page) * item_size  # in one tensor
        self._is_suspect = np.zeros(0, np.bool_)  # for each page
        self.tensors: dict[str, Tensor] = {}

    def allocate(self, pages: int) -> None:
        self.free()
        self._is_suspect = np.zeros(pages, np.bool_)
        shapes, size = self._layout.tensors(), pages * self._page_bytes
        start = self._buffer.fit(size * len(shapes))
        self.tensors = {
            name: Tensor(self._dtype, (pages, *page), start + number * size)
            for number, (name, page) in enumerate(shapes.items())
        }

    def free(self) -> None:
        self._buffer.free()

    def prepare(self, step: Step) -> None:
        """Zeroes the suspect pages that the step starts afresh."""
        if not self._is_suspect.any():
            return
        fresh = np.concatenate(
            [step.copies[:, 1], *map(self._started, (step.sources, step.targets))]
        )
        for page in fresh[self._is_suspect[fresh]].tolist():
            self._is_suspect[page] = False
            for tensor in self.tensors.values():
                self._device.zero(tensor.address + page * self._page_bytes, self._page_bytes)

    def record(self, step: Step, is_finite: bool) -> None:
        """`is_finite` says that all of the step's rows were seen to be."""
        targets, is_suspect = step.targets, self._is_suspect
        if not is_finite:
            for packed in (targets, step.sources, step.cross_attention):
                is_suspect[packed.tables] = True
        elif len(step.rows) < len(targets.tokens) or len(step.sources.tokens):  # it had prompts
            is_row = np.zeros(len(targets.tokens), np.bool_)
            is_row[step.rows] = True
            chose = is_row[targets.counts.cumsum() - 1]
            is_suspect[targets.tables[chose]] = False
            is_suspect[targets.tables[~chose]] = is_suspect[step.sources.tables] = True
            if chose.all():
                is_suspect[step.cross_attention.tables] = False

    def _started(self, packed: Packed) -> Ints:
        """The pages whose first slot is written."""
        starts = np.arange(packed.tables.shape[1]) * self._layout.page_size
        ends = packed.lengths[:, None]
        pages: Ints = packed.tables[(starts >= ends - packed.counts[:, None]) & (starts < ends)]
        return pages
