"""Reads a model's own outputs, to hold a bundle to its fp32 answers."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from octavo.engine.step import Encoder, Packed, Step
from octavo.model.errors import BundleError
from octavo.model.manifest import Manifest, Probe

Rows = NDArray[np.float32]


class LogitsRunner(Protocol):
    def logits(self, step: Step) -> Rows: ...


Probed = LogitsRunner | Encoder


def probe_pages(manifest: Manifest) -> int:
    probe, size = _probe_of(manifest), manifest.layout.page_size
    return -(-len(probe.source) // size) + -(-len(probe.tokens) // size)


def outputs_of(
    runner: Probed,
    manifest: Manifest,
    source: Sequence[int],
    tokens: Sequence[int],
    stepwise: bool = False,
) -> Rows:
    """Log-probabilities after each of `tokens`, or an encoder's rows, with `tokens` as types.

    It overwrites the cache's first pages, so nothing may hold them.
    """
    if isinstance(runner, Encoder):
        return np.array(
            runner.encode(Packed(list(source), [len(source)], [len(source)]), list(tokens))[0]
        )
    page_size = manifest.layout.page_size
    source_pages = list(range(-(-len(source) // page_size)))
    pages = [len(source_pages) + page for page in range(-(-len(tokens) // page_size))]
    count = 1 if stepwise else len(tokens)
    parts = []
    for start in range(0, len(tokens), count):
        step = Step(rows=list(range(count)))
        step.targets.tokens += tokens[start : start + count]
        step.targets.add(count, start + count, pages)
        if source:
            step.crossings.add(count, len(source), source_pages)
        if source and not start:
            step.sources.tokens += source
            step.sources.add(len(source), len(source), source_pages)
        parts.append(runner.logits(step))
    return log_softmax(np.concatenate(parts))


def log_softmax(logits: Rows) -> Rows:
    with np.errstate(invalid="ignore"):  # callers look for what is not finite
        shifted: Rows = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def probe_distance(
    runner: Probed, manifest: Manifest, probe: Probe, stepwise: bool = False
) -> float:
    actual = outputs_of(runner, manifest, probe.source, probe.tokens, stepwise)
    return float(np.abs(actual.ravel()[list(probe.indices)] - probe.values).mean())


def run_probe(runner: Probed, manifest: Manifest, stepwise: bool = False) -> None:
    probe = _probe_of(manifest)
    try:
        distance = probe_distance(runner, manifest, probe, stepwise)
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
