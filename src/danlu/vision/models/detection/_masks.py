"""Between the small masks that a network predicts for its boxes and masks of the whole image."""

from __future__ import annotations

from collections.abc import Sequence

import danlu
from danlu import Tensor
from danlu.nn import functional as F
from danlu.vision.ops import roi_align


def _of_class(logits: Tensor, labels: Tensor) -> Tensor:
    return logits[danlu.arange(labels.shape[0], device=labels.device), labels]


def maskrcnn_inference(x: Tensor, labels: Sequence[Tensor]) -> Sequence[Tensor]:
    """From logits (K, classes, M, M) to each image's probabilities (L, 1, M, M) for the classes that were found."""
    return _of_class(x, danlu.cat(list(labels))).sigmoid()[:, None].split([own.shape[0] for own in labels])


def project_masks_on_boxes(gt_masks: Tensor, boxes: Tensor, matched_idxs: Tensor, M: int) -> Tensor:
    """What each box sees of the mask of its object, as (L, M, M)."""
    rois = danlu.cat([matched_idxs[:, None].to(boxes.dtype), boxes], 1)
    return roi_align(gt_masks[:, None].to(boxes.dtype), rois, M)[:, 0]


def maskrcnn_loss(
    mask_logits: Tensor,
    proposals: Sequence[Tensor],
    gt_masks: Sequence[Tensor],
    gt_labels: Sequence[Tensor],
    mask_matched_idxs: Sequence[Tensor],
) -> Tensor:
    """The binary cross-entropy of each proposal's mask for the class of its object."""
    if len(mask_logits) == 0:
        return mask_logits.sum()  # zero, and still a part of the graph
    images = zip(gt_masks, proposals, mask_matched_idxs, strict=True)
    wanted = danlu.cat([project_masks_on_boxes(*image, mask_logits.shape[-1]) for image in images])
    classes = danlu.cat([labels[objects] for labels, objects in zip(gt_labels, mask_matched_idxs, strict=True)])
    return F.binary_cross_entropy_with_logits(_of_class(mask_logits, classes), wanted)


def paste_masks_in_image(masks: Tensor, boxes: Tensor, img_shape: Sequence[int], padding: int = 1) -> Tensor:
    """Stretch each mask (L, 1, M, M) over its box in an empty image. A border of `padding` zeros lets it fade out."""
    centres, halves = (boxes[:, 2:] + boxes[:, :2]) * 0.5, (boxes[:, 2:] - boxes[:, :2]) * 0.5
    halves = halves * ((masks.shape[-1] + 2 * padding) / masks.shape[-1])
    first, last = (centres - halves).long(), (centres + halves).long()
    padded, extents = F.pad(masks, [padding] * 4), (last - first + 1).clamp(min=1)
    rows, columns = (
        _stretching(first[:, 1 - dim], extents[:, 1 - dim], padded.shape[2 + dim], size).to(masks.dtype)
        for dim, size in enumerate(img_shape)
    )
    return (rows @ padded[:, 0] @ columns.mT)[:, None]


def _stretching(starts: Tensor, extents: Tensor, source: int, size: int) -> Tensor:
    """(L, size, source): the weights of linear interpolation within each box, and zeros outside it."""
    steps, extents = danlu.arange(size, device=starts.device) - starts[:, None], extents[:, None]
    points = ((steps + 0.5) * (source / extents) - 0.5).clamp(0, source - 1)
    weights = (1 - (points[..., None] - danlu.arange(source, device=starts.device)).abs()).relu()
    return weights * ((steps >= 0) & (steps < extents))[..., None]
