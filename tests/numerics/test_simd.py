import numpy as np
import pytest

from scalable_pot._numerics.jit import kernel
from scalable_pot._numerics.simd import add_lanes, dot, load_doubles, padded_zeros


@kernel
def squares_and_more(x, y):
    difference = abs(load_doubles(x, 1, 2) - load_doubles(y, 0, 1))
    return add_lanes(difference * difference + difference)


@kernel
def product(x, y):
    return dot(x, 1, y, 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float64_vectors_round_as_numpy_does_in_a_fixed_order(dtype):
    random = np.random.default_rng(0)
    for _ in range(50):
        x, y = random.normal(size=(2, 11)).astype(dtype), random.normal(size=(1, 9))
        difference = abs(x[1, 2:10] - y[0, 1:])
        sums = difference * difference + difference
        for half in 4, 2, 1:
            sums = sums[:half] + sums[half:]
        assert squares_and_more(x, y) == sums[0]


@pytest.mark.parametrize("width", [1, 16, 17, 50])
def test_dot_of_padded_rows(width):
    x, y = padded_zeros(3, width), padded_zeros(3, width)
    x[:, :width], y[:, :width] = np.random.default_rng(0).integers(-9, 9, (2, 3, width))
    assert product(x, y) == x[1] @ y[2]
    assert x.ctypes.data % 64 == x.strides[0] % 64 == 0
