"""Runs beside onnxruntime-gpu, over hollow_cuda.c, and prints what it saw as JSON."""

import ctypes
import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from gpu_check.driving import Driver, WatchedGpu, encode_random, open_bundle
from octavo.engine.backends.cuda.modes import modes_of
from octavo.engine.backends.opening import open_backend
from octavo.engine.jobs import Decoding, Job
from octavo.model.errors import BundleError
from octavo.model.manifest import Probe, read_manifest

HOLLOW = ctypes.CDLL("libcuda.so.1")
LONG_CONTEXT = 7000


class Trace:
    def __init__(self):
        self._file = tempfile.NamedTemporaryFile("r")  # noqa: SIM115  (it lasts as the process does)
        HOLLOW.hollow_log(self._file.name.encode())

    def of(self, work):
        self._file.read()
        work()
        counts, sizes, kernels, replaying = Counter(), Counter(), {}, False
        for what, *names, size in map(str.split, self._file):
            replaying = what == "replay" or (replaying and what != "replayed")
            counts[what] += 1
            sizes[what] += int(size)
            if what == "launch":
                counts["launch outside a replay"] += not replaying
                kernels.setdefault(names[0], []).append(int(size))
        return {"counts": counts, "bytes": sizes, "kernels": kernels}


class AllowsAll:
    def __init__(self, size):
        self.mask = b"\1" * size

    def accept(self, token):
        pass


def steps(trace, folder):
    """A decode step of each kind, in the fastest mode, once it has been captured."""
    driver = Driver(folder, WatchedGpu(0), modes_of(manifest := read_manifest(folder))[0], 2**17)

    def decode(rows, length=8, masked=False, **options):
        for _ in range(rows - masked):
            driver.add(length, seed=1, max_tokens=50, **options)
        if masked:
            source, constraint = (
                [3] * bool(manifest.max_source_tokens),
                AllowsAll(manifest.vocabulary_size),
            )
            driver.engine.add(Job([0], Decoding(max_tokens=50), source, constraint=constraint))
        for _ in range(5 + length // driver.backend.limits.step_tokens):
            driver.engine.step()
        seen = trace.of(driver.engine.step)
        for job in list(driver.engine.jobs):
            driver.engine.cancel(job)
        return seen

    seen = {
        "greedy at 1": decode(1),
        "greedy at 256": decode(256),
        "sampled at 256": decode(256, temperature=0.8, top_k=5000, top_p=0.95),
        "one grammar among 256": decode(256, masked=True),
        "penalized at 256": decode(256, 24, repetition_penalty=1.2, min_tokens=50),
        "biased at 256": decode(256, frequency_penalty=0.5, logit_bias=((5, 1.0),)),
        "4 beams at 64": decode(64, num_beams=4),
    }
    if manifest.context_length > LONG_CONTEXT:
        seen["greedy after 7,000 tokens"] = decode(1, LONG_CONTEXT)
    driver.add(128, max_tokens=1)
    seen["a prompt of 128"] = trace.of(driver.engine.step)
    driver.add(128, max_tokens=1, scored_tokens=127 * (not manifest.max_source_tokens))
    seen["scoring 128"] = trace.of(driver.engine.step)
    driver.backend.close()
    return seen


def speech_steps(trace, folder):
    driver, seen = Driver(folder, WatchedGpu(0), modes_of(read_manifest(folder))[0]), {}
    for name, rows, temperature in (("greedy at 1", 1, 0), ("sampled at 64", 63, 0.8)):
        for _ in range(rows):
            driver.add(8, seed=1, max_tokens=30, temperature=temperature)
        for _ in range(4):
            driver.engine.step()
        seen[name] = trace.of(driver.engine.step)
    for _ in range(2):  # the first also makes its buffers larger
        driver.add(8, max_tokens=1)
        seen["a window"] = trace.of(driver.engine.step)
    driver.backend.close()
    return seen


def start(trace, folder):
    """Opens it as the server does, and gives the memory that is taken before there is a cache."""
    gpu = WatchedGpu(0)
    free, _ = gpu.memory()
    backend = open_backend(_passing_any_probe(folder), gpu)
    return {
        "bytes": free - gpu.memory()[0],
        "replays": backend.statistics()["gpu_graph_replay"],
        "cudnn_attention": os.environ.get("ORT_ENABLE_CUDNN_FLASH_ATTENTION"),
    }


def poisoned_start(trace, folder):
    gpu = WatchedGpu(0)
    ctypes.c_int.in_dll(HOLLOW, "hollow_poisoned").value = 1
    try:
        open_backend(_passing_any_probe(folder), gpu)
    except BundleError as error:
        return str(error)


def round_trip(trace, folder):
    """Whether more bytes than the staging memory holds come back, in one copy and in many."""
    gpu, sent = (
        WatchedGpu(0),
        np.random.default_rng(0).integers(256, size=50_000_001, dtype=np.uint8),
    )
    address, results = gpu.allocate(sent.nbytes), []
    for size in (sent.nbytes, 3_000_001):
        for start in range(0, sent.nbytes, size):
            gpu.upload(address + start, sent[start : start + size])
        gpu.download(address, received := np.zeros_like(sent))
        results.append(bool((received == sent).all()))
        sent = sent[::-1].copy()
    return results


def modes(trace, folder):
    """Every graph of every mode. Anything that would spoil a capture raises."""
    return {str(mode): _mode(trace, folder, mode) for mode in modes_of(read_manifest(folder))}


def _mode(trace, folder, mode):
    gpu = WatchedGpu(0)
    if read_manifest(folder).task:
        encode_random(folder, gpu, mode)
        return {"on_cpu": gpu.on_cpu}
    driver = Driver(folder, gpu, mode, cache_tokens=2**22)
    crowd = trace.of(driver.mixed_crowd)
    driver.add(9, max_tokens=9)
    *_, decode = (trace.of(driver.engine.step) for _ in range(3))
    driver.backend.close()
    layout = driver.manifest.layout
    return {
        "on_cpu": gpu.on_cpu,
        "decode": decode["counts"],
        "largest_copy": max(crowd["kernels"].get("copy", [0])),
        "cache_tensor_bytes": driver.backend.pages * layout.page_bytes // (2 * layout.layers),
    }


def _passing_any_probe(folder):
    """Kernels compute nothing here."""
    manifest = read_manifest(folder)
    source = [3] * bool(manifest.max_source_tokens)
    probe = Probe(source=source, tokens=[3, 4], indices=[0], values=[0], tolerance=1e9)
    return open_bundle(folder, manifest.model_copy(update={"probe": probe}))


if __name__ == "__main__":
    known = steps, speech_steps, start, poisoned_start, round_trip, modes
    observe = {each.__name__: each for each in known}[sys.argv[1]]
    trace = Trace()
    print(json.dumps([observe(trace, Path(folder)) for folder in sys.argv[2:]]))
