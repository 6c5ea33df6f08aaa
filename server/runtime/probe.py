"""Reads a model's own log-probabilities, to hold a bundle to its fp32 answers."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from octavo.model.errors import BundleError
from octavo.model.manifest import Manifest, Probe
from octavo.server.engine.step import Step


class LogitsRunner(Protocol):
    def logits(self, step: Step) -> NDArray[np.float32]: ...


def probe_pages(manifest: Manifest) -> int:
    probe, size = _probe_of(manifest), manifest.cache.page_size
    return -(-len(probe.source) // size) + -(-len(probe.tokens) // size)


def logprobs_of(
    runner: LogitsRunner,
    page_size: int,
    source: Sequence[int],
    tokens: Sequence[int],
    stepwise: bool = False,
) -> NDArray[np.float32]:
    """[tokens, vocabulary]. It overwrites the cache's first pages, so nothing may hold them."""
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
    logits = np.concatenate(parts)
    with np.errstate(invalid="ignore"):  # callers look for what is not finite
        logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def probe_distance(
    runner: LogitsRunner, page_size: int, probe: Probe, stepwise: bool = False
) -> float:
    actual = logprobs_of(runner, page_size, probe.source, probe.tokens, stepwise)
    return float(np.abs(actual.ravel()[list(probe.indices)] - probe.values).mean())


def run_probe(runner: LogitsRunner, manifest: Manifest, stepwise: bool = False) -> None:
    probe = _probe_of(manifest)
    distance = probe_distance(runner, manifest.cache.page_size, probe, stepwise)
    if not distance <= probe.tolerance:  # NaN fails too
        raise BundleError(
            f"{manifest.name} failed its probe: its answers are {distance:.3g} from fp32's, and "
            f"{probe.tolerance:.3g} is allowed. The bundle is damaged, or this device is at fault."
        )


def _probe_of(manifest: Manifest) -> Probe:
    if not manifest.probe:
        raise BundleError(f"The bundle of {manifest.name} has no probe: export it again")
    return manifest.probe
