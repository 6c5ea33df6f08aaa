import itertools

import numpy as np
import pytest

from octavo.export.operators.linear import arrange
from octavo.export.operators.quantization import HADAMARD
from support.operators import KERNELS, normal, run
from support.problems import FORMATS, layer, weights_in

SIZES = [(1, 1, 1), (5, 63, 65), (7, 64, 64), (13, 130, 33), (151, 200, 130)]
DEEP = (20, 4500, 70)  # its inputs are taken in several passes


@pytest.mark.parametrize(
    ("form", "most"), [("v1", 0.015), ("full range", 0.015), ("bounded", 0.025), ("int4", 0.11)]
)
@pytest.mark.parametrize("size", [*SIZES, DEEP])
def test_the_body_is_close_to_the_unquantized_product(form, most, size):
    build, arrays, matrix = layer(form, *size)
    arrays["x"] -= form != "v1"  # export centres LinearV2's inputs
    expected = arrays["x"] @ matrix.T
    assert np.linalg.norm(run(build, arrays, "off") - expected) < most * np.linalg.norm(expected)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("size", SIZES)
def test_every_epilogue_agrees_with_the_body(kernels, form, size):
    for activation, gated in itertools.product(
        ["none", "relu", "gelu", "gelu_tanh", "silu"], [0, 1]
    ):
        build, arrays, _ = layer(
            form, *size, ["gain", "bias", "residual"], activation=activation, gated=gated
        )
        for name in ("x", "gain"):  # few bits, so that the rotation is exact in any order
            arrays[name] = np.rint(arrays[name] * 64) / 64
        np.testing.assert_allclose(
            run(build, arrays, kernels),
            run(build, arrays, "off"),
            atol=3e-5,
            rtol=1e-7 if form == "v1" else 4e-6,
        )


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("size", [*SIZES, DEEP])
@pytest.mark.parametrize("norm", ["rms", "layer"])
def test_every_norm_agrees_with_the_body(kernels, form, size, norm):
    build, arrays, _ = layer(form, *size, ["gain", "shift"], norm=norm)
    errors = np.abs(run(build, arrays, kernels) - run(build, arrays, "off")).max(axis=1)
    # A norm's last bit can tip one activation into its next level, and a long row has more to tip.
    assert (errors < 2e-5).mean() > (0.8 if size == DEEP else 0.98)
    assert errors.max() < 0.02


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("inputs", [130, DEEP[1]])
def test_a_row_has_the_same_bits_in_any_batch_and_on_any_path(kernels, form, inputs):
    attributes = {"norm": "layer", "activation": "gelu", "gated": 1}
    build, arrays, _ = layer(form, 200, inputs, 70, ["gain"], **attributes)
    together = run(build, arrays, "portable")
    for start, end in itertools.pairwise([0, 1, 3, 6, 10, 15, 21, 38, 200]):
        np.testing.assert_array_equal(
            run(build, arrays | {"x": arrays["x"][start:end]}, kernels), together[start:end]
        )


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("form", FORMATS)
def test_the_largest_products_do_not_saturate(kernels, form):
    """Each row meets weights that are parallel to it, with all its size in a few rotated places."""
    rng = np.random.default_rng(0)
    rotated = normal(rng, 256, 64) * (rng.random((256, 64)) < rng.random((256, 1)))
    rotated[:64], rotated[64:128] = np.tri(64), np.sign(rotated[64:128])
    x = rotated if form == "v1" else rotated @ HADAMARD / 64
    x = np.concatenate([x, -x])
    build, arrays, _ = layer(form, len(x), 64, len(x))
    arrays |= {"x": x} | weights_in(form, x)
    result = run(build, arrays, kernels)
    np.testing.assert_array_equal(result, run(build, arrays, "portable"))
    np.testing.assert_allclose(result.diagonal(), (x * x).sum(axis=1), rtol=0.05)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("form", FORMATS[1:])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_overflow_shows_in_its_own_row_alone(kernels, form, value):
    build, arrays, _ = layer(form, 3, 130, 70)
    sound = run(build, arrays, kernels)
    arrays["x"][1, 77] = value
    result = run(build, arrays, kernels)
    assert not np.isfinite(result[1]).any()
    np.testing.assert_array_equal(result[::2], sound[::2])


@pytest.mark.parametrize("kernels", KERNELS)
def test_no_pair_of_full_range_activations_saturates(kernels):
    pairs = np.array(list(itertools.product(range(-127, 128), repeat=2)), np.float32)
    x = np.insert(np.resize(pairs, (2100, 62)), [0, 0], [127, 0], axis=1)  # so that each scale is 1
    build, arrays, _ = layer("v1", len(x), 64, 1)
    weights = weights_in("v1", arrange(np.full((1, 64), 127, np.float32), gated=False))
    result = run(build, arrays | {"x": x} | weights, kernels)
    np.testing.assert_array_equal(result[:, 0], 127 * x.sum(axis=1))


@pytest.mark.parametrize("form", FORMATS)
def test_the_kernel_refuses_a_tensor_of_the_wrong_shape(form):
    build, arrays, _ = layer(form, 3, 70, 70, ["gain", "shift", "bias", "residual"])
    for name, array in arrays.items():
        with pytest.raises(Exception, match=f"{name} has the wrong shape"):
            run(build, arrays | {name: array[..., :-1].copy()}, "auto")
