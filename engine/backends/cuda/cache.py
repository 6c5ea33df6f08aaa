"""The paged cache on a GPU."""

import math
from collections.abc import Iterator
from itertools import accumulate, chain

from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.cuda.graph import Buffer, Tensor
from octavo.engine.step import Packed, Step
from octavo.model.manifest import CacheLayout


class DeviceCache:
    """Attention multiplies masked slots too, so what overflowed in a page would spoil its next
    user. A page is suspect until a row that read it comes out finite, and is zeroed before reuse.
    """

    def __init__(self, device: Gpu, layout: CacheLayout) -> None:
        self._device, self._layout, self._buffer = device, layout, Buffer(device)
        self._dtype, item_size = ("float32", 4) if device.widens else (layout.dtype, 2)
        self._page_bytes = math.prod(layout.key_page) * item_size  # in one tensor
        self._suspects: set[int] = set()
        self.tensors: dict[str, Tensor] = {}

    def allocate(self, pages: int) -> None:
        self.free()
        shapes, size = self._layout.tensors(), pages * self._page_bytes
        start = self._buffer.fit(size * len(shapes))
        self.tensors = {
            name: Tensor(self._dtype, (pages, *page), start + number * size)
            for number, (name, page) in enumerate(shapes.items())
        }

    def free(self) -> None:
        self._buffer.free()
        self._suspects.clear()

    def prepare(self, step: Step) -> None:
        """Zeroes the suspect pages that the step starts afresh."""
        if not self._suspects:
            return
        copied = (copy.target for copy in step.copies)
        fresh = chain(copied, self._started(step.sources), self._started(step.targets))
        for page in self._suspects.intersection(fresh):
            self._suspects.remove(page)
            for tensor in self.tensors.values():
                self._device.zero(tensor.address + page * self._page_bytes, self._page_bytes)

    def record(self, step: Step, is_finite: bool) -> None:
        """`is_finite` says that all of the step's rows were seen to be."""
        targets, sources = step.targets, (*step.sources.tables, *step.cross_attention.tables)
        if not is_finite:
            self._suspects.update(*targets.tables, *sources)
        elif len(step.rows) < len(targets.tokens) or step.sources.tokens:  # it had prompts
            rows, all_chose = set(step.rows), True
            for end, pages in zip(accumulate(targets.counts), targets.tables, strict=True):
                if end - 1 in rows:
                    self._suspects.difference_update(pages)
                else:
                    self._suspects.update(pages)
                    all_chose = False
            self._suspects.update(*step.sources.tables)
            if all_chose:
                self._suspects.difference_update(*step.cross_attention.tables)

    def _started(self, packed: Packed) -> Iterator[int]:
        """The pages whose first slot is written."""
        size = self._layout.page_size
        for count, length, pages in zip(*packed[1:], strict=True):
            yield from pages[-(-(length - count) // size) : -(-length // size)]
