"""Runs a model that generates on the CPU, over a cache that is written in place."""

import math
import mmap
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backend import Limits
from octavo.engine.backends.cpu.library import Kernels, tile_rows
from octavo.engine.backends.cpu.weights import map_weights, options_with
from octavo.engine.backends.errors import DeviceError
from octavo.engine.backends.feeds import (
    Feeds,
    masks_by_row,
    page_table,
    selection_feeds,
    token_feeds,
    token_ranges,
)
from octavo.engine.backends.guarded import GuardedBackend
from octavo.engine.backends.probe import Rows
from octavo.engine.backends.sessions import OpenGraph, open_session, ort
from octavo.engine.step import Choices, Ints, RowSettings, Selection, Step, StepResult, ints
from octavo.model.bundle import Bundle
from octavo.model.manifest import CacheLayout, written

_CHOSEN = {"chosen_tokens": np.int32, "chosen_scores": np.float32, "chosen_logprobs": np.float32}
# A step that only prefills wants no row, but the graph needs one.
_NO_ROW = ints([0]), Selection.of([RowSettings()])


class CpuGenerator(GuardedBackend):
    """The kernels use the calling thread too, so a step has ended when `submit` returns.

    Values are clamped as they are written, so a page never needs clearing.
    """

    def __init__(
        self, bundle: Bundle, kernels: Kernels, open_graph: OpenGraph = open_session
    ) -> None:
        super().__init__(bundle)
        manifest, weights = bundle.manifest, map_weights(bundle.weights)
        self._weights: mmap.mmap | None = weights
        self.limits = Limits(manifest.layout.page_size, speculation_rows=tile_rows(kernels))
        self._allowed = bundle.allowed_tokens[None]
        self._allowed.flags.writeable = False  # so it is bound as it is, and never copied
        names = ["encoder", "decoder", "copy"][0 if manifest.max_source_tokens else 1 :]
        self._sessions = {
            name: open_graph(bundle.folder / f"{name}.onnx", options_with(weights, kernels))
            for name in names
        }
        self.cache: Feeds = {}
        self._memory: list[mmap.mmap] = []  # of its tensors
        self._graphs: dict[str, _Graph] = {}
        self._chosen: Feeds = {}
        self._logits: Rows | None = None

    def reserve(self, pages: int) -> None:
        layout = self._manifest.layout
        memory = {name: _reserve(pages, page, layout) for name, page in layout.tensors().items()}
        self._memory = [*memory.values()]
        self.cache = {
            name: np.frombuffer(memory[name], layout.dtype).reshape(pages, *page)
            for name, page in layout.tensors().items()
        }
        self._graphs = {name: _Graph(each, self.cache) for name, each in self._sessions.items()}
        self.pages, self._chosen = pages, {}

    def discard(self, pages: Sequence[int]) -> None:
        for _, run in groupby(enumerate(sorted(pages)), lambda pair: pair[1] - pair[0]):
            neighbours = [page for _, page in run]
            for memory in self._memory:
                size = len(memory) // self.pages
                # Only the system's pages that lie wholly within them.
                start = -(-neighbours[0] * size // mmap.PAGESIZE) * mmap.PAGESIZE
                end = (neighbours[-1] + 1) * size // mmap.PAGESIZE * mmap.PAGESIZE
                if start < end:
                    memory.madvise(mmap.MADV_DONTNEED, start, end - start)

    def _submit(self, step: Step) -> None:
        if step.selection is None:
            self._compute_logits(step)
            return
        rows, selection = (step.rows, step.selection) if len(step.rows) else _NO_ROW
        candidates = min(selection.candidates, self._manifest.vocabulary_size)
        decoder, shape = self._graphs["decoder"], (len(rows), 1 + candidates)
        if not self._chosen or self._chosen["chosen_tokens"].shape != shape:
            self._chosen = {name: np.empty(shape, dtype) for name, dtype in _CHOSEN.items()}
            decoder.bind_outputs(self._chosen)
        decoder.run(self._prepare(step, rows, selection, candidates))

    def _collect(self) -> StepResult:
        logits, self._logits = self._logits, None
        if logits is not None:
            return StepResult(outputs=[logits])
        return StepResult(Choices(*self._chosen.values()))

    def close(self) -> None:
        self._graphs, self._sessions, self.cache, self._weights = {}, {}, {}, None
        self._memory = []

    def _compute_logits(self, step: Step) -> None:
        """For checks: serving never brings logits into Python."""
        logits = np.empty((len(step.rows), self._manifest.vocabulary_size), np.float32)
        feeds = self._prepare(step, step.rows, Selection.of([RowSettings()] * len(step.rows)), 1)
        graph = _Graph(self._sessions["decoder"], self.cache)
        graph.bind_outputs({"logits": logits})
        graph.run(feeds)
        self._logits = logits

    def _prepare(self, step: Step, rows: Ints, selection: Selection, candidates: int) -> Feeds:
        """Makes the copies and encodes the sources. Returns the decoder's inputs."""
        page_size = self.limits.page_size
        if len(step.copies):
            self._graphs["copy"].run({"copies": step.copies})
        feeds = token_feeds(step.targets, page_size)
        feeds |= selection_feeds(selection, self._manifest.selection_version)
        if encoder := self._graphs.get("encoder"):
            if len(step.sources.tokens):
                encoder.run(token_feeds(step.sources, page_size))
            feeds |= page_table(step.cross_attention, "source_")
        if self._manifest.speech:
            feeds["ranges"] = token_ranges(selection, len(rows), self._manifest.vocabulary_size)
        feeds["rows"] = rows
        feeds["allowed"] = (
            masks_by_row(self._allowed, selection) if selection.masks else self._allowed
        )
        feeds["candidates"] = np.array([candidates], np.int64)
        return feeds


class _Graph:
    """A session whose cache inputs and outputs are bound, once, to the same buffers."""

    def __init__(self, session: ort.InferenceSession, cache: Feeds) -> None:
        self.session = session
        self._binding = session.io_binding()
        names = [node.name for node in session.get_inputs()]
        self._inputs: dict[str, NDArray[Any] | None] = {n: None for n in names if n not in cache}
        for name in cache.keys() & names:
            self._binding.bind_cpu_input(name, cache[name])
            self.bind_outputs({written(name): cache[name]})

    def bind_outputs(self, outputs: Feeds) -> None:
        """The caller keeps the arrays alive."""
        for name, array in outputs.items():
            self._binding.bind_output(
                name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data
            )

    def run(self, feeds: Feeds) -> None:
        """Overwrites its copies of the last feeds, which is cheaper than binding others."""
        for name, bound in self._inputs.items():
            array = feeds[name]
            if bound is array:
                continue
            if bound is None or bound.shape != array.shape or not bound.flags.writeable:
                self._inputs[name] = bound = array.copy() if array.flags.writeable else array
                self._binding.bind_cpu_input(name, bound)
            else:
                bound[...] = array
        self.session.run_with_iobinding(self._binding)


def _reserve(pages: int, shape: tuple[int, ...], layout: CacheLayout) -> mmap.mmap:
    """An anonymous mapping reads as zeros, and takes no memory until it is written."""
    size = pages * math.prod(shape) * np.dtype(layout.dtype).itemsize
    try:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise DeviceError(
            f"The cache cannot be reserved: {error}. Lower --kv-cache-size."
        ) from error
