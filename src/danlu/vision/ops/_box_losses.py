"""Losses between each box (..., 4) and its partner, which keep a gradient where the two do not overlap."""

from __future__ import annotations

from danlu._core.tensor import Tensor
from danlu.vision.ops._box_formats import check
from danlu.vision.ops._overlaps import Overlap
from danlu.vision.ops._utils import reduced


def _paired(name: str, boxes1: Tensor, boxes2: Tensor, eps: float) -> tuple[Overlap, Tensor, Tensor]:
    for boxes in (boxes1, boxes2):
        check(name, boxes, "xyxy")
    overlap = Overlap(*(x if x.is_floating_point() else x.float() for x in (boxes1, boxes2)))
    shared, union = overlap.areas(touching_counts=False)
    return overlap, shared / (union + eps), union


def _reduced(name: str, losses: Tensor, reduction: str) -> Tensor:
    """The mean over no boxes is 0."""
    return reduced(name, losses, "sum" if reduction == "mean" and losses.numel() == 0 else reduction)


def generalized_box_iou_loss(boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
    """1 - generalized IoU."""
    overlap, iou, union = _paired("generalized_box_iou_loss", boxes1, boxes2, eps)
    width, height = overlap.hull()
    hull = width * height
    return _reduced("generalized_box_iou_loss", 1 - iou + (hull - union) / (hull + eps), reduction)


def distance_box_iou_loss(boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
    """1 - distance IoU."""
    overlap, iou, _ = _paired("distance_box_iou_loss", boxes1, boxes2, eps)
    return _reduced("distance_box_iou_loss", 1 - iou + overlap.distance(eps), reduction)


def complete_box_iou_loss(boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
    """1 - complete IoU."""
    overlap, iou, _ = _paired("complete_box_iou_loss", boxes1, boxes2, eps)
    return _reduced("complete_box_iou_loss", 1 - iou + overlap.distance(eps) + overlap.aspect(iou, eps), reduction)
