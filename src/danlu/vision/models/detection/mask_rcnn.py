"""Mask R-CNN (He et al., 2017): Faster R-CNN that also gives each object's outline."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from danlu import nn
from danlu.vision.models.detection._builders import RESNET, RESNET_V2, builder
from danlu.vision.models.detection._published import MaskRCNN_ResNet50_FPN_V2_Weights, MaskRCNN_ResNet50_FPN_Weights
from danlu.vision.models.detection._utils import initialise_for_relu
from danlu.vision.models.detection.backbone_utils import _resnet_fpn_extractor
from danlu.vision.models.detection.faster_rcnn import FasterRCNN, _channels_of, _improved_parts, _pooler
from danlu.vision.ops import Conv2dNormActivation, MultiScaleRoIAlign
from danlu.vision.ops._utils import rename_layers
from danlu.vision.ops.misc import Layer

__all__ = [
    "MaskRCNN",
    "MaskRCNNHeads",
    "MaskRCNNPredictor",
    "MaskRCNN_ResNet50_FPN_V2_Weights",
    "MaskRCNN_ResNet50_FPN_Weights",
    "maskrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn_v2",
]

_WIDTH = 256


class MaskRCNNHeads(nn.Sequential):
    """3 x 3 convolutions with ReLU, of the widths `layers`."""

    _version = 2

    def __init__(self, in_channels: int, layers: Sequence[int], dilation: int, norm_layer: Layer | None = None) -> None:
        widths = pairwise([in_channels, *layers])
        super().__init__(*(Conv2dNormActivation(*pair, norm_layer=norm_layer, dilation=dilation) for pair in widths))
        initialise_for_relu(self)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        rename_layers(state_dict, prefix, {f"mask_fcn{depth + 1}": f"{depth}.0" for depth in range(len(self))})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class MaskRCNNPredictor(nn.Sequential):
    """Doubles the resolution, and gives a logit for each class at each pixel."""

    def __init__(self, in_channels: int, dim_reduced: int, num_classes: int) -> None:
        grow, classify = nn.ConvTranspose2d(in_channels, dim_reduced, 2, 2), nn.Conv2d(dim_reduced, num_classes, 1)
        super().__init__(OrderedDict(conv5_mask=grow, relu=nn.ReLU(inplace=True), mask_fcn_logits=classify))
        for weight in (grow.weight, classify.weight):
            nn.init.kaiming_normal_(weight, mode="fan_out", nonlinearity="relu")


class MaskRCNN(FasterRCNN):
    """`FasterRCNN`, with the same arguments and three modules more.

    A target also has `masks` (N, H, W) of 0 and 1. A detection also has `masks` (N, 1, H, W) of probabilities.
    """

    def __init__(
        self,
        backbone: nn.Module,
        num_classes: int | None = None,
        *args: Any,
        mask_roi_pool: MultiScaleRoIAlign | None = None,
        mask_head: nn.Module | None = None,
        mask_predictor: nn.Module | None = None,
        **kwargs: Any,
    ) -> None:
        if (num_classes is None) == (mask_predictor is None):
            raise ValueError("Give either num_classes, or both a box_predictor and a mask_predictor.")
        parts = {
            "mask_roi_pool": _pooler(mask_roi_pool, "mask_roi_pool", 14),
            "mask_head": MaskRCNNHeads(_channels_of(backbone), [_WIDTH] * 4, 1) if mask_head is None else mask_head,
            "mask_predictor": mask_predictor if num_classes is None else MaskRCNNPredictor(_WIDTH, _WIDTH, num_classes),
        }
        super().__init__(backbone, num_classes, *args, **kwargs)
        for name, part in parts.items():
            setattr(self.roi_heads, name, part)


def _on_resnet(network: nn.Module, trainable: int, classes: int, **kwargs: Any) -> MaskRCNN:
    return MaskRCNN(_resnet_fpn_extractor(network, trainable), classes, **kwargs)


def _on_resnet_v2(network: nn.Module, trainable: int, classes: int, **kwargs: Any) -> MaskRCNN:
    parts = _improved_parts(network, trainable)
    parts["mask_head"] = MaskRCNNHeads(_WIDTH, [_WIDTH] * 4, 1, nn.BatchNorm2d)
    return MaskRCNN(num_classes=classes, **parts | kwargs)


maskrcnn_resnet50_fpn = builder("maskrcnn_resnet50_fpn", _on_resnet, MaskRCNN_ResNet50_FPN_Weights, RESNET, eps=0.0)
maskrcnn_resnet50_fpn_v2 = builder(
    "maskrcnn_resnet50_fpn_v2", _on_resnet_v2, MaskRCNN_ResNet50_FPN_V2_Weights, RESNET_V2
)
