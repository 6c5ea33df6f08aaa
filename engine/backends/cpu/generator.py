"""Runs steps on the CPU, over a cache that is written in place."""

import math
import mmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backends.cpu.library import Kernels
from octavo.engine.backends.errors import DeviceError
from octavo.engine.backends.feeds import (
    Feeds,
    masks_by_row,
    page_table,
    selection_feeds,
    token_feeds,
)
from octavo.engine.backends.sessions import open_session, ort, session_options
from octavo.engine.step import Choices, RowSettings, Selection, Step
from octavo.model.manifest import CacheLayout, Manifest, written

_CHOSEN = {"chosen_tokens": np.int32, "chosen_scores": np.float32, "chosen_logprobs": np.float32}


class CpuRunner:
    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        pages: int,
        allowed: NDArray[np.uint8],  # [vocabulary]: the tokens that may be chosen
        kernels: Kernels = "auto",
    ) -> None:
        self.pages = pages
        self._manifest = manifest
        self._allowed = allowed[None]
        self._allowed.flags.writeable = False  # or a step would write its mask over it
        self.cache = _reserve_cache(manifest.layout, pages)

        def load(name: str) -> _Graph:
            return _Graph(
                open_session(folder / f"{name}.onnx", session_options(kernels)), self.cache
            )

        self._encoder = load("encoder") if manifest.max_source_tokens else None
        self._decoder = load("decoder")
        self._copier = load("copy")
        self._chosen: Feeds = {}

    def run(self, step: Step, selection: Selection) -> Choices:
        # A step of unfinished prompts wants no row, but the graph needs one.
        rows = step.rows or [0]
        selection = selection if step.rows else Selection([RowSettings()])
        candidates = min(selection.candidates, self._manifest.vocabulary_size)
        shape = len(rows), 1 + candidates
        if not self._chosen or self._chosen["chosen_tokens"].shape != shape:
            self._chosen = {name: np.empty(shape, dtype) for name, dtype in _CHOSEN.items()}
            self._decoder.bind_outputs(self._chosen)
        self._decoder.run(self._prepare(step, rows, selection, candidates))
        return Choices(*[array.tolist() for array in self._chosen.values()])

    def clear(self, pages: list[int]) -> None:
        """Nothing to do: values are clamped as they are written."""

    def logits(self, step: Step) -> NDArray[np.float32]:
        """[rows, vocabulary], for checks: serving never brings logits into Python."""
        logits = np.empty((len(step.rows), self._manifest.vocabulary_size), np.float32)
        feeds = self._prepare(step, step.rows, Selection([RowSettings()] * len(step.rows)), 1)
        graph = _Graph(self._decoder.session, self.cache)
        graph.bind_outputs({"logits": logits})
        graph.run(feeds)
        return logits

    def _prepare(self, step: Step, rows: list[int], selection: Selection, candidates: int) -> Feeds:
        """Makes the copies and encodes the sources. Returns the decoder's inputs."""
        page_size = self._manifest.layout.page_size
        if step.copies:
            self._copier.run({"copies": np.array(step.copies, np.int32)})
        feeds = token_feeds(step.targets, page_size) | selection_feeds(selection)
        if self._encoder:
            if step.sources.tokens:
                self._encoder.run(token_feeds(step.sources, page_size))
            feeds |= page_table(step.crossings, "source_")
        feeds["rows"] = np.array(rows, np.int32)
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
        """Keeps the feeds, and may overwrite them later: that is cheaper than binding others."""
        for name, bound in self._inputs.items():
            array = feeds[name]
            if bound is array:
                continue
            if bound is None or bound.shape != array.shape or not bound.flags.writeable:
                self._binding.bind_cpu_input(name, array)
                self._inputs[name] = array
            else:
                bound[...] = array
        self.session.run_with_iobinding(self._binding)


def _reserve_cache(layout: CacheLayout, pages: int) -> Feeds:
    """Anonymous mappings read as zeros, and take no memory until they are written."""
    cache = {}
    for name, page in layout.tensors().items():
        size = pages * math.prod(page) * np.dtype(layout.dtype).itemsize
        try:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise DeviceError(
                f"The cache cannot be reserved: {error}. Lower --kv-cache-size."
            ) from error
        cache[name] = np.frombuffer(memory, layout.dtype).reshape(pages, *page)
    return cache
