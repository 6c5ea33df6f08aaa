"""Reads a model's own outputs, to hold a bundle to its fp32 answers."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backend import Backend
from octavo.engine.sources import Audio, Source
from octavo.engine.step import Packed, Packer, Step, ints
from octavo.model.errors import BundleChangedError, BundleError
from octavo.model.log_mel import FRAMES_PER_TOKEN
from octavo.model.manifest import Manifest, Probe

Rows = NDArray[np.float32]

_PROBE_STRETCH = 12  # frames


class BundleBackend(Backend):
    """A backend whose right answers are those in a bundle's manifest."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def probe(self) -> None:
        run_probe(self, self._manifest)


def source_of(manifest: Manifest, numbers: Sequence[int]) -> Source:
    """What a probe's numbers stand for. Stored probes rely on it, so it never changes.

    For audio, each gives one stretch of the window a ripple across its bands.
    """
    if not manifest.speech:
        return numbers
    frames, bands = manifest.max_source_tokens * FRAMES_PER_TOKEN, manifest.speech.mel_bands
    ripples = np.array(numbers)[np.arange(frames) // _PROBE_STRETCH % len(numbers)] % 29
    features = 0.5 * np.cos(np.outer(ripples, np.arange(bands) / bands))
    return Audio.of(features.astype(np.float32), manifest.max_source_tokens)


def probe_pages(manifest: Manifest) -> int:
    probe, size = _probe_of(manifest), manifest.layout.page_size
    return -(-len(source_of(manifest, probe.source)) // size) + -(-len(probe.tokens) // size)


def outputs_of(
    backend: Backend,
    manifest: Manifest,
    source: Source,
    tokens: Sequence[int],
    stepwise: bool = False,
) -> Rows:
    """Log-probabilities after each of `tokens`, or an encoder's rows, with `tokens` as types.

    It overwrites the cache's first pages, so nothing may hold them.
    """
    if manifest.task:
        text = _alone(source, len(source), ())
        return np.array(_output_of(backend, Step(sources=text, source_types=ints(tokens))))
    pages_for = backend.limits.pages_for
    source_pages = tuple(range(pages_for(len(source))))
    pages = tuple(len(source_pages) + page for page in range(pages_for(len(tokens))))
    count = 1 if stepwise else len(tokens)
    parts = []
    for start in range(0, len(tokens), count):
        fed = tokens[start : start + count]
        step = Step(
            sources=_alone(source, len(source), source_pages) if not start else Packed(),
            targets=_alone(fed, start + count, pages),
            cross_attention=_alone(fed, len(source), source_pages),
            rows=ints(range(count)),
        )
        parts.append(_output_of(backend, step))
    return log_softmax(np.concatenate(parts))


def fills_of(backend: Backend, tokens: Sequence[int], places: Sequence[int]) -> Rows:
    """A masked model's log-probabilities at those places of one text."""
    text, types = _alone(tuple(tokens), len(tokens), ()), ints([0] * len(tokens))
    return log_softmax(
        _output_of(backend, Step(sources=text, source_types=types, rows=ints(places)))
    )


def outputs_of_each(backend: Backend, inputs: Sequence[tuple[Source, Sequence[int]]]) -> list[Rows]:
    """The same for several sources and their tokens, in one step of a model that generates."""
    sources, targets, cross_attention, pages = Packer(), Packer(), Packer(), itertools.count()
    for source, tokens in inputs:
        source_pages, own = (
            [*itertools.islice(pages, backend.limits.pages_for(len(part)))]
            for part in (source, tokens)
        )
        targets.add(tokens, len(tokens), own)
        if source:
            sources.add(source, len(source), source_pages)
            cross_attention.add(tokens, len(source), source_pages)
    step = Step(
        sources=sources.packed(),
        targets=targets.packed(),
        cross_attention=cross_attention.packed(),
        rows=ints(range(len(targets.tokens))),
    )
    ends = np.cumsum([len(tokens) for _, tokens in inputs])
    return [log_softmax(logits) for logits in np.split(_output_of(backend, step), ends[:-1])]


def _alone(tokens: Source, length: int, pages: tuple[int, ...]) -> Packed:
    packer = Packer()
    if length:
        packer.add(tokens, length, pages)
    return packer.packed()


def _output_of(backend: Backend, step: Step) -> Rows:
    backend.submit(step)
    output: Rows = backend.collect().outputs[0]
    return output


def log_softmax(logits: Rows) -> Rows:
    with np.errstate(invalid="ignore"):  # callers look for what is not finite
        shifted: Rows = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def probe_distance(
    backend: Backend, manifest: Manifest, probe: Probe, stepwise: bool = False
) -> float:
    source = source_of(manifest, probe.source)
    actual = outputs_of(backend, manifest, source, probe.tokens, stepwise)
    return float(np.abs(actual.ravel()[list(probe.indices)] - probe.values).mean())


def run_probe(backend: Backend, manifest: Manifest, stepwise: bool = False) -> None:
    probe = _probe_of(manifest)
    try:
        distance = probe_distance(backend, manifest, probe, stepwise)
    except BundleChangedError:
        raise
    except Exception as error:  # a manifest that does not fit its graphs fails in many ways
        raise BundleError(f"{manifest.name} cannot run its probe: {error}") from error
    if not distance <= probe.tolerance:  # NaN fails too
        raise BundleError(
            f"{manifest.name} failed its probe: its answers are {distance:.3g} from fp32's, and "
            f"{probe.tolerance:.3g} is allowed. The bundle is damaged, or this device is at fault."
        )


def _probe_of(manifest: Manifest) -> Probe:
    if not manifest.probe:
        raise BundleError(f"The bundle of {manifest.name} has no probe: export it again")
    return manifest.probe
