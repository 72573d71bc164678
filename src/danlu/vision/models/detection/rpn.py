"""The first stage of Faster R-CNN (Ren et al., 2015): which anchors hold an object, and where exactly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.nn import functional as F
from danlu.vision import ops
from danlu.vision.models.detection._targets import Target
from danlu.vision.models.detection._utils import (
    BalancedPositiveNegativeSampler,
    BoxCoder,
    Matcher,
    positions,
    regression_loss,
    suppress,
)
from danlu.vision.models.detection.anchor_utils import AnchorGenerator
from danlu.vision.models.detection.image_list import ImageList
from danlu.vision.ops._utils import rename_layers

__all__ = ["AnchorGenerator", "RPNHead", "RegionProposalNetwork", "concat_box_prediction_layers"]


class RPNHead(nn.Module):
    """For each feature map, a logit (N, A, H, W) and a box's code (N, 4 A, H, W) for each of its A anchors."""

    _version = 2

    def __init__(self, in_channels: int, num_anchors: int, conv_depth: int = 1) -> None:
        super().__init__()
        self.conv = nn.Sequential(
            *(ops.Conv2dNormActivation(in_channels, in_channels, norm_layer=None) for _ in range(conv_depth))
        )
        self.cls_logits, self.bbox_pred = (nn.Conv2d(in_channels, num_anchors * count, 1) for count in (1, 4))
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.01) if parameter.ndim > 1 else nn.init.zeros_(parameter)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        rename_layers(state_dict, prefix, {"conv": "conv.0.0"})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def forward(self, x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        hidden = [self.conv(level) for level in x]
        return [self.cls_logits(level) for level in hidden], [self.bbox_pred(level) for level in hidden]


def concat_box_prediction_layers(box_cls: Sequence[Tensor], box_regression: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """A head's outputs with a row for each anchor of each image, in the order of `AnchorGenerator`."""

    def as_rows(levels: Sequence[Tensor], width: int) -> Tensor:
        return danlu.cat([x.permute(0, 2, 3, 1).contiguous().flatten(1) for x in levels], 1).reshape(-1, width)

    return as_rows(box_cls, 4 * box_cls[0].shape[1] // box_regression[0].shape[1]), as_rows(box_regression, 4)


class RegionProposalNetwork(nn.Module):
    """Proposes boxes for each image, and in training also gives `loss_objectness` and `loss_rpn_box_reg`.

    `pre_nms_top_n` (for each map) and `post_nms_top_n` (for each image) are counts under "training" and "testing".
    """

    def __init__(
        self,
        anchor_generator: AnchorGenerator,
        head: nn.Module,
        fg_iou_thresh: float,
        bg_iou_thresh: float,
        batch_size_per_image: int,
        positive_fraction: float,
        pre_nms_top_n: dict[str, int],
        post_nms_top_n: dict[str, int],
        nms_thresh: float,
        score_thresh: float = 0.0,
    ) -> None:
        super().__init__()
        self.anchor_generator, self.head = anchor_generator, head
        self.box_coder, self.box_similarity = BoxCoder((1.0,) * 4), ops.box_iou
        self.proposal_matcher = Matcher(fg_iou_thresh, bg_iou_thresh, allow_low_quality_matches=True)
        self.fg_bg_sampler = BalancedPositiveNegativeSampler(batch_size_per_image, positive_fraction)
        self._pre_nms_top_n, self._post_nms_top_n = pre_nms_top_n, post_nms_top_n
        self.nms_thresh, self.score_thresh, self.min_size = nms_thresh, score_thresh, 1e-3

    def pre_nms_top_n(self) -> int:
        return self._pre_nms_top_n["training" if self.training else "testing"]

    def post_nms_top_n(self) -> int:
        return self._post_nms_top_n["training" if self.training else "testing"]

    def assign_targets_to_anchors(
        self, anchors: Sequence[Tensor], targets: Sequence[Target]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """For each image, each anchor's label (object 1, background 0, ignored -1) and the box of its object."""
        labels, boxes = [], []
        for own, target in zip(anchors, targets, strict=True):
            if len(objects := target["boxes"]):
                matches = self.proposal_matcher(self.box_similarity(objects, own))
                labels.append((matches.clamp(max=0) + 1).float())  # the two codes of no match become 0 and -1
                boxes.append(objects[matches.clamp(min=0)])
            else:
                labels.append(own.new_zeros(len(own), dtype=danlu.float32))
                boxes.append(danlu.zeros_like(own))
        return labels, boxes

    def filter_proposals(
        self,
        proposals: Tensor,
        objectness: Tensor,
        image_shapes: Sequence[Sequence[int]],
        num_anchors_per_level: Sequence[int],
    ) -> tuple[list[Tensor], list[Tensor]]:
        """From all boxes (N, A, 4) and their logits to each image's best boxes and their probabilities."""
        logits, best, start = objectness.detach().reshape(proposals.shape[:2]), [], 0
        for count in num_anchors_per_level:
            best.append(logits[:, start : start + count].topk(min(count, self.pre_nms_top_n())).indices + start)
            start += count
        levels = danlu.cat([danlu.full_like(places[0], number) for number, places in enumerate(best)])
        kept_boxes, kept_scores = [], []
        for image, (places, shape) in enumerate(zip(danlu.cat(best, 1), image_shapes, strict=True)):
            boxes, scores = ops.clip_boxes_to_image(proposals[image][places], shape), logits[image][places].sigmoid()
            kept = suppress(boxes, scores, levels, scores >= self.score_thresh, self.min_size, self.nms_thresh)
            kept = kept[: self.post_nms_top_n()]
            kept_boxes.append(boxes[kept])
            kept_scores.append(scores[kept])
        return kept_boxes, kept_scores

    def compute_loss(
        self,
        objectness: Tensor,
        pred_bbox_deltas: Tensor,
        labels: Sequence[Tensor],
        regression_targets: Sequence[Tensor],
    ) -> tuple[Tensor, Tensor]:
        """The losses of the logits and of the codes, over a sample of the anchors."""
        objects, background = (positions(danlu.cat(masks)) for masks in self.fg_bg_sampler(labels))
        sample = danlu.cat([objects, background])
        logits, wanted = objectness.flatten()[sample], danlu.cat(list(regression_targets))[objects]
        found = F.binary_cross_entropy_with_logits(logits, danlu.cat(list(labels))[sample]).to(labels[0].dtype)
        return found, regression_loss(pred_bbox_deltas[objects], wanted, len(sample))

    def forward(
        self, images: ImageList, features: Mapping[str, Tensor], targets: Sequence[Target] | None = None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        maps = list(features.values())
        logits_by_level, codes_by_level = self.head(maps)
        anchors, counts = self.anchor_generator(images, maps), [level.shape[1:].numel() for level in logits_by_level]
        if sum(counts) != len(anchors[0]):
            raise RuntimeError(
                f"The RPN's head predicts {logits_by_level[0].shape[1]} anchors at each place, but the maps have "
                f"{self.anchor_generator.num_anchors_per_location()}. Give each the same number of sizes and ratios."
            )
        logits, codes = concat_box_prediction_layers(logits_by_level, codes_by_level)
        moved = self.box_coder.decode(codes.detach(), anchors).reshape(len(anchors), -1, 4)
        proposals, _ = self.filter_proposals(moved, logits, images.image_sizes, counts)
        if not self.training:
            return proposals, {}
        if targets is None:
            raise ValueError("In training, the region proposal network needs targets.")
        labels, objects = self.assign_targets_to_anchors(anchors, targets)
        losses = self.compute_loss(logits, codes, labels, self.box_coder.encode(objects, anchors))
        return proposals, dict(zip(("loss_objectness", "loss_rpn_box_reg"), losses, strict=True))
