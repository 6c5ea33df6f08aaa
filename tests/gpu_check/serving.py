"""Starts a model as the server does, and decodes on the engine's own thread."""

import gc
from queue import SimpleQueue

import numpy as np

from gpu_check import models
from gpu_check.driving import open_bundle
from gpu_check.reference import Reference
from octavo.engine.backends.opening import open_backend
from octavo.engine.engine import Engine
from octavo.engine.jobs import Decoding, Job
from octavo.engine.thread import EngineThread
from octavo.server.models.loading import GPU_CACHE_SHARE

# Other parts run beside this one. The real servers of t5-small and speed take all that is free.
_MOST_CACHE_BYTES = 4 * 2**30


def check_tiny(setup, name, results):
    for folder, reference in models.tiny_bundles(setup, name, setup.folder / "serving" / name):
        results.attempt(reference.precision, _check, folder, setup.new_gpu(), reference)
        gc.collect()


def check_large(setup, name, results):
    precision = setup.precision
    source, bundle = (models.folder_of(setup, name, kind) for kind in ("checkpoint", precision))
    reference = Reference.load(source, precision, setup.torch_device)
    results.attempt(precision, _check, bundle, setup.new_gpu(), reference)


def _check(folder, gpu, reference):
    """It decodes across pages, for two equal prompts that share their pages within one step."""
    bundle = open_bundle(folder)
    manifest, options = bundle.manifest, Decoding(max_tokens=20, logprobs=True)
    ids = np.random.default_rng(1).integers(3, manifest.vocabulary_size, 380).tolist()
    source, prompt = (ids, [0]) if manifest.max_source_tokens else ([], ids)
    jobs = [Job(prompt, options, source) for _ in range(2)]

    backend = open_backend(bundle, gpu)
    budget = min(gpu.memory()[0] * GPU_CACHE_SHARE, _MOST_CACHE_BYTES)
    backend.reserve(pages := int(budget // manifest.layout.page_bytes))
    backend.probe()
    engine, updates = Engine(backend), SimpleQueue()
    thread = EngineThread([engine], lambda batch: list(map(updates.put, batch)), updates.put)
    thread.submit(engine, jobs)
    thread.start()
    ended = []
    for _ in jobs:
        ended.append(update := updates.get())
        if error := update if isinstance(update, Exception) else update.error:
            raise error
    thread.stop(10)
    replays, shared = backend.statistics()["gpu_graph_replay"], ended[1].cached_tokens
    backend.close()
    record = reference.judge({update.job: update.outputs[0] for update in ended})
    passed = bool(record["passed"] and replays and shared)
    return record | {"replays": replays, "shared_tokens": shared, "pages": pages, "passed": passed}
