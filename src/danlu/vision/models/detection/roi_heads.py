"""The second stage: a class, a better box and perhaps a mask for each proposal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import danlu
from danlu import Tensor, nn
from danlu.nn import functional as F
from danlu.vision import ops
from danlu.vision.models.detection._masks import (
    maskrcnn_inference,
    maskrcnn_loss,
    paste_masks_in_image,
    project_masks_on_boxes,
)
from danlu.vision.models.detection._targets import Target, TargetError, describe
from danlu.vision.models.detection._utils import (
    BalancedPositiveNegativeSampler,
    BoxCoder,
    Matcher,
    positions,
    regression_loss,
    suppress,
)

__all__ = [
    "RoIHeads",
    "fastrcnn_loss",
    "maskrcnn_inference",
    "maskrcnn_loss",
    "paste_masks_in_image",
    "project_masks_on_boxes",
]

Shapes = Sequence[Sequence[int]]
Tensors = Sequence[Tensor]

_SMALLEST_DETECTION = 1e-2  # pixels


def fastrcnn_loss(
    class_logits: Tensor, box_regression: Tensor, labels: Tensors, regression_targets: Tensors
) -> tuple[Tensor, Tensor]:
    """The cross-entropy of the classes, and the loss of each object's code for its own class."""
    classes = danlu.cat(list(labels))
    objects = positions(classes > 0)
    classification = F.cross_entropy(class_logits, classes)
    codes = box_regression.unflatten(1, (-1, 4))[objects, classes[objects]]
    return classification, regression_loss(codes, danlu.cat(list(regression_targets))[objects], len(classes))


class RoIHeads(nn.Module):
    """Pools features for each proposal, and gives detections in evaluation and losses in training.

    The three mask modules add masks. The keypoint modules are not implemented, and must be None.
    """

    def __init__(
        self,
        box_roi_pool: nn.Module,
        box_head: nn.Module,
        box_predictor: nn.Module,
        fg_iou_thresh: float,
        bg_iou_thresh: float,
        batch_size_per_image: int,
        positive_fraction: float,
        bbox_reg_weights: Sequence[float] | None,
        score_thresh: float,
        nms_thresh: float,
        detections_per_img: int,
        mask_roi_pool: nn.Module | None = None,
        mask_head: nn.Module | None = None,
        mask_predictor: nn.Module | None = None,
        keypoint_roi_pool: None = None,
        keypoint_head: None = None,
        keypoint_predictor: None = None,
    ) -> None:
        super().__init__()
        if any(module is not None for module in (keypoint_roi_pool, keypoint_head, keypoint_predictor)):
            raise NotImplementedError("RoIHeads: danlu has no keypoint heads.")
        self.box_roi_pool, self.box_head, self.box_predictor = box_roi_pool, box_head, box_predictor
        self.mask_roi_pool, self.mask_head, self.mask_predictor = mask_roi_pool, mask_head, mask_predictor
        self.box_similarity, self.proposal_matcher = ops.box_iou, Matcher(fg_iou_thresh, bg_iou_thresh)
        self.fg_bg_sampler = BalancedPositiveNegativeSampler(batch_size_per_image, positive_fraction)
        self.box_coder = BoxCoder((10.0, 10.0, 5.0, 5.0) if bbox_reg_weights is None else bbox_reg_weights)
        self.score_thresh, self.nms_thresh, self.detections_per_img = score_thresh, nms_thresh, detections_per_img

    def has_mask(self) -> bool:
        return all(module is not None for module in (self.mask_roi_pool, self.mask_head, self.mask_predictor))

    def check_targets(self, targets: Sequence[Target]) -> None:
        for position, target in enumerate(targets):
            for key in ("boxes", "labels", "masks") if self.has_mask() else ("boxes", "labels"):
                if key not in target:
                    raise TargetError(f"The target of {describe(position, target)} has no {key!r}.")
            if (dtype := target["labels"].dtype) is not danlu.int64:
                raise TypeError(f"The labels of {describe(position, target)} must be torch.int64, not {dtype}.")

    def assign_targets_to_proposals(
        self, proposals: Tensors, gt_boxes: Tensors, gt_labels: Tensors
    ) -> tuple[list[Tensor], list[Tensor]]:
        """For each image, each proposal's object and its label: 0 for background, and -1 if it is ignored."""
        objects, labels = [], []
        for own, boxes, classes in zip(proposals, gt_boxes, gt_labels, strict=True):
            if len(boxes):
                matches = self.proposal_matcher(self.box_similarity(boxes, own))
                objects.append(matches.clamp(min=0))
                labels.append(classes[objects[-1]].where(matches >= 0, matches + 1))
            else:
                objects.append(own.new_zeros(len(own), dtype=danlu.int64))
                labels.append(own.new_zeros(len(own), dtype=danlu.int64))
        return objects, labels

    def subsample(self, labels: Tensors) -> list[Tensor]:
        """The positions of the proposals that each image trains on."""
        return [
            positions(objects | background) for objects, background in zip(*self.fg_bg_sampler(labels), strict=True)
        ]

    def select_training_samples(
        self, proposals: Tensors, targets: Sequence[Target]
    ) -> tuple[Tensors, Tensors, Tensors, Tensors]:
        """A sample of each image's proposals and true boxes, with their objects, labels and the codes to learn."""
        self.check_targets(targets)
        truths = [target["boxes"].to(proposals[0].dtype) for target in targets]
        candidates = [danlu.cat(pair) for pair in zip(proposals, truths, strict=True)]
        objects, labels = self.assign_targets_to_proposals(candidates, truths, [target["labels"] for target in targets])
        samples = self.subsample(labels)
        candidates, objects, labels = (
            [values[sample] for values, sample in zip(by_image, samples, strict=True)]
            for by_image in (candidates, objects, labels)
        )
        wanted = [
            boxes[own] if len(boxes) else drawn for boxes, own, drawn in zip(truths, objects, candidates, strict=True)
        ]
        return candidates, objects, labels, self.box_coder.encode(wanted, candidates)

    def postprocess_detections(
        self, class_logits: Tensor, box_regression: Tensor, proposals: Tensors, image_shapes: Shapes
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """Each image's boxes, scores and labels, best first. A proposal may stand once for every class."""
        counts = [own.shape[0] for own in proposals]
        all_boxes = self.box_coder.decode(box_regression, proposals).split(counts)
        found: tuple[list[Tensor], list[Tensor], list[Tensor]] = [], [], []
        for moved, table, shape in zip(all_boxes, class_logits.softmax(-1).split(counts), image_shapes, strict=True):
            rows, columns = (table[:, 1:] > self.score_thresh).nonzero().unbind(1)
            labels = columns + 1
            boxes, scores = ops.clip_boxes_to_image(moved[rows, labels], shape), table[rows, labels]
            kept = suppress(boxes, scores, labels, labels > 0, _SMALLEST_DETECTION, self.nms_thresh)
            for results, values in zip(found, (boxes, scores, labels), strict=True):
                results.append(values[kept[: self.detections_per_img]])
        return found

    def forward(
        self,
        features: Mapping[str, Tensor],
        proposals: Tensors,
        image_shapes: Shapes,
        targets: Sequence[Target] | None = None,
    ) -> tuple[list[Target], dict[str, Tensor]]:
        if not self.training:
            return self._detections(features, proposals, image_shapes), {}
        if targets is None:
            raise ValueError("In training, the heads need targets.")
        return [], self._losses(features, proposals, image_shapes, targets)

    def _classify(self, features: Mapping[str, Tensor], boxes: Tensors, shapes: Shapes) -> tuple[Tensor, Tensor]:
        logits, codes = self.box_predictor(self.box_head(self.box_roi_pool(features, boxes, shapes)))
        return logits, codes

    def _segment(self, features: Mapping[str, Tensor], boxes: Tensors, shapes: Shapes) -> Tensor:
        assert self.mask_roi_pool is not None and self.mask_head is not None and self.mask_predictor is not None
        logits: Tensor = self.mask_predictor(self.mask_head(self.mask_roi_pool(features, boxes, shapes)))
        return logits

    def _detections(self, features: Mapping[str, Tensor], proposals: Tensors, shapes: Shapes) -> list[Target]:
        boxes, scores, labels = self.postprocess_detections(
            *self._classify(features, proposals, shapes), proposals, shapes
        )
        columns: dict[str, Tensors] = {"boxes": boxes, "labels": labels, "scores": scores}
        if self.has_mask():
            columns["masks"] = maskrcnn_inference(self._segment(features, boxes, shapes), labels)
        return [{key: values[image] for key, values in columns.items()} for image in range(len(boxes))]

    def _losses(
        self, features: Mapping[str, Tensor], proposals: Tensors, shapes: Shapes, targets: Sequence[Target]
    ) -> dict[str, Tensor]:
        boxes, objects, labels, wanted = self.select_training_samples(proposals, targets)
        logits, codes = self._classify(features, boxes, shapes)
        for position, target in enumerate(targets):
            if (highest := max(target["labels"].tolist(), default=0)) >= logits.shape[1]:
                raise IndexError(
                    f"The label {highest} in {describe(position, target)} needs num_classes={highest + 1} or more, "
                    f"but the model has {logits.shape[1]}. The background counts, as class 0."
                )
        losses = dict(
            zip(("loss_classifier", "loss_box_reg"), fastrcnn_loss(logits, codes, labels, wanted), strict=True)
        )
        if self.has_mask():
            chosen = [positions(own > 0) for own in labels]
            boxes, objects = ([x[own] for x, own in zip(xs, chosen, strict=True)] for xs in (boxes, objects))
            masks, classes = ([target[key] for target in targets] for key in ("masks", "labels"))
            losses["loss_mask"] = maskrcnn_loss(self._segment(features, boxes, shapes), boxes, masks, classes, objects)
        return losses
