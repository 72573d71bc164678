import pytest
from support.calls import assert_kernel_matches, random
from support.compare import assert_same
from support.paths import assert_paths_agree, channels_last, normal, threads

import danlu
from danlu._ops.resampling import Resample
from danlu._ops.warping import NearestPoints, SamplePoints

F = danlu.nn.functional
RESIZINGS = {
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "sparse nearest": lambda x: F.interpolate(x, (2, 3)),
    "bilinear": lambda x: F.interpolate(x, scale_factor=(0.7, 2.3), mode="bilinear"),
    "one axis": lambda x: F.interpolate(x, (9, x.size(3)), mode="bilinear"),
    "unchanged": lambda x: F.interpolate(x, x.shape[2:]),
    "antialiased": lambda x: F.interpolate(x, (3, 2), mode="bicubic", antialias=True),
}
every_resizing = pytest.mark.parametrize("resize", RESIZINGS.values(), ids=RESIZINGS)
both_layouts = pytest.mark.parametrize("layout", [danlu.clone, channels_last])


@every_resizing
@both_layouts
def test_every_partial_vector_agrees_with_numpy(resize, layout):
    for count in (*range(1, 18), 35):
        assert_paths_agree([Resample], resize, layout(normal(1, count, 5, count + 1)))


@every_resizing
@both_layouts
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_the_other_floats_agree_with_numpy(resize, layout, dtype):
    assert_paths_agree([Resample], resize, layout(normal(2, 19, 5, 11, dtype=dtype)))


@both_layouts
@pytest.mark.parametrize("shape", [(1, 2, 150, 170), (13, 9, 20, 21)])
def test_threads_agree_with_numpy(layout, shape):
    with threads(3):
        assert_paths_agree([Resample], RESIZINGS["bilinear"], layout(normal(*shape)))


@both_layouts
def test_lines_and_volumes_agree_with_numpy(layout):
    assert_paths_agree([Resample], lambda x: F.interpolate(x, 17, mode="linear"), layout(normal(2, 3, 40)))
    assert_paths_agree(
        [Resample], lambda x: F.interpolate(x, (7, 3, 9), mode="trilinear"), layout(normal(2, 3, 4, 5, 6))
    )


@pytest.mark.parametrize("channels", [0, 1, 3, 37])
@pytest.mark.parametrize("dtype", [danlu.float32, danlu.float64], ids=str)
@pytest.mark.parametrize("primitive", [SamplePoints, NearestPoints])
@pytest.mark.parametrize("align_corners", [None, False, True])
def test_points_are_sampled_as_on_arrays_inside_and_outside(channels, dtype, primitive, align_corners):
    grid = random(3, 41, 29, 2, dtype=dtype, low=-3, high=9 if align_corners is None else 3)
    grid[0, 0, :4, 0] = danlu.tensor([float("nan"), float("inf"), -1e30, -1])
    with threads(3):
        assert_kernel_matches(primitive, (random(3, channels, 5, 7, dtype=dtype), grid), (align_corners,))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_sampling_without_gradients_gives_what_it_does_with_them(padding, align_corners):
    image, grid = random(2, 3, 5, 7), random(2, 4, 6, 2, low=-2, high=2)
    plain = F.grid_sample(image, grid, "bilinear", padding, align_corners)
    assert plain.is_contiguous()
    assert_same(plain, F.grid_sample(image.requires_grad_(), grid, "bilinear", padding, align_corners).detach())
