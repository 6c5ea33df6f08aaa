import itertools

import numpy as np
import pytest

from octavo.export.operators.linear import arrange, quantize
from support.operators import KERNELS, run
from support.problems import layer

SIZES = [(1, 1, 1), (5, 63, 65), (7, 64, 64), (13, 130, 33), (151, 200, 130)]


@pytest.mark.parametrize("size", SIZES)
def test_the_body_is_close_to_the_unquantized_product(size):
    build, arrays, matrix = layer(*size)
    expected = arrays["x"] @ matrix.T
    assert np.linalg.norm(run(build, arrays, "off") - expected) < 0.015 * np.linalg.norm(expected)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("size", SIZES)
def test_every_epilogue_agrees_with_the_body(kernels, size):
    for activation, gated in itertools.product(
        ["none", "relu", "gelu", "gelu_tanh", "silu"], [0, 1]
    ):
        build, arrays, _ = layer(
            *size, ["gain", "bias", "residual"], activation=activation, gated=gated
        )
        np.testing.assert_allclose(
            run(build, arrays, kernels), run(build, arrays, "off"), atol=3e-5
        )


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("norm", ["rms", "layer"])
def test_every_norm_agrees_with_the_body(kernels, size, norm):
    build, arrays, _ = layer(*size, ["gain", "shift"], norm=norm)
    errors = np.abs(run(build, arrays, kernels) - run(build, arrays, "off")).max(axis=1)
    # A norm's last bit can tip one activation into the next of its 255 levels.
    assert (errors < 2e-5).mean() > 0.98
    assert errors.max() < 0.02


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_row_has_the_same_bits_in_any_batch_and_on_any_path(kernels):
    build, arrays, _ = layer(40, 130, 70, ["gain"], norm="layer", activation="gelu", gated=1)
    together = run(build, arrays, "portable")
    for rows in (slice(0, 1), slice(3, 8), slice(9, 40)):
        np.testing.assert_array_equal(
            run(build, arrays | {"x": arrays["x"][rows]}, kernels), together[rows]
        )


@pytest.mark.parametrize("kernels", KERNELS)
def test_the_largest_products_do_not_saturate(kernels):
    build, arrays, _ = layer(3, 128, 2)
    weight, scales = quantize(arrange(np.array([[1] * 128, [-1] * 128], np.float32), gated=False))
    x = np.array([[1] * 128, [-1] * 128, [0] * 128], np.float32)
    result = run(build, arrays | {"x": x, "weight": weight.copy(), "scales": scales}, kernels)
    np.testing.assert_allclose(result, [[128, -128], [-128, 128], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize("kernels", KERNELS)
def test_no_pair_of_activations_saturates(kernels):
    pairs = np.array(list(itertools.product(range(-127, 128), repeat=2)), np.float32)
    x = np.insert(np.resize(pairs, (2100, 62)), [0, 0], [127, 0], axis=1)  # so that each scale is 1
    build, arrays, _ = layer(len(x), 64, 1)
    weight, scales = quantize(arrange(np.full((1, 64), 127, np.float32), gated=False))
    result = run(build, arrays | {"x": x, "weight": weight.copy(), "scales": scales}, kernels)
    np.testing.assert_array_equal(result[:, 0], 127 * x.sum(axis=1))


@pytest.mark.parametrize("name", ["x", "weight", "scales", "gain", "shift", "bias", "residual"])
def test_the_kernel_refuses_a_tensor_of_the_wrong_shape(name):
    build, arrays, _ = layer(3, 70, 70, ["gain", "shift", "bias", "residual"])
    with pytest.raises(Exception, match=f"{name} has the wrong shape"):
        run(build, arrays | {name: arrays[name][..., :-1].copy()}, "auto")
