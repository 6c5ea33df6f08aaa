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


def pages_needed(source: Sequence[int], tokens: Sequence[int], page_size: int) -> tuple[int, int]:
    return -(-len(source) // page_size), -(-len(tokens) // page_size)


def logprobs_of(
    runner: LogitsRunner, page_size: int, source: Sequence[int], tokens: Sequence[int]
) -> NDArray[np.float32]:
    """[tokens, vocabulary]. It overwrites the cache's first pages, so nothing may hold them."""
    source_count, count = pages_needed(source, tokens, page_size)
    pages = list(range(source_count + count))
    step = Step(rows=list(range(len(tokens))))
    step.targets.tokens += tokens
    step.targets.add(len(tokens), len(tokens), pages[source_count:])
    if source:
        step.sources.tokens += source
        step.sources.add(len(source), len(source), pages[:source_count])
        step.crossings.add(len(tokens), len(source), pages[:source_count])
    logits = runner.logits(step)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def probe_distance(runner: LogitsRunner, page_size: int, probe: Probe) -> float:
    actual = logprobs_of(runner, page_size, probe.source, probe.tokens).ravel()[list(probe.indices)]
    return float(np.abs(actual - probe.values).mean())


def run_probe(runner: LogitsRunner, manifest: Manifest) -> None:
    if not (probe := manifest.probe):
        raise BundleError(f"The bundle of {manifest.name} has no probe: export it again")
    distance = probe_distance(runner, manifest.cache.page_size, probe)
    if not distance <= probe.tolerance:  # NaN fails too
        raise BundleError(
            f"{manifest.name} failed its probe: its answers are {distance:.3g} from fp32's, and "
            f"{probe.tolerance:.3g} is allowed. The bundle is damaged, or this device is at fault."
        )
