"""Between the small masks that a network predicts for its boxes and masks of the whole image."""

from __future__ import annotations

from collections.abc import Sequence

import danlu
from danlu import Tensor
from danlu.nn import functional as F
from danlu.vision.ops import roi_align


def _of_class(logits: Tensor, labels: Tensor) -> Tensor:
    return logits[danlu.arange(len(labels), device=labels.device), labels]


def maskrcnn_inference(x: Tensor, labels: Sequence[Tensor]) -> Sequence[Tensor]:
    """From logits (K, classes, M, M) to each image's probabilities (L, 1, M, M) for the classes that were found."""
    return _of_class(x, danlu.cat(list(labels))).sigmoid()[:, None].split([len(own) for own in labels])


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
    height, width = img_shape
    centres, halves = (boxes[:, 2:] + boxes[:, :2]) * 0.5, (boxes[:, 2:] - boxes[:, :2]) * 0.5
    halves = halves * ((masks.shape[-1] + 2 * padding) / masks.shape[-1])
    corners = danlu.cat([centres - halves, centres + halves], 1).long().tolist()

    def pasted(mask: Tensor, left: int, top: int, right: int, bottom: int) -> Tensor:
        rows, columns = max(bottom - top + 1, 1), max(right - left + 1, 1)
        if left >= width or top >= height or left + columns <= 0 or top + rows <= 0:
            return mask.new_zeros(1, height, width)
        stretched = F.interpolate(mask[None], (rows, columns), mode="bilinear")[0]
        return F.pad(stretched, (left, width - left - columns, top, height - top - rows))  # negative padding crops

    images = [pasted(mask, *box) for mask, box in zip(F.pad(masks, [padding] * 4), corners, strict=True)]
    return danlu.stack(images) if images else masks.new_zeros(0, 1, height, width)
