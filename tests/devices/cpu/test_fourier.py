import math

import numpy as np
import pytest
from support.paths import insisting, normal, rules_replaced, threads

import danlu
from danlu import fft
from danlu._ops.fourier import ComplexFourier, InverseRealFourier, RealFourier

TRANSFORMS = [ComplexFourier, RealFourier, InverseRealFourier]


def assert_near(found, expected, dtype):
    assert found.shape == expected.shape
    assert np.linalg.norm(found.numpy() - expected) <= 4 * np.finfo(dtype).eps * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("dim", [0, 1])
def test_every_mix_of_radices_is_exact_to_rounding(dim, dtype):
    with threads(3), rules_replaced(TRANSFORMS, insisting):
        for n in [*range(1, 41), 97, 251, 400, 512, 2 * 3 * 5 * 7 * 11, 8192]:
            shape = (n, 19) if dim == 0 else (19, n)
            x, y = (normal(*shape, dtype=dtype, seed=seed) for seed in (0, 1))
            z = danlu.complex(x, y)
            for name, signal in (("fft", z), ("ifft", z), ("fft", x), ("ifft", x), ("rfft", x), ("irfft", z)):
                expected = getattr(np.fft, name)(signal.numpy() + np.zeros(shape), n, dim)
                assert_near(getattr(fft, name)(signal, n, dim), expected, dtype)


@pytest.mark.parametrize("n", [257, 2**17])
def test_lengths_that_the_kernel_declines_are_still_transformed(n):
    x = normal(2, n)
    assert_near(fft.rfft(x), np.fft.rfft(x.double().numpy()), "float32")


@pytest.mark.parametrize("n", [30, 31])
def test_a_line_is_untouched_by_its_neighbours(n):
    x = normal(5, n)
    alone = fft.rfft(x[2:3])
    x[1], x[3] = math.nan, 1e30
    assert danlu.equal(fft.rfft(x)[2:3], alone)


@pytest.mark.parametrize("n", [6, 7, 8, 400])
def test_the_real_ends_of_a_spectrum_have_the_angles_of_real_numbers(n):
    spectra = fft.rfft(normal(40, n))
    ends = spectra[:, [0, -1] if n % 2 == 0 else [0]]
    assert danlu.equal(ends.angle(), ends.real.angle())
