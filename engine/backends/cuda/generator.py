"""Runs steps on a GPU."""

import math
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backends.cuda import batches
from octavo.engine.backends.cuda.device import Device, MemoryReading
from octavo.engine.backends.cuda.graph import Buffer, DeviceGraph, Tensor
from octavo.engine.backends.feeds import Feeds, masks_by_row, selection_feeds
from octavo.engine.scheduling.scheduler import Limits
from octavo.engine.step import Choices, RowSettings, Selection, Step
from octavo.model.manifest import Manifest

_STEP_TOKENS = 2048
_CHOSEN = {"chosen_tokens": "int32", "chosen_scores": "float32", "chosen_logprobs": "float32"}


class CudaRunner:
    """Call `reserve` before the first step, and `close` to give its memory back."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        allowed: NDArray[np.uint8],
        device: Device,
        *,
        fused: bool,
        replays: bool,
    ) -> None:
        self.fused, self.replays = fused, replays
        self.limits = Limits(manifest.layout.page_size, _STEP_TOKENS, batches.PADDED_TOKENS)
        self._manifest, self._device = manifest, device

        def load(name: str, replays: bool = False) -> DeviceGraph:
            return DeviceGraph(device, device.open(folder / f"{name}.onnx", replays))

        suffix = ".fused" if fused else ""
        self._graphs = {name: load(name) for name in ("copy", "select", "sample")}
        self._graphs["decoder"] = load(f"decoder{suffix}", replays)
        if manifest.max_source_tokens:
            self._graphs["encoder"] = load(f"encoder{suffix}")
        gathers = "key_positions" in self._graphs["decoder"].inputs
        self._style = batches.DecoderStyle(
            page_size=self.limits.page_size,
            by_token=gathers or manifest.max_source_tokens > 0,
            gathers=gathers,
            source_pages=self.limits.pages_for(manifest.max_source_tokens),
        )

        self._buffers = self._cache, self._logits, self._allowed, self._chosen = [
            Buffer(device) for _ in range(4)
        ]
        # Replays keep this address. The row beyond the limit takes what a run does not want.
        self._logits.fit((self.limits.rows + 1) * manifest.vocabulary_size * 4)
        device.upload(self._allowed.fit(allowed.nbytes), allowed)
        self._allowed_on_host = allowed
        self._spare_page = self._page_bytes = 0
        self.memory = MemoryReading(device)

    def reserve(self, pages: int) -> None:
        """Replaces the cache with an empty one."""
        layout = self._manifest.layout
        dtype, item_size = ("float32", 4) if self._device.widens else (layout.dtype, 2)
        shapes = layout.tensors()
        size = (pages + 1) * math.prod(layout.key_page) * item_size
        self._cache.free()
        start = self._cache.fit(size * len(shapes))
        resident = {
            name: Tensor(dtype, (pages + 1, *page), start + number * size)
            for number, (name, page) in enumerate(shapes.items())
        }
        for graph in self._graphs.values():
            graph.attach(resident)
        self._spare_page = pages
        self._page_bytes = size // (pages + 1)
        self.memory.refresh(after_seconds=None)

    def clear(self, pages: list[int]) -> None:
        for tensor, page in product(range(2 * self._manifest.layout.layers), pages):
            number = tensor * (self._spare_page + 1) + page
            self._device.zero(self._cache.address + number * self._page_bytes, self._page_bytes)

    def close(self) -> None:
        for graph in self._graphs.values():
            graph.attach({})
        for buffer in self._buffers:
            buffer.free()
        self._graphs.clear()

    def run(self, step: Step, selection: Selection) -> Choices:
        self._compute_logits(step)
        self.memory.refresh()
        return self._choose(selection) if step.rows else Choices([], [], [])

    def logits(self, step: Step) -> NDArray[np.float32]:
        """[rows, vocabulary], for checks: serving never downloads logits."""
        assert len(step.rows) <= self.limits.rows
        self._compute_logits(step)
        logits = np.empty((len(step.rows), self._manifest.vocabulary_size), np.float32)
        self._device.download(self._logits.address, logits)
        return logits

    def warm_up(self) -> None:
        """Runs each graph at its largest, on one page, so that its memory is taken from now on."""
        limits, manifest = self.limits, self._manifest
        context, source = manifest.context_length, manifest.max_source_tokens
        step = Step(rows=list(range(limits.rows)))
        for _ in range(limits.rows):
            count = min(context, limits.step_tokens // limits.rows)
            step.targets.tokens += [0] * count
            step.targets.add(count, context, [0] * limits.pages_for(context))
            if source:
                step.crossings.add(count, source, [0] * limits.pages_for(source))
        for _ in range(max(1, limits.source_tokens // source) if source else 0):
            step.sources.tokens += [0] * source
            step.sources.add(source, source, [0] * limits.pages_for(source))
        self._encode(step)
        feeds, _ = next(batches.decoder_runs(step, self._style))
        self._decode(feeds, first_row=0)
        for settings in (RowSettings(), RowSettings(temperature=1.0)):
            self._choose(Selection([settings] * limits.rows))

    def _compute_logits(self, step: Step) -> None:
        if step.copies:
            self._graphs["copy"].run(batches.copy_feeds(step.copies), {})
        self._encode(step)
        if self.replays and batches.is_replayable(step):
            self._decode(batches.replay_feeds(step, self._style, self._spare_page), 0, replay=True)
            return
        first_row = 0
        for feeds, rows in batches.decoder_runs(step, self._style):
            self._decode(feeds, first_row)
            first_row += rows

    def _encode(self, step: Step) -> None:
        if step.sources.tokens:
            for feeds in batches.encoder_runs(
                batches.source_feeds(step.sources, self.limits.page_size)
            ):
                self._graphs["encoder"].run(feeds, {})

    def _decode(self, feeds: Feeds, first_row: int, replay: bool = False) -> None:
        self._graphs["decoder"].run(feeds, self._logits_at(first_row, len(feeds["rows"])), replay)

    def _choose(self, selection: Selection) -> Choices:
        rows = len(selection.settings)
        candidates = min(selection.candidates, self._manifest.vocabulary_size)
        chosen = np.empty((len(_CHOSEN), rows, 1 + candidates), np.int32)
        start = self._chosen.fit(chosen.nbytes)
        tensors = self._logits_at(0, rows) | {
            name: Tensor(dtype, chosen.shape[1:], start + number * chosen[0].nbytes)
            for number, (name, dtype) in enumerate(_CHOSEN.items())
        }
        samples = any(settings.temperature for settings in selection.settings)
        feeds = selection_feeds(selection) | {"candidates": np.array([candidates], np.int64)}
        if selection.masks:
            feeds["allowed"] = masks_by_row(self._allowed_on_host, selection)
        else:
            tensors["allowed"] = Tensor(
                "uint8", (1, self._manifest.vocabulary_size), self._allowed.address
            )
        self._graphs["sample" if samples else "select"].run(feeds, tensors)
        self._device.download(start, chosen)
        return Choices(
            *(
                part.view(dtype).tolist()
                for part, dtype in zip(chosen, _CHOSEN.values(), strict=True)
            )
        )

    def _logits_at(self, first_row: int, rows: int) -> dict[str, Tensor]:
        size = self._manifest.vocabulary_size
        return {
            "logits": Tensor("float32", (rows, size), self._logits.address + first_row * size * 4)
        }
