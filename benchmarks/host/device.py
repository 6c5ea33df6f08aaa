"""A device that takes a set time for each step, and a server over it when run as a program."""

import ctypes
import os
import time
from collections.abc import Mapping
from functools import partial

import numpy as np

from octavo.cli import serve
from octavo.cli.main import make_parser
from octavo.engine.backend import Backend, Limits
from octavo.engine.backends.devices import Device
from octavo.engine.backends.feeds import page_table, selection_feeds, token_feeds
from octavo.engine.step import Choices, Step, StepResult
from octavo.model.bundle import Bundle
from octavo.server import lifecycle

STEP_VARIABLE = "BENCH_STEP_SECONDS"
_WORDS = range(200, 8200)  # ids that are text, so that no answer ends early
_KINDS = 1021  # of made-up rows
_MOST_CANDIDATES = 16
_SET_TIMER_SLACK = 29  # from prctl.h


class SimulatedDevice(Backend):
    """It makes a step's inputs as a real backend does, with a GPU's limits, and runs no graph."""

    is_asynchronous = True

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.limits = Limits(bundle.manifest.layout.page_size, 2048, 8192)
        self._step_seconds, self._busy_seconds = float(os.environ[STEP_VARIABLE]), 0.0
        random = np.random.default_rng(0)
        shape = _KINDS, _MOST_CANDIDATES
        tokens = random.integers(_WORDS.start, _WORDS.stop, shape, np.int32)
        scores = -np.sort(random.exponential(2, shape)).astype(np.float32)
        self._tokens, self._scores = (np.hstack([each[:, :1], each]) for each in (tokens, scores))
        self._is_punctual = False

    def submit(self, step: Step) -> None:
        assert step.selection
        feeds = token_feeds(step.targets, self.limits.page_size) | selection_feeds(step.selection)
        if len(step.sources.tokens):
            token_feeds(step.sources, self.limits.page_size)
        if len(step.cross_attention.counts):
            page_table(step.cross_attention)
        self._end = time.perf_counter() + self._step_seconds
        kinds = (feeds["tokens"] + feeds["slots"])[step.rows] % _KINDS
        columns = slice(1 + step.selection.candidates)
        self._chosen = self._tokens[kinds, columns], self._scores[kinds, columns]

    def collect(self) -> StepResult:
        if not self._is_punctual:  # by default this thread would oversleep by 50 µs
            ctypes.CDLL(None).prctl(_SET_TIMER_SLACK, ctypes.c_ulong(1))
            self._is_punctual = True
        if (left := self._end - time.perf_counter()) > 0:
            time.sleep(left)
        self._busy_seconds += self._step_seconds
        tokens, scores = self._chosen
        return StepResult(Choices(tokens, scores, scores))

    def probe(self) -> None:
        pass

    def statistics(self) -> Mapping[str, float]:
        return {"gpu_busy_seconds": self._busy_seconds}


if __name__ == "__main__":
    # By its importable name, so that a replica's process can find it too.
    from benchmarks.host.device import SimulatedDevice as opener

    serve.run_server(make_parser().parse_args(), partial(lifecycle.serve, open_backend=opener))
