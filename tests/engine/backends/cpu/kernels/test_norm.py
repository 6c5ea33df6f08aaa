import numpy as np
import pytest

from octavo.export.operators.norm import norm_rows
from support.operators import KERNELS, normal, run


def problem(kind, rows, width):
    rng = np.random.default_rng(width)
    arrays = {"x": normal(rng, rows, width) + 3, "gain": normal(rng, width)}
    arrays |= {"shift": normal(rng, width)} if kind == "layer" else {}
    return lambda g, x, gain, shift=None: norm_rows(g, x, gain, shift, kind, 1e-5), arrays


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("kind", ["rms", "layer"])
@pytest.mark.parametrize("size", [(1, 1), (3, 15), (33, 64), (70, 211)])
def test_the_kernel_agrees_with_its_body_and_with_every_other_path(kernels, kind, size):
    result = run(*problem(kind, *size), kernels)
    np.testing.assert_allclose(result, run(*problem(kind, *size), "off"), atol=1e-5)
    np.testing.assert_array_equal(result, run(*problem(kind, *size), "portable"))


@pytest.mark.parametrize("name", ["gain", "shift"])
def test_the_kernel_refuses_a_tensor_of_the_wrong_shape(name):
    build, arrays = problem("layer", 2, 20)
    with pytest.raises(Exception, match=f"{name} has the wrong shape"):
        run(build, arrays | {name: arrays[name][:-1].copy()}, "auto")
