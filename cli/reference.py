"""The fp32 model's answers on sample text, which every bundle is measured against."""

import math
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import numpy as np

from octavo.cli.emulation import EmulatedGpu
from octavo.model.errors import CheckpointError
from octavo.model.manifest import Manifest, Probe
from octavo.server.engine.engine import Engine
from octavo.server.engine.jobs import Decoding, Job
from octavo.server.engine.scheduler import Limits
from octavo.server.runtime.cpu_runner import CpuRunner
from octavo.server.runtime.cuda.runner import CudaRunner
from octavo.server.runtime.probe import logprobs_of, probe_distance
from octavo.server.text.prompts import Prompts

_PAGES = 256
_INPUT_TOKENS = 64
_NEW_TOKENS = 24
_PROBE_TOKENS = 16
_PROBE_CANDIDATES = 4
# Another device may round in another way, so a probe allows a few times what export saw.
_PROBE_MARGIN = 3
_LEAST_TOLERANCE = 0.01


class Reference:
    """A sample is a line and the fp32 model's own greedy answer to it."""

    def __init__(
        self, folder: Path, manifest: Manifest, scratch: Path, on_progress: Callable[[float], None]
    ) -> None:
        prompts = Prompts(folder, manifest)
        self._allowed = prompts.allowed_tokens()
        runner = CpuRunner(folder, manifest, _PAGES, self._allowed)
        page_size = manifest.cache.page_size
        samples = _answer(runner, prompts, manifest)
        # On disk, so that the fp32 model and the one to be measured are never in memory together.
        self._samples = {scratch / f"{number}.npy": sample for number, sample in enumerate(samples)}
        for done, (path, (source, tokens)) in enumerate(self._samples.items()):
            on_progress(done / len(samples))
            logprobs = logprobs_of(runner, page_size, source, tokens)
            if not np.isfinite(logprobs).all():
                raise CheckpointError("The model's fp32 outputs are not finite")
            np.save(path, logprobs)

        source, tokens = (part[:_PROBE_TOKENS] for part in samples[0])
        logprobs = logprobs_of(runner, page_size, source, tokens)
        best = np.argsort(-logprobs, axis=1)[:, :_PROBE_CANDIDATES]
        indices = (best + np.arange(len(tokens))[:, None] * logprobs.shape[1]).ravel()
        self._probe = Probe(
            source=tuple(source),
            tokens=tuple(tokens),
            indices=indices.tolist(),
            values=logprobs.ravel()[indices].tolist(),
            tolerance=_LEAST_TOLERANCE,
        )
        self.sealed = manifest.model_copy(update={"probe": self._probe, "divergence": 0.0})

    def measure(
        self, folder: Path, manifest: Manifest, on_progress: Callable[[float], None]
    ) -> tuple[Manifest, float]:
        """The manifest with its probe and its divergence, and the largest value held in 16 bits.

        A bundle whose outputs are not finite gets neither.
        """
        gpu = EmulatedGpu()
        runner: CpuRunner | CudaRunner
        if manifest.device == "cpu":
            runner = CpuRunner(folder, manifest, _PAGES, self._allowed)
        else:
            runner = CudaRunner(folder, manifest, self._allowed, gpu, fused=False, replays=False)
            runner.reserve(_PAGES * 16 // manifest.cache.page_size)
        page_size = manifest.cache.page_size
        divergences = []
        for done, (path, (source, tokens)) in enumerate(self._samples.items()):
            on_progress(done / len(self._samples))
            expected, actual = np.load(path), logprobs_of(runner, page_size, source, tokens)
            divergences.append((np.exp(expected) * (expected - actual)).sum(axis=1))
        divergence = max(float(np.concatenate(divergences).mean()), 0.0)
        if not math.isfinite(divergence):
            return manifest, gpu.peak
        distance = probe_distance(runner, page_size, self._probe)
        probe = self._probe.model_copy(
            update={"tolerance": _LEAST_TOLERANCE + _PROBE_MARGIN * distance}
        )
        return manifest.model_copy(update={"probe": probe, "divergence": divergence}), gpu.peak


def _answer(
    runner: CpuRunner, prompts: Prompts, manifest: Manifest
) -> list[tuple[list[int], list[int]]]:
    """Each sample's source, and the tokens that its decoder is fed."""
    generation = manifest.generation
    half = manifest.context_length // 2
    room = min(_INPUT_TOKENS, manifest.max_source_tokens or half)
    decoding = Decoding(
        max_tokens=min(_NEW_TOKENS, half),
        end_tokens=frozenset(generation.end_tokens),
        forced_first_token=generation.forced_first_token if manifest.max_source_tokens else None,
    )
    engine = Engine(runner, _PAGES, Limits(manifest.cache.page_size))
    answers: dict[Job, list[int]] = {}
    for line in files("octavo.cli").joinpath("sample_text.txt").read_text("utf-8").splitlines():
        ids = prompts.encode("sample", line, room, truncate=True)
        start = generation.start_token
        job = (
            Job([start], decoding, ids)
            if manifest.max_source_tokens and start is not None
            else Job(ids, decoding)
        )
        engine.add(job)
        answers[job] = []
    while engine.is_busy:
        answers.update((update.job, update.outputs[0].tokens) for update in engine.step())
    return [(job.source, job.prompt + tokens[:-1]) for job, tokens in answers.items()]
