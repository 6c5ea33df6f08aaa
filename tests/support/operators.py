"""Runs one operator alone, by a kernel or by its function body."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from octavo.engine.backends.cpu.library import supported_kernels
from octavo.engine.backends.sessions import ort, session_options
from octavo.export.operators.builder import Builder

KERNELS = [
    pytest.param(
        path, marks=pytest.mark.skipif(path not in supported_kernels(), reason="not on this CPU")
    )
    for path in ("avx512", "avx-vnni", "avx2", "neon", "portable")
]


def declare(g, name, array):
    return g.input(
        name, ir.DataType.from_numpy(array.dtype), [f"{name}{axis}" for axis in range(array.ndim)]
    )


def open_graph(g, kernels):
    model = ir.to_proto(g.model("test"))
    onnx.checker.check_model(model, full_check=True)
    options = session_options(kernels)
    options.enable_cpu_mem_arena = False  # so that a sanitizer sees where each output ends
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def run(build, arrays, kernels):
    """`build(g, **values)` returns one fp32 matrix."""
    g = Builder()
    result = build(g, **{name: declare(g, name, array) for name, array in arrays.items()})
    g.output(result, "result", ir.DataType.FLOAT, ["result_rows", "result_columns"])
    return open_graph(g, kernels).run(None, arrays)[0]


def run_in_place(build, arrays, kernels, bind=True):
    """`build(g, **values)` returns pages. Gives the keys and values as they are afterwards."""
    g = Builder()
    arrays = {name: array.copy() for name, array in arrays.items()}
    pages = build(g, **{name: declare(g, name, array) for name, array in arrays.items()})
    for name, value in pages._asdict().items():
        g.output(
            value, f"new_{name}", ir.DataType.from_numpy(arrays[name].dtype), arrays[name].shape
        )
    session = open_graph(g, kernels)
    binding = session.io_binding()
    for name, array in arrays.items():
        binding.bind_cpu_input(name, array)
    for name in pages._fields:
        array = arrays[name]
        place = ("cpu", 0, array.dtype.type, array.shape, array.ctypes.data) if bind else ()
        binding.bind_output(f"new_{name}", *place)
    session.run_with_iobinding(binding)
    return arrays["keys"], arrays["values"]


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)
