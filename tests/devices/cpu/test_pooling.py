import math

import numpy as np
import pytest
from support.paths import assert_paths_agree, channels_last, normal, threads

import danlu
from danlu._ops.pooling import AveragePool, AveragePoolGradient, MaxPool, MaxPoolGradient, MaxPoolIndices

F = danlu.nn.functional
PRIMITIVES = (MaxPool, MaxPoolIndices, MaxPoolGradient, AveragePool, AveragePoolGradient)
POOLINGS = {
    "tiling max": lambda x: F.max_pool2d(x, 2, return_indices=True),
    "overlapping max": lambda x: F.max_pool2d(x, 3, (2, 1), 1, (1, 2), ceil_mode=True, return_indices=True),
    "sparse average": lambda x: F.avg_pool2d(x, 2, 3),
    "overlapping average": lambda x: F.avg_pool2d(x, 3, 2, 1, True, False),
    "adaptive average": lambda x: F.adaptive_avg_pool2d(x, (3, 7)),
    "whole average": lambda x: F.avg_pool2d(x, x.shape[2:]),
}
every_pooling = pytest.mark.parametrize("pool", POOLINGS.values(), ids=POOLINGS)
both_layouts = pytest.mark.parametrize("layout", [danlu.clone, channels_last])


@every_pooling
@both_layouts
def test_every_partial_vector_of_channels_and_of_pixels_agrees_with_numpy(pool, layout):
    for count in (*range(1, 18), 25, 29, 33, 64):
        assert_paths_agree(PRIMITIVES, pool, layout(normal(2, count, 4 + count % 2, count + 3)))


@every_pooling
@both_layouts
@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float16"])
def test_the_other_floats_agree_with_numpy(pool, layout, dtype):
    assert_paths_agree(PRIMITIVES, pool, layout(normal(2, 19, 5, 6, dtype=dtype)))


@every_pooling
@both_layouts
def test_threads_that_share_an_image_agree_with_numpy(pool, layout):
    with threads(3):
        assert_paths_agree(PRIMITIVES, pool, layout(normal(2, 70, 48, 50)))


@both_layouts
def test_lines_and_volumes_agree_with_numpy(layout):
    line, volume = layout(normal(2, 5, 40)), layout(normal(2, 5, 6, 5, 7))
    assert_paths_agree(PRIMITIVES, lambda x: F.max_pool1d(x, 5, 2, 2, 3, return_indices=True), line)
    assert_paths_agree(PRIMITIVES, lambda x: F.max_pool3d(x, (3, 2, 2), 2, 1, 2, return_indices=True), volume)
    assert_paths_agree(PRIMITIVES, lambda x: F.avg_pool3d(x, 3, (1, 2, 3), 1, True), volume)
    assert_paths_agree(PRIMITIVES, lambda x: F.adaptive_max_pool3d(x, (4, 2, 9), True), volume)


@both_layouts
def test_ties_infinities_and_nans_choose_the_same_element_as_numpy(layout):
    x = danlu.tensor(np.random.default_rng(0).choice([-math.inf] * 6 + [0, 1, 1, math.inf, math.nan], (2, 5, 8, 8)))
    for name in ("tiling max", "overlapping max"):
        assert_paths_agree(PRIMITIVES, POOLINGS[name], layout(x.float()))


def test_a_dilated_window_that_holds_only_padding_is_minus_infinity_and_passes_no_gradient():
    x = danlu.ones(1, 4, 1, requires_grad=True)
    y = F.max_pool1d(x, 2, 1, 1, 2)
    y.backward(danlu.ones_like(y))
    assert (y.flatten().tolist(), x.grad.flatten().tolist()) == ([-math.inf] * 4, [0] * 4)


def test_the_average_of_a_million_elements_stays_accurate():
    assert F.avg_pool2d(danlu.full((1, 1, 1000, 1000), 0.1), 1000).item() == pytest.approx(0.1, rel=1e-4)


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("dtype", [danlu.float32, danlu.float64, danlu.bfloat16], ids=str)
def test_short_windows_side_by_side_give_the_maxima_of_a_line(size, dtype):
    for length in (70, 2101):
        x = danlu.randn(2, 3, length, generator=danlu.Generator().manual_seed(0)).to(dtype)
        x[0, 0, 5] = float("nan")
        expected = x[..., : length - length % size].unflatten(-1, (-1, size)).amax(-1)
        assert danlu.nn.functional.max_pool1d(x, size).nan_to_num(9).equal(expected.nan_to_num(9))
