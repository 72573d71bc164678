"""The operators of detectors."""

from __future__ import annotations

import math
from typing import Any

import danlu
from danlu import Tensor
from danlu.onnx._importing.operators.windows import Sizes, Window
from danlu.onnx._importing.table import Number, Weight, choose, operator
from danlu.vision import ops


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most_per_class: Number = None,
    iou_threshold: Number = None,
    score_threshold: Number = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Rows of (image, class, box)."""
    first, second = boxes.split(2, -1)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    corners = danlu.cat([first.minimum(second), first.maximum(second)], -1)
    rows = [danlu.empty((0, 3), dtype=danlu.int64, device=boxes.device)]
    for image, classes in enumerate(scores):
        for label, own in enumerate(classes):
            worthy = (own > (-math.inf if score_threshold is None else score_threshold)).nonzero()[:, 0]
            kept = worthy[ops.nms(corners[image, worthy], own[worthy], iou_threshold or 0.0)]
            kept = kept[: max(0, min(most_per_class or 0, len(kept)))]
            rows.append(danlu.stack([danlu.full_like(kept, image), danlu.full_like(kept, label), kept], 1))
    return danlu.cat(rows)


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    choose("mode", mode, {"avg": None})
    shifts = {None: opset >= 16, "half_pixel": True, "output_half_pixel": False}
    aligned = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    rows = danlu.cat([images[:, None].to(boxes.dtype), boxes], 1)
    return ops.roi_align(x, rows, (output_height, output_width), spatial_scale, sampling_ratio, aligned)


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rows: Tensor, *, pooled_shape: Sizes, spatial_scale: float = 1.0) -> Tensor:
    return ops.roi_pool(x, rows, (pooled_shape[0], pooled_shape[1]), spatial_scale)


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Weight,
    offset: Tensor,
    bias: Weight | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    offset_group: int = 1,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window(x.shape[2:], kernel_shape or weight.shape[2:], strides, dilations, pads)
    if window.rank != 2 or window.before != window.after:
        raise NotImplementedError("only images with the same padding at both ends are supported.")
    if x.shape[1] != group * weight.shape[1] or offset.shape[1] != 2 * offset_group * math.prod(window.kernel):
        raise RuntimeError(f"group={group} and offset_group={offset_group} do not fit the shapes of the inputs.")
    geometry: Any = window.strides, window.before, window.dilations
    return ops.deform_conv2d(x, offset, weight, bias, geometry[0], geometry[1], geometry[2], mask)
