"""Runs a model that generates on a GPU."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from octavo.engine.backend import Limits
from octavo.engine.backends.cuda import batches
from octavo.engine.backends.cuda.backend import CudaBackend
from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.cuda.graph import Buffer, DeviceGraph, Tensor
from octavo.engine.backends.cuda.modes import Mode
from octavo.engine.backends.feeds import Feeds, masks_by_row, selection_feeds
from octavo.engine.step import Choices, Packer, RowSettings, Selection, Step, StepResult
from octavo.model.bundle import Bundle

_STEP_TOKENS = 2048
_CHOSEN = {"chosen_tokens": "int32", "chosen_scores": "float32", "chosen_logprobs": "float32"}


class CudaGenerator(CudaBackend):
    """`submit` runs the graphs, and `collect` downloads what they left on the device."""

    def __init__(self, bundle: Bundle, device: Gpu, mode: Mode) -> None:
        super().__init__(manifest := bundle.manifest, device, mode)
        self.limits = Limits(manifest.layout.page_size, _STEP_TOKENS, batches.PADDED_TOKENS)
        allowed = bundle.allowed_tokens

        def load(name: str, replays: bool = False) -> DeviceGraph:
            return DeviceGraph(device, device.open(bundle.folder / f"{name}.onnx", replays))

        suffix = ".fused" if mode.fused else ""
        self._graphs = {name: load(name) for name in ("copy", "select", "sample")}
        self._graphs["decoder"] = load(f"decoder{suffix}", mode.replays)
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
        self._page_bytes = 0

    def reserve(self, pages: int) -> None:
        """One more page takes what the padding rows of a replay write."""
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
        self.pages = pages
        self._page_bytes = size // (pages + 1)
        self._read_memory()

    def clear(self, pages: Sequence[int]) -> None:
        for tensor, page in product(range(2 * self._manifest.layout.layers), pages):
            number = tensor * (self.pages + 1) + page
            self._device.zero(self._cache.address + number * self._page_bytes, self._page_bytes)

    def close(self) -> None:
        for graph in self._graphs.values():
            graph.attach({})
        for buffer in self._buffers:
            buffer.free()
        self._graphs.clear()

    def submit(self, step: Step) -> None:
        assert len(step.rows) <= self.limits.rows
        self._step = step
        self._compute_logits(step)
        if step.selection is not None and step.rows:
            self._select(step.selection)

    def collect(self) -> StepResult:
        step = self._step
        self._read_memory_if_due()
        if step.selection is None:  # for checks: serving never downloads logits
            logits = np.empty((len(step.rows), self._manifest.vocabulary_size), np.float32)
            self._device.download(self._logits.address, logits)
            return StepResult(outputs=[logits])
        if not step.rows:
            return StepResult()
        chosen = np.empty((len(_CHOSEN), *self._chosen_shape(step.selection)), np.int32)
        self._device.download(self._chosen.address, chosen)
        parts = zip(chosen, _CHOSEN.values(), strict=True)
        return StepResult(Choices(*(part.view(dtype).tolist() for part, dtype in parts)))

    def warm_up(self) -> None:
        """Runs each graph at its largest, on one page."""
        limits, manifest = self.limits, self._manifest
        context, source = manifest.context_length, manifest.max_source_tokens
        sources, targets, cross_attention = Packer(), Packer(), Packer()
        for _ in range(limits.rows):
            tokens = [0] * min(context, limits.step_tokens // limits.rows)
            targets.add(tokens, context, [0] * limits.pages_for(context))
            if source:
                cross_attention.add(tokens, source, [0] * limits.pages_for(source))
        for _ in range(max(1, limits.source_tokens // source) if source else 0):
            sources.add([0] * source, source, [0] * limits.pages_for(source))
        step = Step(
            sources=sources.packed(),
            targets=targets.packed(),
            cross_attention=cross_attention.packed(),
            rows=tuple(range(limits.rows)),
        )
        self._encode(step)
        feeds, _ = next(batches.decoder_runs(step, self._style))
        self._decode(feeds, first_row=0)
        for settings in (RowSettings(), RowSettings(temperature=1.0)):
            self._select(Selection((settings,) * limits.rows))

    def _compute_logits(self, step: Step) -> None:
        if step.copies:
            self._graphs["copy"].run(batches.copy_feeds(step.copies), {})
        self._encode(step)
        if self._mode.replays and batches.is_replayable(step):
            self._decode(batches.replay_feeds(step, self._style, self.pages), 0, replay=True)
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

    def _chosen_shape(self, selection: Selection) -> tuple[int, int]:
        candidates = min(selection.candidates, self._manifest.vocabulary_size)
        return len(selection.settings), 1 + candidates

    def _select(self, selection: Selection) -> None:
        rows, columns = self._chosen_shape(selection)
        part_bytes = 4 * rows * columns
        start = self._chosen.fit(len(_CHOSEN) * part_bytes)
        tensors = self._logits_at(0, rows) | {
            name: Tensor(dtype, (rows, columns), start + number * part_bytes)
            for number, (name, dtype) in enumerate(_CHOSEN.items())
        }
        samples = any(settings.temperature for settings in selection.settings)
        feeds = selection_feeds(selection) | {"candidates": np.array([columns - 1], np.int64)}
        if selection.masks:
            feeds["allowed"] = masks_by_row(self._allowed_on_host, selection)
        else:
            tensors["allowed"] = Tensor(
                "uint8", (1, self._manifest.vocabulary_size), self._allowed.address
            )
        self._graphs["sample" if samples else "select"].run(feeds, tensors)

    def _logits_at(self, first_row: int, rows: int) -> dict[str, Tensor]:
        size = self._manifest.vocabulary_size
        return {
            "logits": Tensor("float32", (rows, size), self._logits.address + first_row * size * 4)
        }
