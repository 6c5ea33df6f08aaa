"""Random shapes and damaged indices. A kernel must refuse them or stay inside its tensors.

Here a crash fails the test. Under `make sanitize`, so does any read or write out of bounds.
"""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from octavo.export.operators.attention import packed_attention
from octavo.export.operators.builder import FLOAT
from octavo.export.operators.norm import norm_rows
from octavo.export.operators.select import add_selection
from octavo.export.operators.token_ranges import narrow_allowed
from octavo.model.spec import Heads
from support.operators import KERNELS, normal, run, run_in_place
from support.problems import FORMATS, PAGES, copy, inputs, layer, paged, write

EDGES = [-(2**31), -1, 0, 1, 3, PAGES - 1, PAGES, 16, 17, 128, 129, PAGES * 16, 2**31 - 1]
FLOATS = [np.nan, np.inf, -np.inf, 3e38, -1, 0, 1e-45]
all_heads = st.builds(
    lambda kv, group, half, cap: Heads(kv * group, kv, 2 * half, 0.3, cap),
    *(st.integers(1, most) for most in (3, 8, 40)),
    st.sampled_from([None, 2.0]),
)
all_sequences = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 98)), min_size=1, max_size=5)


def damaged(data, arrays):
    """Up to two changes, each of one value or of one axis's size."""
    arrays = {name: array.copy() for name, array in arrays.items()}
    for name in data.draw(st.lists(st.sampled_from(sorted(arrays)), max_size=2)):
        array = arrays[name]
        if array.size and array.dtype != np.uint8 and data.draw(st.booleans()):
            value = data.draw(st.sampled_from(FLOATS if array.dtype.kind == "f" else EDGES))
            with np.errstate(over="ignore"):
                array.flat[data.draw(st.integers(0, array.size - 1))] = value
        else:
            shape, axis = list(array.shape), data.draw(st.integers(0, array.ndim - 1))
            shape[axis] = max(0, shape[axis] + data.draw(st.sampled_from([-999, -1, 1])))
            arrays[name] = np.resize(array, shape).copy()
    return arrays


def linear_case(data):
    sizes = (data.draw(st.integers(1, most)) for most in (160, 1200, 200))
    extras = data.draw(st.sets(st.sampled_from(["gain", "shift", "bias", "residual"])))
    attributes = {
        "norm": data.draw(st.sampled_from(["none", "rms", "layer"])),
        "activation": data.draw(st.sampled_from(["none", "gelu", "silu"])),
        "gated": data.draw(st.integers(0, 1)),
    }
    return run, *layer(data.draw(st.sampled_from(FORMATS)), *sizes, sorted(extras), **attributes)[
        :2
    ]


def norm_case(data):
    rng, rows, width = np.random.default_rng(0), *(data.draw(st.integers(1, 70)) for _ in range(2))
    gain, shift = normal(rng, 2, width)
    arrays = {"x": normal(rng, rows, width), "gain": gain, "shift": shift}
    return run, partial(norm_rows, kind="layer", epsilon=1e-5), arrays


def attention_case(kind):
    def draw(data):
        heads, window = data.draw(all_heads), data.draw(st.sampled_from([None, 1, 17]))
        extras = sorted(data.draw(st.sets(st.sampled_from(["rotation", "bias"]))))
        dtype = data.draw(st.sampled_from([np.float16, np.float32]))
        arrays = inputs(heads, data.draw(all_sequences), extras, dtype)

        def packed(g, projected, offsets, rotation=None, bias=None, **_):
            return packed_attention(
                g, heads, projected, offsets, rotation, bias, causal=causal, window=window
            )

        if kind == "copy":
            copies = np.array([[0, PAGES - 1, 16], [PAGES - 2, 1, 3]], np.int32)
            pages = {name: arrays[name] for name in ("keys", "values")}
            return run_in_place, copy(heads), pages | {"copies": copies}
        if kind == "write":
            if data.draw(st.booleans()):  # whole pages, up to the last one
                arrays["slots"] = np.arange(-len(arrays["slots"]), 0, dtype=np.int32) + PAGES * 16
            return run_in_place, write(heads, dtype), arrays
        causal = data.draw(st.booleans())
        if kind == "packed":  # damage to the others would never reach it
            arrays = {name: arrays[name] for name in ("projected", "offsets", *extras)}
        return (
            run,
            packed if kind == "packed" else paged(heads, causal=causal, window=window),
            arrays,
        )

    return draw


def select_case(data):
    rows, size = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 70))
    rng = np.random.default_rng(size)
    pairs = np.stack([np.arange(rows), rng.integers(0, size, rows)], axis=1).astype(np.int32)
    arrays = {
        "logits": normal(rng, rows, size),
        "allowed": rng.integers(0, 2, (1, size), np.uint8),
        "settings": rng.choice(np.float32([0, 0.5, 1, 2]), (rows, 8)),
        "penalized": pairs,
        "banned": pairs,
        "biased": pairs,
        "biases": normal(rng, rows, 2),
        "candidates": np.array([data.draw(st.integers(1, size))]),
    }

    def build(g, logits, **_):  # the operator takes its other inputs by name
        add_selection(g, logits, size)
        return g.Identity(logits)

    return run, build, arrays


def ranges_case(data):
    rows, size = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 70))
    rng = np.random.default_rng(size)
    arrays = {
        "logits": normal(rng, rows, size),
        "allowed": rng.integers(0, 2, (data.draw(st.sampled_from([1, rows])), size), np.uint8),
        "ranges": rng.integers(0, size + 1, (rows, 4), np.int32),
    }

    def build(g, logits, allowed, **_):
        return g.Cast(narrow_allowed(g, logits, allowed, size), to=FLOAT)

    return run, build, arrays


CASES = {"linear": linear_case, "norm": norm_case, "select": select_case, "ranges": ranges_case} | {
    kind: attention_case(kind) for kind in ("paged", "packed", "write", "copy")
}


@pytest.mark.slow
@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("operator", CASES)
def test_a_kernel_runs_or_refuses(kernels, operator):
    endings = Counter()

    @settings(max_examples=120)
    @given(st.data())
    def attempt(data):
        runner, build, arrays = CASES[operator](data)
        try:
            runner(build, damaged(data, arrays), kernels)
            endings["ran"] += 1
        except (InvalidArgument, RuntimeError) as error:
            assert "while running" in str(error)
            endings["refused"] += 1

    attempt()
    assert min(endings["ran"], endings["refused"]) >= 10
