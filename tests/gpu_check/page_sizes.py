"""Times cross-attention on the pages that sources have, and on pages that FlashAttention takes."""

import time
from itertools import product

import numpy as np
import onnx_ir as ir

from octavo.engine.backends.cuda.graph import Buffer, DeviceGraph, Tensor
from octavo.export.operators.builder import CONTRIB, INT32, Builder

_HEADS, _HEAD_SIZE, _LONGEST_SOURCE = 12, 64, 512  # as in t5-base
_NODES, _REPLAYS = 12, 20


def measure(setup, results):
    gpu = setup.new_gpu()
    for rows, keys in product((2,) if setup.tiny else (1, 16, 128), (32, 128, 512)):
        results.attempt(f"{rows} rows, {keys} keys", _compare, setup, gpu, rows, keys)


def _compare(setup, gpu, rows, keys):
    times = {f"us_on_pages_of_{size}": _time(setup, gpu, rows, keys, size) for size in (16, 256)}
    return times | {"passed": True}


def _time(setup, gpu, rows, keys, page_size):
    """Microseconds a layer. Each has its own pages, or the device's caches would hold them."""
    width, held = _LONGEST_SOURCE // page_size, -(-keys // page_size)
    feeds = {
        "offsets": np.arange(rows + 1),
        "past": np.full(rows, keys - 1),
        "table": np.arange(width) % held + held * np.arange(rows)[:, None],
        "slots": np.full(rows, -1),
        "bounds": np.array([1, _LONGEST_SOURCE, 0]),
    }
    g, tensors, buffers = Builder(), {}, []
    offsets, past, table, slots, bounds = (g.input(n, INT32, a.shape) for n, a in feeds.items())

    def place(name, *shape):
        dtype = np.float32 if gpu.widens else np.float16
        noise = np.resize(np.random.default_rng(0).normal(0, 0.3, 2**16).astype(dtype), shape)
        buffers.append(Buffer(gpu))
        gpu.upload(buffers[-1].fit(noise.nbytes), noise)
        tensors[name] = Tensor(noise.dtype.name, shape, buffers[-1].address)
        return name, ir.DataType.FLOAT16, shape

    x = g.input(*place("queries", rows, _HEADS * _HEAD_SIZE))
    for layer in range(_NODES):
        shape = rows * held, page_size, _HEADS, _HEAD_SIZE
        pages = [g.input(*place(f"{kind}.{layer}", *shape)) for kind in ("keys", "values")]
        inputs = [x, x, x, *pages, offsets, past, table, None, None, slots, *[None] * 5, bounds]
        sizes = {"num_heads": _HEADS, "kv_num_heads": _HEADS, "scale": 1.0}
        (x,) = g.node("PagedAttention", inputs, sizes, domain=CONTRIB)
    g.output(x, *place("mixed", rows, _HEADS * _HEAD_SIZE))
    ir.save(g.model("cross"), path := setup.folder / "cross-attention.onnx")

    graph, feeds = DeviceGraph(gpu, path), {n: a.astype(np.int32) for n, a in feeds.items()}
    for _ in range(2):  # the first round captures
        started = time.perf_counter()
        for _ in range(_REPLAYS):
            graph.run(feeds, tensors, replay=True)
        gpu.wait()
        seconds = time.perf_counter() - started
    graph.attach({})
    for buffer in buffers:
        buffer.free()
    return seconds / (_NODES * _REPLAYS) * 1e6
