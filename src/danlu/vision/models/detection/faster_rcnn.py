"""Faster R-CNN (Ren et al., 2015), on a feature pyramid (Lin et al., 2017)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from danlu import Tensor, nn
from danlu.vision.models.detection._builders import MOBILENET, RESNET, RESNET_V2, builder
from danlu.vision.models.detection._published import (
    FasterRCNN_MobileNet_V3_Large_320_FPN_Weights,
    FasterRCNN_MobileNet_V3_Large_FPN_Weights,
    FasterRCNN_ResNet50_FPN_V2_Weights,
    FasterRCNN_ResNet50_FPN_Weights,
)
from danlu.vision.models.detection._utils import initialise_for_relu
from danlu.vision.models.detection.anchor_utils import AnchorGenerator
from danlu.vision.models.detection.backbone_utils import _mobilenet_extractor, _resnet_fpn_extractor
from danlu.vision.models.detection.generalized_rcnn import GeneralizedRCNN
from danlu.vision.models.detection.roi_heads import RoIHeads
from danlu.vision.models.detection.rpn import RegionProposalNetwork, RPNHead
from danlu.vision.models.detection.transform import GeneralizedRCNNTransform
from danlu.vision.ops import Conv2dNormActivation, MultiScaleRoIAlign
from danlu.vision.ops.misc import Layer

__all__ = [
    "FastRCNNConvFCHead",
    "FastRCNNPredictor",
    "FasterRCNN",
    "FasterRCNN_MobileNet_V3_Large_320_FPN_Weights",
    "FasterRCNN_MobileNet_V3_Large_FPN_Weights",
    "FasterRCNN_ResNet50_FPN_V2_Weights",
    "FasterRCNN_ResNet50_FPN_Weights",
    "TwoMLPHead",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn_v2",
]

_SIZES, _RATIOS = (32, 64, 128, 256, 512), (0.5, 1.0, 2.0)
_HIDDEN = 1024


class TwoMLPHead(nn.Module):
    """Two linear layers with ReLU on each box's flattened features."""

    def __init__(self, in_channels: int, representation_size: int) -> None:
        super().__init__()
        self.fc6, self.fc7 = (nn.Linear(width, representation_size) for width in (in_channels, representation_size))

    def forward(self, x: Tensor) -> Tensor:
        hidden: Tensor = self.fc7(self.fc6(x.flatten(1)).relu())
        return hidden.relu()


class FastRCNNConvFCHead(nn.Sequential):
    """3 x 3 convolutions and then linear layers of the given widths, on features of `input_size` (C, H, W)."""

    def __init__(
        self,
        input_size: Sequence[int],
        conv_layers: Sequence[int],
        fc_layers: Sequence[int],
        norm_layer: Layer | None = None,
    ) -> None:
        channels = [input_size[0], *conv_layers]
        super().__init__(
            *(Conv2dNormActivation(*pair, norm_layer=norm_layer) for pair in pairwise(channels)), nn.Flatten()
        )
        for pair in pairwise([channels[-1] * input_size[1] * input_size[2], *fc_layers]):
            self.extend([nn.Linear(*pair), nn.ReLU(inplace=True)])
        initialise_for_relu(self)


class FastRCNNPredictor(nn.Module):
    """For each box, a logit and a box's code for every class. `num_classes` counts the background."""

    def __init__(self, in_channels: int, num_classes: int) -> None:
        super().__init__()
        self.cls_score, self.bbox_pred = (nn.Linear(in_channels, num_classes * count) for count in (1, 4))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if x.ndim == 4 and x.shape[2:] != (1, 1):
            raise AssertionError(f"FastRCNNPredictor takes (K, C) or (K, C, 1, 1), not {tuple(x.shape)}.")
        return self.cls_score(x.flatten(1)), self.bbox_pred(x.flatten(1))


def _channels_of(backbone: nn.Module) -> int:
    if not hasattr(backbone, "out_channels"):
        raise ValueError("Set backbone.out_channels to the number of channels that each of its feature maps has.")
    return int(backbone.out_channels)


def _pooler(given: MultiScaleRoIAlign | None, name: str, size: int) -> MultiScaleRoIAlign:
    if not isinstance(given, MultiScaleRoIAlign | None):
        raise TypeError(f"{name} must be a MultiScaleRoIAlign, not a {type(given).__name__}.")
    return MultiScaleRoIAlign(["0", "1", "2", "3"], size, 2) if given is None else given


class FasterRCNN(GeneralizedRCNN):
    """A detector on a `backbone` that has `out_channels` and gives one feature map or a dict of them.

    Give `num_classes`, with the background as class 0, or a `box_predictor`. The arguments `rpn_*` go to the
    `RegionProposalNetwork`, `box_*` to the `RoIHeads`, and all others to the `GeneralizedRCNNTransform`.
    """

    def __init__(
        self,
        backbone: nn.Module,
        num_classes: int | None = None,
        min_size: int | Sequence[int] = 800,
        max_size: int = 1333,
        image_mean: Sequence[float] | None = None,
        image_std: Sequence[float] | None = None,
        rpn_anchor_generator: AnchorGenerator | None = None,
        rpn_head: nn.Module | None = None,
        rpn_pre_nms_top_n_train: int = 2000,
        rpn_pre_nms_top_n_test: int = 1000,
        rpn_post_nms_top_n_train: int = 2000,
        rpn_post_nms_top_n_test: int = 1000,
        rpn_nms_thresh: float = 0.7,
        rpn_fg_iou_thresh: float = 0.7,
        rpn_bg_iou_thresh: float = 0.3,
        rpn_batch_size_per_image: int = 256,
        rpn_positive_fraction: float = 0.5,
        rpn_score_thresh: float = 0.0,
        box_roi_pool: MultiScaleRoIAlign | None = None,
        box_head: nn.Module | None = None,
        box_predictor: nn.Module | None = None,
        box_score_thresh: float = 0.05,
        box_nms_thresh: float = 0.5,
        box_detections_per_img: int = 100,
        box_fg_iou_thresh: float = 0.5,
        box_bg_iou_thresh: float = 0.5,
        box_batch_size_per_image: int = 512,
        box_positive_fraction: float = 0.25,
        bbox_reg_weights: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        channels, pool = _channels_of(backbone), _pooler(box_roi_pool, "box_roi_pool", 7)
        if (num_classes is None) == (box_predictor is None):
            raise ValueError("Give either num_classes or a box_predictor, which has its own number of classes.")
        if not isinstance(rpn_anchor_generator, AnchorGenerator | None):
            raise TypeError(f"rpn_anchor_generator must be an AnchorGenerator, not {rpn_anchor_generator!r}.")
        anchors = AnchorGenerator(_SIZES, _RATIOS) if rpn_anchor_generator is None else rpn_anchor_generator
        rpn = RegionProposalNetwork(
            anchors,
            RPNHead(channels, anchors.num_anchors_per_location()[0]) if rpn_head is None else rpn_head,
            *(rpn_fg_iou_thresh, rpn_bg_iou_thresh, rpn_batch_size_per_image, rpn_positive_fraction),
            {"training": rpn_pre_nms_top_n_train, "testing": rpn_pre_nms_top_n_test},
            {"training": rpn_post_nms_top_n_train, "testing": rpn_post_nms_top_n_test},
            *(rpn_nms_thresh, rpn_score_thresh),
        )
        heads = RoIHeads(
            pool,
            TwoMLPHead(channels * math.prod(pool.output_size), _HIDDEN) if box_head is None else box_head,
            FastRCNNPredictor(_HIDDEN, num_classes or 0) if box_predictor is None else box_predictor,
            *(box_fg_iou_thresh, box_bg_iou_thresh, box_batch_size_per_image, box_positive_fraction),
            *(bbox_reg_weights, box_score_thresh, box_nms_thresh, box_detections_per_img),
        )
        mean = [0.485, 0.456, 0.406] if image_mean is None else image_mean
        std = [0.229, 0.224, 0.225] if image_std is None else image_std
        super().__init__(backbone, rpn, heads, GeneralizedRCNNTransform(min_size, max_size, mean, std, **kwargs))


def _improved_parts(network: nn.Module, trainable: int) -> dict[str, Any]:
    """The deeper heads with batch norm of Li et al., "Benchmarking Detection Transfer Learning" (2021)."""
    backbone = _resnet_fpn_extractor(network, trainable, norm_layer=nn.BatchNorm2d)
    width = backbone.out_channels
    return {
        "backbone": backbone,
        "rpn_head": RPNHead(width, len(_RATIOS), conv_depth=2),
        "box_head": FastRCNNConvFCHead((width, 7, 7), [width] * 4, [_HIDDEN], nn.BatchNorm2d),
    }


def _on_resnet(network: nn.Module, trainable: int, classes: int, **kwargs: Any) -> FasterRCNN:
    return FasterRCNN(_resnet_fpn_extractor(network, trainable), classes, **kwargs)


def _on_resnet_v2(network: nn.Module, trainable: int, classes: int, **kwargs: Any) -> FasterRCNN:
    return FasterRCNN(num_classes=classes, **_improved_parts(network, trainable) | kwargs)


def _on_mobilenet(network: nn.Module, trainable: int, classes: int, **kwargs: Any) -> FasterRCNN:
    settings: dict[str, Any] = {
        "rpn_anchor_generator": AnchorGenerator((_SIZES,) * 3, (_RATIOS,) * 3),
        "rpn_score_thresh": 0.05,
    }
    return FasterRCNN(_mobilenet_extractor(network, True, trainable), classes, **settings | kwargs)


def _on_mobilenet_320(network: nn.Module, trainable: int, classes: int, **kwargs: Any) -> FasterRCNN:
    settings = {"min_size": 320, "max_size": 640, "rpn_pre_nms_top_n_test": 150, "rpn_post_nms_top_n_test": 150}
    return _on_mobilenet(network, trainable, classes, **settings | kwargs)


fasterrcnn_resnet50_fpn = builder(
    "fasterrcnn_resnet50_fpn", _on_resnet, FasterRCNN_ResNet50_FPN_Weights, RESNET, eps=0.0
)
fasterrcnn_resnet50_fpn_v2 = builder(
    "fasterrcnn_resnet50_fpn_v2", _on_resnet_v2, FasterRCNN_ResNet50_FPN_V2_Weights, RESNET_V2
)
fasterrcnn_mobilenet_v3_large_fpn = builder(
    "fasterrcnn_mobilenet_v3_large_fpn", _on_mobilenet, FasterRCNN_MobileNet_V3_Large_FPN_Weights, MOBILENET
)
fasterrcnn_mobilenet_v3_large_320_fpn = builder(
    "fasterrcnn_mobilenet_v3_large_320_fpn", _on_mobilenet_320, FasterRCNN_MobileNet_V3_Large_320_FPN_Weights, MOBILENET
)
