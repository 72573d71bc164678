"""MobileNet v2 (Sandler et al., 2018)."""

from collections.abc import Sequence

from danlu import Tensor, nn
from danlu.nn import functional
from danlu.vision.models._blocks import Layer, expand_and_filter, initialize, pointwise, small_normal, unit
from danlu.vision.models._builders import builder
from danlu.vision.models._published import MobileNet_V2_Weights
from danlu.vision.models._utils import _make_divisible

# expansion, channels, blocks, the first block's stride
_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


class InvertedResidual(nn.Module):
    """Widen, filter each channel, and project linearly. The input is added if the shape is kept."""

    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float, norm_layer: Layer | None = None) -> None:
        super().__init__()
        if stride not in (1, 2):
            raise ValueError(f"InvertedResidual: stride must be 1 or 2, but is {stride}.")
        norm, hidden = norm_layer or nn.BatchNorm2d, round(inp * expand_ratio)
        self.conv = nn.Sequential(
            *expand_and_filter(inp, hidden, 3, stride, norm, nn.ReLU6), pointwise(hidden, oup), norm(oup)
        )
        self.stride, self.out_channels, self.use_res_connect = stride, oup, (stride, inp) == (1, oup)
        self._is_cn = stride > 1  # Detectors find the starts of stages by this.

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv(x)
        return x + y if self.use_res_connect else y


class MobileNetV2(nn.Module):
    """Stages of inverted residuals, each given as (expansion, channels, blocks, stride).

    All widths are scaled by `width_mult` and rounded to multiples of `round_nearest`.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        stages = _STAGES if inverted_residual_setting is None else inverted_residual_setting
        if not stages or any(len(stage) != 4 for stage in stages):
            raise ValueError(f"MobileNetV2: each stage is (expansion, channels, blocks, stride), but got {stages}.")
        make, norm = block or InvertedResidual, norm_layer or nn.BatchNorm2d
        width = _make_divisible(32 * width_mult, round_nearest)
        self.last_channel = _make_divisible(1280 * max(width_mult, 1), round_nearest)
        self.features = nn.Sequential(unit(3, width, 3, norm, nn.ReLU6, stride=2))
        for expansion, channels, depth, first_stride in stages:
            outputs = _make_divisible(channels * width_mult, round_nearest)
            for stride in [first_stride, *[1] * depth][:depth]:
                self.features.append(make(width, outputs, stride, expand_ratio=expansion, norm_layer=norm))
                width = outputs
        self.features.append(unit(width, self.last_channel, 1, norm, nn.ReLU6))
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(self.last_channel, num_classes))
        initialize(self, linear=small_normal)

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.classifier(functional.adaptive_avg_pool2d(self.features(x), 1).flatten(1))
        return scores


mobilenet_v2 = builder("mobilenet_v2", MobileNetV2, MobileNet_V2_Weights)
