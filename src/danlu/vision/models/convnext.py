"""ConvNeXt (Liu et al., 2022)."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import danlu
from danlu import Tensor, nn
from danlu.vision.models._api import WeightsEnum
from danlu.vision.models._blocks import Layer, initialize, unit
from danlu.vision.models._builders import Builder, builder
from danlu.vision.models._published import (
    ConvNeXt_Base_Weights,
    ConvNeXt_Large_Weights,
    ConvNeXt_Small_Weights,
    ConvNeXt_Tiny_Weights,
)
from danlu.vision.ops import Permute, StochasticDepth


class LayerNorm2d(nn.LayerNorm):
    """Layer norm over the channels of each pixel of (N, C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class CNBlock(nn.Module):
    """x + scale * mlp(norm(depthwise 7x7 of x)), with a learnt scale for each channel."""

    def __init__(
        self, dim: int, layer_scale: float, stochastic_depth_prob: float, norm_layer: Layer | None = None
    ) -> None:
        super().__init__()
        norm = nn.LayerNorm(dim, eps=1e-6) if norm_layer is None else norm_layer(dim)
        depthwise = nn.Conv2d(dim, dim, 7, padding=3, groups=dim)
        mlp = nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim)
        self.block = nn.Sequential(depthwise, Permute([0, 2, 3, 1]), norm, *mlp, Permute([0, 3, 1, 2]))
        self.layer_scale = nn.Parameter(danlu.full((dim, 1, 1), float(layer_scale)))
        self.stochastic_depth = StochasticDepth(stochastic_depth_prob, "row")

    def forward(self, input: Tensor) -> Tensor:
        branch: Tensor = self.stochastic_depth(self.block(input) * self.layer_scale)
        return branch + input


@dataclass
class CNBlockConfig:
    """A stage of `num_layers` blocks, after which the image is halved unless `out_channels` is None."""

    input_channels: int
    out_channels: int | None
    num_layers: int


class ConvNeXt(nn.Module):
    """4x4 patches, the stages of `block_setting`, and a linear classifier. Images are at least 32x32."""

    def __init__(
        self,
        block_setting: Sequence[CNBlockConfig],
        stochastic_depth_prob: float = 0.0,
        layer_scale: float = 1e-6,
        num_classes: int = 1000,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        if not block_setting:
            raise ValueError("ConvNeXt: block_setting is empty.")
        make, norm = block or CNBlock, norm_layer or functools.partial(LayerNorm2d, eps=1e-6)
        total, width = sum(stage.num_layers for stage in block_setting), block_setting[0].input_channels
        drops = (stochastic_depth_prob * index / max(total - 1, 1) for index in range(total))
        self.features = nn.Sequential(unit(3, width, 4, norm, None, stride=4, padding=0, bias=True))
        for stage in block_setting:
            width = stage.input_channels
            self.features.append(
                nn.Sequential(*(make(width, layer_scale, next(drops)) for _ in range(stage.num_layers)))
            )
            if stage.out_channels is not None:
                self.features.append(nn.Sequential(norm(width), nn.Conv2d(width, stage.out_channels, 2, stride=2)))
                width = stage.out_channels
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(norm(width), nn.Flatten(), nn.Linear(width, num_classes))
        draw = functools.partial(nn.init.trunc_normal_, std=0.02)
        initialize(self, draw, draw)

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.classifier(self.avgpool(self.features(x)))
        return scores


def _member(name: str, weights: type[WeightsEnum], width: int, depth: int, drop: float) -> Builder[ConvNeXt]:
    stages = [CNBlockConfig(width << i, 2 * width << i if i < 3 else None, depth if i == 2 else 3) for i in range(4)]
    return builder(name, ConvNeXt, weights, block_setting=stages, stochastic_depth_prob=drop)


convnext_tiny = _member("convnext_tiny", ConvNeXt_Tiny_Weights, 96, 9, 0.1)
convnext_small = _member("convnext_small", ConvNeXt_Small_Weights, 96, 27, 0.4)
convnext_base = _member("convnext_base", ConvNeXt_Base_Weights, 128, 27, 0.5)
convnext_large = _member("convnext_large", ConvNeXt_Large_Weights, 192, 27, 0.5)
