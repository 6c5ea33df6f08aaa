"""Runs a model that generates on a GPU."""

import numpy as np

from octavo.engine.backend import Limits
from octavo.engine.backends.cuda import batches
from octavo.engine.backends.cuda.backend import CudaBackend
from octavo.engine.backends.cuda.cache import DeviceCache
from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.cuda.graph import Buffer, DeviceGraph, Tensor
from octavo.engine.backends.cuda.modes import Mode
from octavo.engine.backends.cuda.selection import DeviceSelection
from octavo.engine.backends.feeds import Feeds
from octavo.engine.backends.probe import source_of
from octavo.engine.step import Packer, RowSettings, Selection, Step, StepResult, ints
from octavo.model.bundle import Bundle

_STEP_TOKENS = 2048


class CudaGenerator(CudaBackend):
    """`submit` queues the graphs on the device, and `collect` waits for what they leave."""

    is_asynchronous = True

    def __init__(self, bundle: Bundle, device: Gpu, mode: Mode) -> None:
        super().__init__(bundle, device, mode)
        manifest = bundle.manifest
        self.limits = Limits(manifest.layout.page_size, _STEP_TOKENS, batches.PADDED_TOKENS)
        suffix = ".fused" if mode.fused else ""
        files = {"copy": "copy", "decoder": f"decoder{suffix}"}
        if manifest.max_source_tokens:
            files["encoder"] = f"encoder{suffix}"
        self._graphs = {
            name: DeviceGraph(device, bundle.folder / f"{file}.onnx")
            for name, file in files.items()
        }
        inputs = self._graphs["decoder"].inputs
        gathers = "key_positions" in inputs
        self._style = batches.DecoderStyle(
            page_size=self.limits.page_size,
            by_token=gathers or manifest.max_source_tokens > 0,
            gathers=gathers,
            prompts_gather=not device.has_flash_attention,
            source_pages=self.limits.pages_for(manifest.max_source_tokens),
            bounds=(inputs.get("bounds") or inputs.get("source_bounds") or [0])[0],
        )
        self._selection = DeviceSelection(bundle, device, mode.replays)
        self._cache, self._logits = DeviceCache(device, manifest.layout), Buffer(device)
        # The row beyond the limit takes what a run does not want.
        self._logits.fit((self.limits.rows + 1) * manifest.vocabulary_size * 4)

    def reserve(self, pages: int) -> None:
        """One more page takes what the padding rows of a replay write."""
        self._cache.allocate(pages + 1)
        for graph in self._graphs.values():
            graph.attach(self._cache.tensors)
        self.pages = pages
        self._read_memory()

    def close(self) -> None:
        for graph in self._graphs.values():
            graph.attach({})
        self._graphs.clear()
        self._selection.close()
        self._cache.free()
        self._logits.free()

    def _submit(self, step: Step) -> None:
        assert len(step.rows) <= self.limits.rows
        self._step = step
        self._cache.prepare(step)
        try:
            self._compute_logits(step)
            if step.selection is not None and len(step.rows):
                self._selection.submit(step.selection, self._logits.address)
        except Exception:
            self._cache.record(step, is_finite=False)
            raise

    def _collect(self) -> StepResult:
        step, result, is_finite = self._step, StepResult(), True
        self._read_memory_if_due()
        if step.selection is None:  # for checks: serving never downloads logits
            logits = np.empty((len(step.rows), self._manifest.vocabulary_size), np.float32)
            self._device.download(self._logits.address, logits)
            result, is_finite = StepResult(outputs=[logits]), bool(np.isfinite(logits).all())
        elif len(step.rows):
            choices, is_finite = self._selection.collect()
            result = StepResult(choices)
        else:
            self._device.wait()
        self._cache.record(step, is_finite)
        return result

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
        longest = source_of(manifest, [0] * source)
        for _ in range(max(1, limits.source_tokens // source) if source else 0):
            sources.add(longest, source, [0] * limits.pages_for(source))
        step = Step(
            sources=sources.packed(),
            targets=targets.packed(),
            cross_attention=cross_attention.packed(),
            rows=ints(range(limits.rows)),
        )
        self._encode(step)
        feeds, _ = next(batches.decoder_runs(step, self._style))
        self._decode(feeds, first_row=0)
        masks = ((0, bytes(manifest.vocabulary_size)),)
        for settings in (RowSettings(), RowSettings(temperature=1.0)):
            selection = Selection.of([settings] * limits.rows, masks=masks)
            self._selection.submit(selection, self._logits.address)
        self._device.wait()
        self._cache.record(step, is_finite=False)

    def _compute_logits(self, step: Step) -> None:
        if len(step.copies):
            self._graphs["copy"].run(batches.copy_feeds(step.copies), {})
        self._encode(step)
        if self._mode.replays and batches.is_replayable(step, self._style):
            self._decode(batches.replay_feeds(step, self._style, self.pages), 0, replay=True)
            return
        first_row = 0
        for feeds, rows in batches.decoder_runs(step, self._style):
            self._decode(feeds, first_row)
            first_row += rows

    def _encode(self, step: Step) -> None:
        if len(step.sources.tokens):
            for feeds in batches.encoder_runs(
                batches.source_feeds(step.sources, self.limits.page_size)
            ):
                self._graphs["encoder"].run(feeds, {})

    def _decode(self, feeds: Feeds, first_row: int, replay: bool = False) -> None:
        size = self._manifest.vocabulary_size
        address = self._logits.address + first_row * size * 4
        logits = Tensor("float32", (len(feeds["rows"]), size), address)
        self._graphs["decoder"].run(feeds, {"logits": logits}, replay)
