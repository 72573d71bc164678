import numpy as np
import pytest
from support import detection_cases
from support.compare import assert_same
from support.detection_cases import ROIS
from support.paths import normal

import danlu
import danlu.vision.ops
from danlu.autograd import gradcheck, gradgradcheck
from danlu.vision import ops

CASES = detection_cases.operator_cases(danlu, danlu.vision)
POOLINGS = [ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool]


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_torchvisions(name):
    with np.load(detection_cases.RECORDED) as recorded:
        np.testing.assert_allclose(detection_cases.digest(danlu, CASES[name]), recorded[name], rtol=1e-4, atol=2e-5)


def leaves(*shapes):
    return [normal(*shape, dtype="float64").requires_grad_() for shape in shapes]


@pytest.mark.parametrize("pool", POOLINGS)
def test_pooling_has_first_and_second_derivatives(pool):
    boxes = danlu.tensor([[0, 0.3, 0.2, 2.4, 2.2], [0, -2, 1, 1.6, 2.9]])

    def function(x):
        return pool(x, boxes, (2, 1)) ** 2

    assert gradcheck(function, leaves((1, 2, 4, 4)))
    assert gradgradcheck(function, leaves((1, 2, 4, 4)))


def test_deformable_convolution_has_first_and_second_derivatives():
    def function(x, offset, weight, bias, mask):
        return ops.deform_conv2d(x, offset, weight, bias, mask=mask)

    inputs = leaves((1, 2, 2, 3), (1, 4, 2, 2), (2, 1, 1, 2), (2,), (1, 2, 2, 2))
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)
    total = function(*inputs).square().sum()
    assert_same(danlu.autograd.grad(total, inputs, create_graph=True), danlu.autograd.grad(total, inputs))


def test_without_offsets_a_deformable_convolution_is_a_plain_one():
    x, weight = normal(2, 6, 7, 8), normal(4, 3, 3, 3)
    plain = danlu.nn.functional.conv2d(x, weight, None, 2, 1, 1, 2)
    assert_same(ops.deform_conv2d(x, danlu.zeros(2, 18, 4, 4), weight, stride=2, padding=1), plain)


@pytest.mark.parametrize("pool", POOLINGS)
def test_no_boxes_give_an_empty_result_and_a_gradient_of_zeros(pool):
    (x,) = leaves((2, 4, 3, 3))
    y = pool(x, [danlu.zeros(0, 4)] * 2, 2)
    y.sum().backward()
    assert (len(y), y.shape[2:]) == (0, (2, 2))
    assert x.grad.count_nonzero() == 0


def test_empty_inputs_give_empty_results():
    none = danlu.zeros(0, 4)
    assert ops.nms(none, none[:, 0], 0.5).dtype is danlu.int64
    assert ops.box_iou(none, danlu.ones(3, 4)).shape == (0, 3)
    assert ops.complete_box_iou_loss(none, none, "mean") == 0
    x = danlu.zeros(0, 2, 4, 4, requires_grad=True)
    ops.DeformConv2d(2, 3, 3)(x, danlu.zeros(0, 18, 2, 2)).sum().backward()
    assert x.grad.shape == x.shape


@pytest.mark.parametrize("pool", POOLINGS)
def test_pooling_works_on_meta_and_under_vmap(pool):
    x, boxes = normal(3, 2, 4, 7, 9), danlu.tensor(ROIS)
    each = danlu.stack([pool(one, boxes, 2) for one in x])
    assert pool(x[0].to("meta"), boxes.to("meta"), 2).shape == each.shape[1:]
    assert_same(danlu.vmap(lambda one: pool(one, boxes, 2))(x), each)


def test_autocast_may_mix_the_dtypes_of_a_deformable_convolution():
    x, layer, offsets = normal(1, 2, 5, 5), ops.DeformConv2d(2, 3, 3), danlu.nn.Conv2d(2, 18, 3)
    with danlu.autocast("cpu"):
        offset = offsets(x)
        y = layer(x, offset)
    assert_same(y, layer(x, offset.float()))


def test_suppression_compares_with_the_exact_threshold():
    boxes, scores = danlu.tensor([[0, 0, 10, 10], [0, 0, 10, 1.0], [0, 0, 5, 10]]), danlu.tensor([3, 2, 1.0])
    assert ops.nms(boxes, scores, 0.1).tolist() == [0]  # float32's 0.1 is a little larger
    assert ops.nms(boxes, scores, 0.5).tolist() == [0, 1, 2]


def test_rotated_boxes_that_share_edges_overlap_exactly():
    boxes = danlu.tensor([[0, 0, 4, 2, 0], [0, 0, 2, 4, 90], [2, 0, 4, 2, 180], [4, 0, 4, 2, 0], [0, 0, 0, 0, 0.0]])
    assert_same(ops.box_iou(boxes[:1], boxes, "cxcywhr"), danlu.tensor([[1, 1, 1 / 3, 0, 0]]))


def test_early_checkpoints_of_a_pyramid_and_those_of_batch_norm_load():
    source, target = (ops.FeaturePyramidNetwork([2, 3], 4) for _ in range(2))
    target.load_state_dict(
        {key.replace(".0.w", ".w").replace(".0.b", ".b"): x for key, x in source.state_dict().items()}
    )
    assert_same(list(target.parameters()), list(source.parameters()))
    frozen, norm = ops.FrozenBatchNorm2d(3), detection_cases.filled(danlu, danlu.nn.BatchNorm2d(3)).eval()
    frozen.load_state_dict(norm.state_dict())
    assert_same(frozen(normal(2, 3, 4, 4)), norm(normal(2, 3, 4, 4)))


X, WEIGHT, FOUR = danlu.ones(1, 4, 5, 5), danlu.ones(2, 4, 3, 3), danlu.ones(2, 4)
OFFSET = danlu.ones(1, 18, 3, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.roi_align(X, FOUR, 2), AssertionError, r"roi_align: .*\(image, x1, y1, x2, y2\).*\(2, 4\)"),
        (lambda: ops.roi_align(X, [FOUR[0]], 2), AssertionError, r"those of 0 are \(4,\)"),
        (lambda: ops.roi_pool(X[0], [FOUR], 2), RuntimeError, r"roi_pool: the input must be \(N, C, H, W\)"),
        (lambda: ops.roi_pool(X, [FOUR], 0), RuntimeError, "output_size must be"),
        (lambda: ops.roi_pool(X.long(), [FOUR], 1), NotImplementedError, "takes float tensors"),
        (lambda: ops.ps_roi_pool(X, [FOUR], 3), RuntimeError, "a multiple of 9 channels, but has 4"),
        (lambda: ops.nms(FOUR, FOUR[0], 0.5), RuntimeError, "nms: scores needs one entry for each of 2 boxes"),
        (lambda: ops.nms(FOUR.tolist(), FOUR[0], 0.5), TypeError, "boxes must be a tensor, not a list"),
        (lambda: ops.deform_conv2d(X, OFFSET[:, 1:], WEIGHT), RuntimeError, r"must be \(1, 18 \* offset groups, 3, 3"),
        (lambda: ops.deform_conv2d(X, OFFSET, WEIGHT, mask=OFFSET), RuntimeError, r"mask must be \(1, 9, 3, 3\)"),
        (lambda: ops.deform_conv2d(X, OFFSET, WEIGHT[:, :3]), RuntimeError, "same groups"),
        (lambda: ops.deform_conv2d(X, OFFSET.double(), WEIGHT), RuntimeError, "the offset is torch.float64"),
        (lambda: ops.box_convert(FOUR, "xyxy", "yxyx"), ValueError, "one of xyxy"),
        (lambda: ops.box_convert(FOUR, "xyxy", "xywhr"), NotImplementedError, "upright"),
        (lambda: ops.box_iou(FOUR, X), ValueError, r"are \(\.\.\., 4\)"),
        (lambda: ops.distance_box_iou_loss(FOUR, FOUR, "max"), ValueError, "reduction"),
        (lambda: ops.sigmoid_focal_loss(X, X, alpha=2), ValueError, "alpha"),
        (lambda: ops.stochastic_depth(X, 0.5, "column"), ValueError, "mode"),
        (lambda: ops.drop_block2d(X, 0.5, 2), ValueError, "odd"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
