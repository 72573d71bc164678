"""EfficientNet (Tan and Le, 2019) and its second version (2021)."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

from danlu import Tensor, nn
from danlu.vision.models._api import WeightsEnum
from danlu.vision.models._blocks import Layer, PooledClassifier, expand_and_filter, initialize, unit
from danlu.vision.models._builders import Builder, builder
from danlu.vision.models._published import (
    EfficientNet_B0_Weights,
    EfficientNet_B1_Weights,
    EfficientNet_B2_Weights,
    EfficientNet_B3_Weights,
    EfficientNet_B4_Weights,
    EfficientNet_B5_Weights,
    EfficientNet_B6_Weights,
    EfficientNet_B7_Weights,
    EfficientNet_V2_L_Weights,
    EfficientNet_V2_M_Weights,
    EfficientNet_V2_S_Weights,
)
from danlu.vision.models._utils import _make_divisible
from danlu.vision.ops import SqueezeExcitation, StochasticDepth


class _Stage:
    def __init__(
        self, expansion: float, kernel: int, stride: int, inputs: int, outputs: int, depth: int, block: Layer
    ) -> None:
        self.expand_ratio, self.kernel, self.stride, self.block = expansion, kernel, stride, block
        self.input_channels, self.out_channels, self.num_layers = inputs, outputs, depth


class MBConvConfig(_Stage):
    """A stage of `num_layers` MBConv blocks, scaled in width and depth."""

    def __init__(
        self,
        expand_ratio: float,
        kernel: int,
        stride: int,
        input_channels: int,
        out_channels: int,
        num_layers: int,
        width_mult: float = 1.0,
        depth_mult: float = 1.0,
        block: Layer | None = None,
    ) -> None:
        inputs, outputs = (_make_divisible(width * width_mult, 8) for width in (input_channels, out_channels))
        super().__init__(
            expand_ratio, kernel, stride, inputs, outputs, math.ceil(num_layers * depth_mult), block or MBConv
        )


class FusedMBConvConfig(_Stage):
    """A stage of `num_layers` FusedMBConv blocks."""

    def __init__(
        self,
        expand_ratio: float,
        kernel: int,
        stride: int,
        input_channels: int,
        out_channels: int,
        num_layers: int,
        block: Layer | None = None,
    ) -> None:
        super().__init__(expand_ratio, kernel, stride, input_channels, out_channels, num_layers, block or FusedMBConv)


class _Skippable(nn.Module):
    """`block`, which is a residual branch, dropped at random for whole samples, if it keeps the shape."""

    def __init__(self, stage: _Stage, drop: float, *layers: nn.Module) -> None:
        super().__init__()
        self.block, self.stochastic_depth = nn.Sequential(*layers), StochasticDepth(drop, "row")
        self.out_channels = stage.out_channels
        self.use_res_connect = (stage.stride, stage.input_channels) == (1, stage.out_channels)

    def forward(self, input: Tensor) -> Tensor:
        y: Tensor = self.block(input)
        return input + self.stochastic_depth(y) if self.use_res_connect else y


class MBConv(_Skippable):
    """An inverted residual with squeeze-and-excitation and SiLU."""

    def __init__(
        self, cnf: MBConvConfig, stochastic_depth_prob: float, norm_layer: Layer, se_layer: Layer = SqueezeExcitation
    ) -> None:
        hidden = _make_divisible(cnf.input_channels * cnf.expand_ratio, 8)
        super().__init__(
            cnf,
            stochastic_depth_prob,
            *expand_and_filter(cnf.input_channels, hidden, cnf.kernel, cnf.stride, norm_layer, nn.SiLU),
            se_layer(hidden, max(cnf.input_channels // 4, 1), activation=functools.partial(nn.SiLU, inplace=True)),
            unit(hidden, cnf.out_channels, 1, norm_layer, None),
        )


class FusedMBConv(_Skippable):
    """An inverted residual that widens and filters in one full convolution."""

    def __init__(self, cnf: FusedMBConvConfig, stochastic_depth_prob: float, norm_layer: Layer) -> None:
        hidden = _make_divisible(cnf.input_channels * cnf.expand_ratio, 8)
        widens = hidden != cnf.input_channels
        layers = [
            unit(
                cnf.input_channels, hidden if widens else cnf.out_channels, cnf.kernel, norm_layer, nn.SiLU, cnf.stride
            )
        ]
        if widens:
            layers.append(unit(hidden, cnf.out_channels, 1, norm_layer, None))
        super().__init__(cnf, stochastic_depth_prob, *layers)


class EfficientNet(PooledClassifier):
    """The stages of `inverted_residual_setting`. A block's chance to be dropped grows with its depth."""

    def __init__(
        self,
        inverted_residual_setting: Sequence[MBConvConfig | FusedMBConvConfig],
        dropout: float,
        stochastic_depth_prob: float = 0.2,
        num_classes: int = 1000,
        norm_layer: Layer | None = None,
        last_channel: int | None = None,
    ) -> None:
        super().__init__()
        if not (stages := inverted_residual_setting):
            raise ValueError("EfficientNet: inverted_residual_setting is empty.")
        norm, total = norm_layer or nn.BatchNorm2d, sum(stage.num_layers for stage in stages)
        drops = (stochastic_depth_prob * index / total for index in range(total))
        self.features = nn.Sequential(unit(3, stages[0].input_channels, 3, norm, nn.SiLU, stride=2))
        for stage in stages:
            later = copy.copy(stage)
            later.input_channels, later.stride = stage.out_channels, 1
            blocks = (stage.block(later if i else stage, next(drops), norm) for i in range(stage.num_layers))
            self.features.append(nn.Sequential(*blocks))
        width = last_channel or 4 * stages[-1].out_channels
        self.features.append(unit(stages[-1].out_channels, width, 1, norm, nn.SiLU))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(nn.Dropout(dropout, inplace=True), nn.Linear(width, num_classes))
        initialize(self, linear=lambda weight: nn.init.uniform_(weight, -(len(weight) ** -0.5), len(weight) ** -0.5))


# B0's stages: expansion, kernel, stride, inputs, outputs, blocks
_B0 = (
    (1, 3, 1, 32, 16, 1),
    (6, 3, 2, 16, 24, 2),
    (6, 5, 2, 24, 40, 2),
    (6, 3, 2, 40, 80, 3),
    (6, 5, 1, 80, 112, 3),
    (6, 5, 2, 112, 192, 4),
    (6, 3, 1, 192, 320, 1),
)


def _scaled(name: str, weights: type[WeightsEnum], width: float, depth: float, **kwargs: Any) -> Builder[EfficientNet]:
    stages = [MBConvConfig(*stage, width, depth) for stage in _B0]
    return builder(f"efficientnet_{name}", EfficientNet, weights, inverted_residual_setting=stages, **kwargs)


def _second(
    name: str, weights: type[WeightsEnum], widths: Sequence[int], depths: Sequence[int], dropout: float
) -> Builder[EfficientNet]:
    """The first three stages are fused, and all kernels are 3x3."""
    rows = zip(
        (1, 4, 4, 4, 6, 6, 6), [3] * 7, (1, 2, 2, 2, 1, 2, 1), (widths[0], *widths), widths, depths, strict=False
    )
    stages = [FusedMBConvConfig(*row) if index < 3 else MBConvConfig(*row) for index, row in enumerate(rows)]
    norm = functools.partial(nn.BatchNorm2d, eps=1e-3)
    settings: dict[str, Any] = {"dropout": dropout, "norm_layer": norm, "last_channel": 1280}
    return builder(f"efficientnet_v2_{name}", EfficientNet, weights, inverted_residual_setting=stages, **settings)


_TENSORFLOW_NORM = functools.partial(nn.BatchNorm2d, eps=1e-3, momentum=0.01)

efficientnet_b0 = _scaled("b0", EfficientNet_B0_Weights, 1.0, 1.0, dropout=0.2)
efficientnet_b1 = _scaled("b1", EfficientNet_B1_Weights, 1.0, 1.1, dropout=0.2)
efficientnet_b2 = _scaled("b2", EfficientNet_B2_Weights, 1.1, 1.2, dropout=0.3)
efficientnet_b3 = _scaled("b3", EfficientNet_B3_Weights, 1.2, 1.4, dropout=0.3)
efficientnet_b4 = _scaled("b4", EfficientNet_B4_Weights, 1.4, 1.8, dropout=0.4)
efficientnet_b5 = _scaled("b5", EfficientNet_B5_Weights, 1.6, 2.2, dropout=0.4, norm_layer=_TENSORFLOW_NORM)
efficientnet_b6 = _scaled("b6", EfficientNet_B6_Weights, 1.8, 2.6, dropout=0.5, norm_layer=_TENSORFLOW_NORM)
efficientnet_b7 = _scaled("b7", EfficientNet_B7_Weights, 2.0, 3.1, dropout=0.5, norm_layer=_TENSORFLOW_NORM)
efficientnet_v2_s = _second("s", EfficientNet_V2_S_Weights, (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15), 0.2)
efficientnet_v2_m = _second(
    "m", EfficientNet_V2_M_Weights, (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5), 0.3
)
efficientnet_v2_l = _second(
    "l", EfficientNet_V2_L_Weights, (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7), 0.4
)
