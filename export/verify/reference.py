"""The fp32 model's outputs on sample text, which every bundle is measured against."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from octavo.engine.backend import Backend
from octavo.engine.backends.devices import Cpu
from octavo.engine.backends.probe import (
    Rows,
    fills_of,
    outputs_of,
    outputs_of_each,
    probe_distance,
    source_of,
)
from octavo.engine.backends.sessions import open_session, ort
from octavo.engine.sources import Audio
from octavo.export.verify.distances import Distance, measure_distance, with_fills
from octavo.export.verify.emulation import EmulatedGpu
from octavo.export.verify.samples import Sample, make_samples, masked, open_for_samples
from octavo.model.bundle import Bundle
from octavo.model.errors import CheckpointError
from octavo.model.manifest import Manifest, Probe

_SAMPLES_A_STEP = 5
_PROBE_TOKENS = 16
_PROBE_VALUES = 64
# Another device may round differently, so a probe allows a few times what export saw.
_PROBE_MARGIN = 3
_LEAST_TOLERANCE = 0.01


class Measurement(NamedTuple):
    manifest: Manifest  # with its probe, if the distance is finite
    distance: Distance
    peak: float = 0.0  # the largest value held in 16 bits


class Reference:
    def __init__(
        self,
        bundle: Bundle,
        lines: Sequence[str],
        scratch: Path,
        on_progress: Callable[[float], None],
    ) -> None:
        manifest, backend = bundle.manifest, open_for_samples(bundle, Cpu(open_graph=_open_mapped))
        samples = make_samples(lines, bundle, backend)
        # On disk, so that the fp32 model and the one to be measured are never in memory together.
        self._samples = {scratch / f"{number}.npy": sample for number, sample in enumerate(samples)}
        found = zip(self._samples, _exact_outputs(backend, manifest, samples), strict=True)
        for done, (path, outputs) in enumerate(found):
            on_progress(done / len(samples))
            if not np.isfinite(outputs).all():
                raise CheckpointError("The model's fp32 outputs are not finite")
            np.save(path, outputs)

        mask = manifest.mask_token
        self._masked = [] if mask is None else [masked(tokens, mask) for tokens, _ in samples]
        self._fills = [fills_of(backend, *each) for each in self._masked]

        first, tokens = samples[0][0], tuple(samples[0][1][:_PROBE_TOKENS])
        source = tokens if isinstance(first, Audio) else tuple(first[:_PROBE_TOKENS])
        outputs = outputs_of(backend, manifest, source_of(manifest, source), tokens)
        best = np.argsort(-outputs, axis=1)[:, : _PROBE_VALUES // len(outputs)]
        indices = (best + np.arange(len(outputs))[:, None] * outputs.shape[1]).ravel()
        values = outputs.ravel()[indices]
        tolerance = _LEAST_TOLERANCE * float(np.clip(np.abs(values).mean(), 0.01, 1))
        self._probe = Probe(
            source=source,
            tokens=tokens,
            indices=indices.tolist(),
            values=values.tolist(),
            tolerance=tolerance,
        )
        sealed = manifest.model_copy(update={"probe": self._probe, "divergence": 0.0})
        self.exact = Measurement(sealed, Distance(0.0, "no distance from fp32", True))

    def measure(self, bundle: Bundle, on_progress: Callable[[float], None]) -> Measurement:
        gpu, manifest = EmulatedGpu(), bundle.manifest
        backend = open_for_samples(bundle, Cpu() if manifest.device == "cpu" else gpu)

        def pairs() -> Iterator[tuple[Rows, Rows]]:
            for done, (path, sample) in enumerate(self._samples.items()):
                on_progress(done / len(self._samples))
                yield np.load(path), outputs_of(backend, manifest, *sample)

        distance = measure_distance(manifest, pairs())
        if self._masked:
            fills = (fills_of(backend, *each) for each in self._masked)
            distance = with_fills(distance, manifest, zip(self._fills, fills, strict=True))
        if math.isfinite(distance.value):
            tolerance = self._probe.tolerance + _PROBE_MARGIN * probe_distance(
                backend, manifest, self._probe
            )
            probe = self._probe.model_copy(update={"tolerance": tolerance})
            manifest = manifest.model_copy(update={"probe": probe, "divergence": distance.value})
        return Measurement(manifest, distance, gpu.peak)


def _exact_outputs(backend: Backend, manifest: Manifest, samples: list[Sample]) -> Iterator[Rows]:
    """Several at a time, since a step of a large model takes seconds to read its weights."""
    if manifest.task or manifest.speech:
        yield from (outputs_of(backend, manifest, *sample) for sample in samples)
        return
    for start in range(0, len(samples), _SAMPLES_A_STEP):
        yield from outputs_of_each(backend, samples[start : start + _SAMPLES_A_STEP])


def _open_mapped(graph: Path, options: ort.SessionOptions) -> ort.InferenceSession:
    """Packed, the fp32 weights would take twice a 16-bit checkpoint's size in memory of our own."""
    options.add_session_config_entry("session.disable_prepacking", "1")
    return open_session(graph, options)
