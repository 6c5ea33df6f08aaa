import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octavo.export.operators.attention import packed_attention
from octavo.model.spec import Heads
from support.operators import KERNELS, run, run_in_place
from support.problems import PAGES, copy, inputs, paged, write

all_heads = st.builds(
    lambda kv, group, size, cap: Heads(kv * group, kv, size, size**-0.5, cap),
    st.integers(1, 3),
    st.sampled_from([1, 2, 3, 7]),
    st.sampled_from([2, 10, 16, 38, 64, 80]),
    st.sampled_from([None, None, 0.7, 5.0]),
)
# The queries of each sequence, and the keys that it has besides.
all_sequences = st.lists(st.tuples(st.integers(1, 30), st.integers(0, 90)), min_size=1, max_size=4)
all_extras = st.sets(st.sampled_from(["rotation", "bias"]))
all_types = st.sampled_from([np.float16, np.float32])


@pytest.mark.parametrize("kernels", KERNELS)
@settings(max_examples=40)
@given(
    all_heads,
    all_sequences,
    all_extras,
    all_types,
    st.booleans(),
    st.sampled_from([None, 1, 8, 33]),
)
def test_paged_attention_agrees_with_its_body(
    kernels, heads, sequences, extras, dtype, causal, window
):
    build, arrays = (
        paged(heads, causal=causal, window=window),
        inputs(heads, sequences, extras, dtype),
    )
    result = run(build, arrays, kernels)
    np.testing.assert_allclose(result, run(build, arrays, "off"), atol=1e-5)
    np.testing.assert_array_equal(result, run(build, arrays, "portable"))


@pytest.mark.parametrize("kernels", KERNELS)
@settings(max_examples=25)
@given(all_heads, all_sequences, all_extras, st.booleans(), st.sampled_from([None, 1, 4, 17]))
def test_packed_attention_agrees_with_its_body(kernels, heads, sequences, extras, causal, window):
    def build(g, projected, offsets, rotation=None, bias=None, **_):
        return packed_attention(
            g, heads, projected, offsets, rotation, bias, causal=causal, window=window
        )

    arrays = inputs(heads, sequences, extras)
    result = run(build, arrays, kernels)
    np.testing.assert_allclose(result, run(build, arrays, "off"), atol=1e-5)
    np.testing.assert_array_equal(result, run(build, arrays, "portable"))


@pytest.mark.parametrize("kernels", KERNELS)
@settings(max_examples=25)
@given(all_heads, all_sequences, all_extras, all_types, st.booleans())
def test_writing_agrees_with_its_body(kernels, heads, sequences, extras, dtype, in_order):
    arrays = inputs(heads, sequences, extras, dtype)
    if in_order:  # as a prompt's are, which fills whole pages
        arrays["slots"] = np.arange(len(arrays["slots"]), dtype=np.int32) + 13
    arrays["projected"][0, -2:] = 1e6, 3e-7  # too large for fp16, and subnormal in it
    actual, expected = (
        run_in_place(write(heads, dtype), arrays, path) for path in (kernels, "off")
    )
    for name, new, reference in zip(("keys", "values"), actual, expected, strict=True):
        np.testing.assert_array_equal(new, reference)
        assert np.isfinite(new).all()
        assert (new != arrays[name]).any()


@pytest.mark.parametrize("kernels", [*KERNELS, "off"])
def test_a_copy_moves_the_filled_slots_and_touches_no_other_page(kernels):
    heads = Heads(2, 2, 10, 1.0)
    arrays = inputs(heads, [(1, 0)]) | {"copies": np.array([[3, 0, 5], [3, 1, 16]], np.int32)}
    keys, values = run_in_place(copy(heads), arrays, kernels)
    for source, target, filled in arrays["copies"]:
        np.testing.assert_array_equal(keys[target, ..., :filled], keys[source, ..., :filled])
        np.testing.assert_array_equal(values[target, :, :filled], values[source, :, :filled])
    np.testing.assert_array_equal(keys[2:], arrays["keys"][2:])
    np.testing.assert_array_equal(values[2:], arrays["values"][2:])


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("window", [None, 20])
def test_a_query_has_the_same_bits_in_a_prompt_as_when_decoded(kernels, window):
    heads = Heads(4, 2, 24, 0.2)
    build, arrays = paged(heads, causal=True, window=window), inputs(heads, [(50, 20)], ["bias"])
    whole = run(build, arrays, kernels)
    for token in (0, 11, 12, 29, 49):
        alone = {
            "projected": arrays["projected"][token : token + 1],
            "offsets": np.array([0, 1], np.int32),
            "lengths": np.array([21 + token], np.int32),
        }
        np.testing.assert_array_equal(run(build, arrays | alone, kernels)[0], whole[token])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("table", [[0, PAGES]], "page is outside"),
        ("table", [[-1, 0]], "page is outside"),
        ("table", [[0]], "longer than its page table"),
        ("lengths", [2], "too few keys"),
        ("offsets", [0, 4], "offsets must rise"),
        ("offsets", [1, 3], "offsets must rise"),
        ("slots", [0, 1, PAGES * 16], "slot is outside"),
        ("slots", [0, -1, 2], "slot is outside"),
        ("copies", [[0, PAGES, 1]], "page is outside"),
        ("copies", [[0, 1, 17]], "larger than a page"),
    ],
)
def test_kernels_check_every_index(name, value, message):
    heads = Heads(1, 1, 4, 1.0)
    arrays = inputs(heads, [(3, 20)]) | {name: np.array(value, np.int32)}
    in_place = {"slots": write(heads), "copies": copy(heads)}.get(name)
    with pytest.raises(Exception, match=message):
        run_in_place(in_place, arrays, "auto") if in_place else run(
            paged(heads, causal=True), arrays, "auto"
        )


def test_a_write_that_would_be_lost_is_refused():
    heads = Heads(1, 1, 4, 1.0)
    with pytest.raises(Exception, match="written in place"):
        run_in_place(write(heads), inputs(heads, [(3, 0)]), "auto", bind=False)
