"""Boxes: their areas and overlaps, and choosing among them. Unless a format is named, a box is (x1, y1, x2, y2)."""

from __future__ import annotations

from collections.abc import Sequence

import danlu
from danlu._core.dispatch import bind_several
from danlu._core.tensor import Tensor
from danlu._ops.suppression import Suppress
from danlu.vision.ops._box_formats import ROTATED, UPRIGHT, box_convert, check
from danlu.vision.ops._overlaps import Overlap, rotated_iou, widened
from danlu.vision.ops._utils import errors_named, require_tensors

__all__ = [
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "distance_box_iou",
    "generalized_box_iou",
    "masks_to_boxes",
    "nms",
    "remove_small_boxes",
]


def _survivors(boxes: Tensor, scores: Tensor, groups: Tensor | None, threshold: float) -> Tensor:
    require_tensors(boxes=boxes, scores=scores)
    if boxes.numel() == 0 and scores.numel() == 0:
        return boxes.new_empty(0, dtype=danlu.int64)
    positions, count = bind_several(Suppress, (boxes, scores, groups, float(threshold)))
    return positions[: count.item()]


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The positions of the boxes (N, 4) that remain, best first, when each that remains removes the worse ones whose
    IoU with it exceeds `iou_threshold`. Among equal scores the earlier box is the better."""
    with errors_named("nms"):
        return _survivors(boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` in which a box removes only those with the same number in `idxs` (N,), such as a class."""
    with errors_named("batched_nms"):
        require_tensors(idxs=idxs)
        groups = idxs.unique(return_inverse=True)[1] if idxs.is_floating_point() else idxs
        return _survivors(boxes, scores, groups, iou_threshold)


def remove_small_boxes(boxes: Tensor, min_size: float) -> Tensor:
    """The positions of the boxes (N, 4) whose width and height both reach `min_size`."""
    check("remove_small_boxes", boxes, "xyxy")
    large = (boxes[..., 2] - boxes[..., 0] >= min_size) & (boxes[..., 3] - boxes[..., 1] >= min_size)
    positions: Tensor = large.nonzero()[:, 0]
    return positions


def clip_boxes_to_image(boxes: Tensor, size: Sequence[int]) -> Tensor:
    """Move every corner into an image of `size` (height, width)."""
    height, width = size
    return danlu.stack([boxes[..., 0::2].clamp(0, width), boxes[..., 1::2].clamp(0, height)], -1).reshape(boxes.shape)


def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """The areas of upright boxes (..., 4)."""
    check("box_area", boxes, fmt, UPRIGHT)
    a, b, c, d = widened(boxes).unbind(-1)
    area: Tensor = (c - a) * (d - b) if fmt == "xyxy" else c * d
    return area


def _all_pairs(name: str, boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> tuple[Overlap, Tensor, Tensor]:
    """The overlap of each of the first boxes with each of the second, their IoU, and their union."""
    for boxes in (boxes1, boxes2):
        check(name, boxes, fmt)
    first, second = (box_convert(widened(x), fmt, "xyxy") for x in (boxes1, boxes2))
    overlap = Overlap(first.unsqueeze(-2), second.unsqueeze(-3))
    shared, union = overlap.areas(touching_counts=True)
    return overlap, shared / union, union


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """Intersection over union of all pairs: (..., N, K) and (..., M, K) give (..., N, M). `fmt` may be rotated."""
    if fmt not in ROTATED:
        return _all_pairs("box_iou", boxes1, boxes2, fmt)[1]
    for boxes in (boxes1, boxes2):
        check("box_iou", boxes, fmt)
    first, second = box_convert(boxes1.double(), fmt, "xyxyxyxy"), box_convert(boxes2.double(), fmt, "cxcywhr")
    iou = rotated_iou(first.unsqueeze(-2), second.unsqueeze(-3))
    return iou.to(danlu.promote_types(boxes1.dtype, danlu.float32))


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """`box_iou`, less the share of the box round both that neither covers (Rezatofighi et al., 2019)."""
    overlap, iou, union = _all_pairs("generalized_box_iou", boxes1, boxes2)
    width, height = overlap.hull()
    hull = width.clamp(min=0) * height.clamp(min=0)
    return iou - (hull - union) / hull


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`box_iou`, less the squared distance of the centres over that across the box round both (Zheng et al., 2020)."""
    overlap, iou, _ = _all_pairs("distance_box_iou", boxes1, boxes2)
    return iou - overlap.distance(eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`distance_box_iou`, less a penalty for different ratios of width to height."""
    overlap, iou, _ = _all_pairs("complete_box_iou", boxes1, boxes2)
    return iou - overlap.distance(eps) - overlap.aspect(iou, eps)


def masks_to_boxes(masks: Tensor) -> Tensor:
    """The first and the last column and row in which each mask (N, H, W) is set, as float32. Zeros for an empty one."""
    if masks.numel() == 0:
        return masks.new_zeros((0, 4), dtype=danlu.float32)
    if masks.ndim != 3:
        raise ValueError(f"masks_to_boxes: the masks must be (N, H, W), not {tuple(masks.shape)}.")
    present = masks != 0
    lines = present.any(1).byte(), present.any(2).byte()
    firsts, lasts = [line.argmax(1) for line in lines], [line.shape[1] - 1 - line.flip(1).argmax(1) for line in lines]
    return (danlu.stack(firsts + lasts, 1) * lines[0].amax(1, keepdim=True)).float()
