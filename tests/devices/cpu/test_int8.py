import math

import numpy as np
import pytest
from support.calls import assert_kernel_matches, has_kernel, on_kernel, on_numpy, random
from support.paths import threads

import danlu
from danlu._core.dispatch import bind
from danlu._ops.convolution import Sliding
from danlu._ops.int8 import UNBOUNDED, Dequantize, FitGrid, Int8Product, MaxPoolCodes, Quantize
from danlu._ops.int8_weights import rounded
from danlu._ops.pooling_windows import Sliding as Windows

GRID = danlu.tensor([0.03, 77.0])


def codes(*shape, seed=0):
    return danlu.tensor(np.random.default_rng(seed).integers(0, 256, shape, np.uint8))


def weights(largest, *shape):
    return danlu.tensor(np.random.default_rng(1).integers(-largest, min(largest, 127), shape, np.int8, endpoint=True))


def sliding(rank, stride=1, padding=0, dilation=1, groups=1):
    return Sliding((stride,) * rank, (padding,) * rank, (padding,) * rank, (dilation,) * rank, groups)


def assert_exact_sums(x, weight, how, zero=77.0):
    inputs = (x, weight, danlu.ones(len(weight)), None, danlu.tensor([1.0, zero]), None, None, None, None)
    for _ in range(3):  # the third call reads the packed weight
        assert_kernel_matches(Int8Product, inputs, (how, UNBOUNDED), tolerance=0)


@pytest.mark.parametrize("largest", [32, 64, 128])
def test_sums_are_exact_in_every_partial_tile(largest):
    sizes = [(1, 1, 1), (2, 7, 8), (3, 16, 9), (5, 17, 31), (7, 33, 64), (13, 40, 5), (67, 9, 24)]
    for rows, outputs, features in sizes:
        assert_exact_sums(codes(rows, features), weights(largest, outputs, features), None)


@pytest.mark.parametrize("weight", [-128, -65, -64, -33, -32, 32, 33, 64, 65, 127])
def test_the_largest_products_do_not_saturate(weight):
    x = danlu.full((9, 64), 255, dtype=danlu.uint8)
    assert_exact_sums(x, danlu.full((32, 64), weight, dtype=danlu.int8), None, zero=0.0)


def test_two_large_weights_do_not_saturate_wherever_they_lie():
    x = danlu.full((4, 16), 255, dtype=danlu.uint8)
    for first, second in [(a, b) for a in range(8) for b in range(a + 1, 9)]:
        weight = danlu.zeros(20, 16, dtype=danlu.int8)
        weight[first + second, [first, second]] = 100 if first % 2 else -100
        assert_exact_sums(x, weight, None, zero=0.0)


@pytest.mark.parametrize(
    ("x", "weight", "how"),
    [
        ((2, 3, 11, 10), (20, 3, 7, 7), sliding(2, stride=2, padding=3)),
        ((1, 16, 9, 9), (32, 16, 3, 3), sliding(2, padding=1)),
        ((2, 8, 6, 7), (5, 8, 1, 1), sliding(2, stride=2)),
        ((1, 8, 8, 8), (8, 8, 3, 2), sliding(2, padding=2, dilation=2)),
        ((2, 12, 5, 5), (57, 4, 3, 3), sliding(2, padding=1, groups=3)),
        ((2, 37, 6, 5), (37, 1, 3, 3), sliding(2, stride=2, padding=1, groups=37)),
        ((1, 32, 5, 5), (32, 1, 5, 5), sliding(2, groups=32)),
        ((1, 4, 5, 5), (8, 1, 3, 3), sliding(2, groups=4)),
        ((3, 5, 20), (6, 5, 4), Sliding((3,), (1,), (2,), (1,), 1)),
        ((2, 2, 4, 5, 6), (3, 2, 2, 3, 3), sliding(3, padding=1)),
    ],
)
def test_convolutions_are_exact(x, weight, how):
    for largest in (32, 128):
        assert_exact_sums(codes(*x), weights(largest, *weight), how)


def test_threads_and_a_transposed_weight_change_nothing():
    with threads(3):
        assert_exact_sums(codes(130, 72), weights(32, 72, 100).t(), None)


@pytest.mark.parametrize("outputs", [5, 32])
@pytest.mark.parametrize("output_grid", [None, danlu.tensor([0.05, 30.0])])
@pytest.mark.parametrize("residual", ["none", "codes", "floats"])
def test_bias_residual_and_bounds_are_applied_before_the_rounding(residual, output_grid, outputs):
    shape = (2, outputs, 4, 4)
    added = {"none": (None, None), "codes": (codes(*shape, seed=3), GRID), "floats": (random(*shape), None)}[residual]
    layer = weights(127, outputs, 6, 3, 3), random(outputs, low=-0.002, high=0.002), random(outputs, seed=1)
    inputs, params = (codes(2, 6, 4, 4), *layer, GRID, *added, None, output_grid), (sliding(2, padding=1), (-1.0, 6.0))
    ours, theirs = (run(Int8Product, inputs, params).float() for run in (on_kernel, on_numpy))
    off = (ours - theirs).abs()
    assert off.max() <= (1e-4 if output_grid is None else 1)  # a tie may fall either way
    assert off.mean() < 0.01


def test_a_sum_too_long_for_32_bits_is_still_exact():
    x, weight = danlu.full((1, 70_000), 255, dtype=danlu.uint8), danlu.full((1, 70_000), -128, dtype=danlu.int8)
    inputs = (x, weight, danlu.ones(1), None, danlu.tensor([1.0, 0.0]), None, None, None, None)
    assert not has_kernel(Int8Product, inputs, (None, UNBOUNDED))
    assert bind(Int8Product, inputs, (None, UNBOUNDED)).item() == pytest.approx(-70_000 * 255 * 128)


def test_codes_and_grids_are_numpys_at_every_length():
    for length in [*range(1, 35), 1000]:
        assert_kernel_matches(FitGrid, (random(length),))
        assert_kernel_matches(Quantize, (random(length, low=-9, high=9), GRID), (False,))
        assert_kernel_matches(Dequantize, (codes(length), GRID))
    odd = danlu.tensor([math.nan, math.inf, -math.inf, 0.5, 1.5, 1e30])
    assert on_kernel(Quantize, (odd, danlu.tensor([1.0, 3.0])), (False,)).tolist() == [0, 255, 0, 3, 5, 255]
    assert on_kernel(FitGrid, (odd,))[0].isnan()


@pytest.mark.parametrize("channels", [3, 35])
def test_pooling_of_codes_is_numpys(channels):
    for windows in Windows(2, (3, 3), (2, 2), (1, 1), (1, 1), False), Windows(2, (2, 3), (2, 2), (0, 0), (2, 1), True):
        assert_kernel_matches(MaxPoolCodes, (codes(2, channels, 9, 8), GRID), (windows,))
    assert_kernel_matches(MaxPoolCodes, (codes(2, channels, 9), GRID), (Windows(1, (2,), (2,), (0,), (1,), False),))


def test_rounded_weights_leave_room_for_sums_in_16_bits():
    weight = random(8, 32, 3, 3)
    weight[0] = 0
    steps, scale = rounded(weight, "weight", sliding(2))
    assert ((steps * scale - weight).abs() <= scale * 0.501).all()
    meeting = steps.permute(0, 2, 3, 1).reshape(8, -1, 2, 2, 2).int()
    assert 120 < max(int((sign * meeting).clamp_min(0).sum((2, 4)).max()) for sign in (1, -1)) <= 128
