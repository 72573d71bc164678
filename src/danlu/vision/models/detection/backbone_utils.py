"""Classifiers as the backbones of detectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from danlu import Tensor, nn
from danlu.vision.models._api import get_model
from danlu.vision.models._builders import WeightsLike
from danlu.vision.models._utils import IntermediateLayerGetter
from danlu.vision.ops.feature_pyramid_network import ExtraFPNBlock, FeaturePyramidNetwork, LastLevelMaxPool
from danlu.vision.ops.misc import FrozenBatchNorm2d, Layer

__all__ = ["BackboneWithFPN", "LastLevelMaxPool", "mobilenet_backbone", "resnet_fpn_backbone"]

_WIDTH = 256  # of the pyramid


class BackboneWithFPN(nn.Module):
    """A feature pyramid on some children of `backbone`, whose outputs have `in_channels_list` channels.

    `return_layers` maps those children's names to the names of the levels. By default a level "pool" is added.
    """

    def __init__(
        self,
        backbone: nn.Module,
        return_layers: Mapping[str, str],
        in_channels_list: Sequence[int],
        out_channels: int,
        extra_blocks: ExtraFPNBlock | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        self.body = IntermediateLayerGetter(backbone, return_layers)
        extra = LastLevelMaxPool() if extra_blocks is None else extra_blocks
        self.fpn = FeaturePyramidNetwork(in_channels_list, out_channels, extra, norm_layer)
        self.out_channels = out_channels

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        levels: dict[str, Tensor] = self.fpn(self.body(x))
        return levels


def _freeze(stages: Sequence[Sequence[nn.Module]], trainable: int) -> None:
    """All but the last `trainable` stages."""
    if not 0 <= trainable <= len(stages):
        raise ValueError(f"The backbone has {len(stages)} stages, so {trainable} cannot be trainable.")
    for stage in stages[: len(stages) - trainable]:
        for module in stage:
            module.requires_grad_(False)


def _returned(layers: Sequence[int], first: int, last: int) -> Sequence[int]:
    if not layers or not all(first <= layer <= last for layer in layers):
        raise ValueError(f"returned_layers must be stages from {first} to {last}, not {layers}.")
    return layers


def _resnet_fpn_extractor(
    backbone: Any,
    trainable_layers: int,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: ExtraFPNBlock | None = None,
    norm_layer: Layer | None = None,
) -> BackboneWithFPN:
    _freeze(
        [[backbone.conv1, backbone.bn1], *([getattr(backbone, f"layer{n}")] for n in range(1, 5))], trainable_layers
    )
    stages = _returned(range(1, 5) if returned_layers is None else returned_layers, 1, 4)
    names = {f"layer{stage}": str(level) for level, stage in enumerate(stages)}
    widths = [backbone.inplanes >> (4 - stage) for stage in stages]
    return BackboneWithFPN(backbone, names, widths, _WIDTH, extra_blocks, norm_layer)


def _mobilenet_extractor(
    backbone: Any,
    fpn: bool,
    trainable_layers: int,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: ExtraFPNBlock | None = None,
    norm_layer: Layer | None = None,
) -> nn.Module:
    blocks = list(backbone.features)
    starts = [0, *(place for place, block in enumerate(blocks) if getattr(block, "_is_cn", False)), len(blocks) - 1]
    _freeze([blocks[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)], trainable_layers)
    if not fpn:
        narrowed = nn.Sequential(backbone.features, nn.Conv2d(blocks[-1].out_channels, _WIDTH, 1))
        narrowed.out_channels = _WIDTH
        return narrowed
    last = len(starts) - 1
    places = [starts[n] for n in _returned((last - 1, last) if returned_layers is None else returned_layers, 0, last)]
    names, widths = (
        {str(place): str(level) for level, place in enumerate(places)},
        [blocks[p].out_channels for p in places],
    )
    return BackboneWithFPN(backbone.features, names, widths, _WIDTH, extra_blocks, norm_layer)


def resnet_fpn_backbone(
    backbone_name: str,
    weights: WeightsLike = None,
    norm_layer: Layer = FrozenBatchNorm2d,
    trainable_layers: int = 3,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: ExtraFPNBlock | None = None,
    *,
    pretrained: bool = False,
) -> BackboneWithFPN:
    """A ResNet of the zoo with a pyramid of 256 channels on its stages `returned_layers`, by default 1 to 4.

    The last `trainable_layers` stages learn; 5 includes the stem.
    """
    network = get_model(backbone_name, weights=weights, pretrained=pretrained, norm_layer=norm_layer)
    if not hasattr(network, "layer4"):
        raise ValueError(f"resnet_fpn_backbone: {backbone_name} is no ResNet. Use BackboneWithFPN.")
    return _resnet_fpn_extractor(network, trainable_layers, returned_layers, extra_blocks)


def mobilenet_backbone(
    backbone_name: str,
    weights: WeightsLike = None,
    fpn: bool = True,
    norm_layer: Layer = FrozenBatchNorm2d,
    trainable_layers: int = 2,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: ExtraFPNBlock | None = None,
    *,
    pretrained: bool = False,
) -> nn.Module:
    """A MobileNet of the zoo that gives 256 channels: one map, or a pyramid, by default on its last two stages."""
    network = get_model(backbone_name, weights=weights, pretrained=pretrained, norm_layer=norm_layer)
    return _mobilenet_extractor(network, fpn, trainable_layers, returned_layers, extra_blocks)
