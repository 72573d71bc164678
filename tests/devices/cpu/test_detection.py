import pytest
from support.compare import assert_same
from support.detection_cases import ROIS, random_boxes
from support.layouts import private, strided
from support.paths import assert_paths_agree, channels_last, insisting, normal, rules_replaced, threads

import danlu
from danlu._ops.deformable import DeformedConvolution, DeformedPatches, DeformedScatter, DeformedSlopes
from danlu._ops.regions import RegionAverage, RegionMax, RegionScatter, RegionSpread
from danlu._ops.suppression import Suppress
from danlu.vision import ops

REGIONS = [RegionAverage, RegionSpread, RegionMax, RegionScatter]
DEFORMED = [DeformedConvolution, DeformedPatches, DeformedScatter, DeformedSlopes]
BOXES = danlu.tensor([*ROIS, [1, 12, 9, 4, 2], [0, 4, 4, 4, 4], [1, -70, -2, 60, 9]])
POOLINGS = {  # with the channels that make one of the result
    "roi_align": (lambda x, boxes: ops.roi_align(x, boxes, (3, 2), 0.5), 1),
    "aligned": (lambda x, boxes: ops.roi_align(x, boxes, 3, 0.5, 2, aligned=True), 1),
    "one bin": (lambda x, boxes: ops.roi_align(x, boxes, 1, 0.5, 1), 1),
    "roi_pool": (lambda x, boxes: ops.roi_pool(x, boxes, (3, 4), 0.5), 1),
    "ps_roi_align": (lambda x, boxes: ops.ps_roi_align(x, boxes, (2, 3), 0.5, 2), 6),
    "ps_roi_pool": (lambda x, boxes: ops.ps_roi_pool(x, boxes, (2, 3), 0.5), 6),
}
every_pooling = pytest.mark.parametrize(("pool", "sets"), POOLINGS.values(), ids=POOLINGS)


@every_pooling
@pytest.mark.parametrize("layout", [danlu.clone, channels_last])
def test_pooling_agrees_with_numpy_for_every_width_of_block(pool, sets, layout):
    for channels in (1, 2, 5, 16, 37, 70):
        assert_paths_agree(REGIONS, lambda x: pool(x, BOXES[:-1]), layout(normal(2, channels * sets, 7, 9)))


@every_pooling
def test_pooling_agrees_with_numpy_on_other_layouts_dtypes_and_thin_maps(pool, sets):
    for x in (
        private(normal(2, 17 * sets, 7, 9)),
        strided(normal(2, 3 * sets, 7, 9)),
        normal(2, 19 * sets, 7, 9, dtype="float64"),
        normal(2, 3 * sets, 7, 9, dtype="bfloat16"),
        normal(3, 20 * sets, 1, 1),
        channels_last(normal(2, 4 * sets, 5, 1)),
    ):
        assert_paths_agree(REGIONS, lambda x: pool(x, BOXES), x)


@every_pooling
def test_pooling_gives_the_same_bits_on_any_number_of_threads(pool, sets):
    x, found = normal(1, 40 * sets, 12, 13).requires_grad_(), []
    for count in (1, 3):
        with threads(count):
            y = pool(x, [danlu.tensor(random_boxes(700, extent=26))])
            found.append([y, *danlu.autograd.grad(y, x, channels_last(y.detach()))])
    assert_same(*found, tolerance=0)


@every_pooling
def test_an_absurdly_large_box_ends_quickly_with_finite_values(pool, sets):
    assert pool(normal(1, sets, 5, 5), danlu.tensor([[0, -1e30, -1e9, 1e12, 1e30]])).isfinite().all()


@every_pooling
@pytest.mark.parametrize("rule", [insisting, lambda rule: lambda call: None], ids=["native", "numpy"])
def test_a_box_of_no_image_or_of_nan_is_named(pool, sets, rule):
    with rules_replaced(REGIONS, rule):
        with pytest.raises(IndexError, match="box 1 belongs to none of the 2 images"):
            pool(normal(2, sets, 5, 5), danlu.tensor([[1, 0, 0, 1, 1], [2, 0, 0, 1, 1.0]]))
        with pytest.raises(RuntimeError, match="box 0 holds NaN"):
            pool(normal(2, sets, 5, 5), danlu.tensor([[0, 0, danlu.nan, 1, 1]]))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("count", [1, 7, 17, 400])
def test_suppression_agrees_with_numpy(dtype, count):
    boxes, scores = danlu.tensor(random_boxes(count)).to(getattr(danlu, dtype)), normal(count, dtype=dtype).round()
    scores[count // 2] = danlu.nan

    def results():
        groups = danlu.arange(count, dtype=danlu.int32) % 3 * 10**9
        return [(ops.nms(strided(boxes), scores, t), ops.batched_nms(boxes, scores, groups, t)) for t in (-1, 0.2, 0.6)]

    with rules_replaced([Suppress], insisting):
        native = results()
    with rules_replaced([Suppress], lambda rule: lambda call: None):
        assert_same(native, results())


@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "sets", "dtype"),
    [
        (1, 1, 1, 1, "float32"),
        (35, 19, 1, 1, "float32"),
        (36, 10, 2, 3, "float32"),
        (6, 6, 6, 2, "float32"),
        (20, 7, 1, 2, "float64"),
        (8, 6, 1, 1, "bfloat16"),
    ],
)
@pytest.mark.parametrize("layout", [danlu.clone, private])
def test_deformable_convolution_agrees_with_numpy(channels, outputs, groups, sets, dtype, layout):
    def convolve(x, offset, weight, bias=None, mask=None):
        return ops.deform_conv2d(x, offset, weight, bias, (1, 2), (1, 2), (2, 1), mask)

    x, offset, mask = (
        layout(2 * normal(2, *shape, dtype=dtype)) for shape in ((channels, 9, 8), (12 * sets, 7, 6), (6 * sets, 7, 6))
    )
    weight, bias = normal(outputs, channels // groups, 3, 2, dtype=dtype), normal(outputs, dtype=dtype)
    assert_paths_agree(DEFORMED, convolve, x, offset, weight, bias, mask)
    assert_paths_agree(DEFORMED, convolve, x, offset, weight)


def test_deformable_convolution_agrees_with_numpy_on_threads():
    with threads(3):
        inputs = normal(2, 40, 20, 19), normal(2, 18, 18, 17), normal(24, 40, 3, 3)
        assert_paths_agree(DEFORMED, ops.deform_conv2d, *inputs)
