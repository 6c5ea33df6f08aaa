"""Runs bundles on hollow_cuda.c, and prints what the CUDA provider did with them."""

import ctypes
import json
import sys
from pathlib import Path

from gpu_check.driving import Driver, WatchedGpu, encode_random
from octavo.engine.backends.cuda.modes import modes_of
from octavo.model.manifest import read_manifest


def counter(name):
    return ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), f"hollow_{name}")


def observe(folder, mode):
    gpu = WatchedGpu(0)
    if not (folder / "decoder.onnx").exists():
        encode_random(folder, gpu, mode)
        return {"on_cpu": gpu.on_cpu, "illegal": counter("illegal").value}
    driver = Driver(folder, gpu, mode, cache_tokens=2**22)
    for name in ("illegal", "replays", "largest_copy"):
        counter(name).value = 0
    driver.mixed_crowd()
    driver.add(9, max_tokens=9)
    for _ in range(3):
        counter("uploads").value = counter("downloads").value = 0
        driver.engine.step()
    driver.backend.close()
    layout = driver.manifest.layout
    return {
        "on_cpu": gpu.on_cpu,
        "copies_in_a_decode_step": [counter("uploads").value, counter("downloads").value],
        "cache_tensor_bytes": driver.backend.pages * layout.page_bytes // (2 * layout.layers),
    } | {name: counter(name).value for name in ("illegal", "replays", "largest_copy")}


if __name__ == "__main__":
    folders = map(Path, sys.argv[1:])
    each = ((folder, mode) for folder in folders for mode in modes_of(read_manifest(folder)))
    print(json.dumps({f"{folder}: {mode}": observe(folder, mode) for folder, mode in each}))
