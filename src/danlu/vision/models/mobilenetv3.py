"""MobileNet v3 (Howard et al., 2019)."""

import functools
from collections.abc import Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any

from danlu import Tensor, nn
from danlu.vision.models._blocks import Layer, PooledClassifier, expand_and_filter, initialize, small_normal, unit
from danlu.vision.models._builders import builder
from danlu.vision.models._published import MobileNet_V3_Large_Weights, MobileNet_V3_Small_Weights
from danlu.vision.models._utils import _make_divisible
from danlu.vision.ops import SqueezeExcitation

# A block is: kernel, hidden channels, output channels, squeeze-and-excitation, activation, stride.
_Row = tuple[int, int, int, bool, str, int]
_LARGE: Sequence[_Row] = (
    (3, 16, 16, False, "RE", 1),
    (3, 64, 24, False, "RE", 2),
    (3, 72, 24, False, "RE", 1),
    (5, 72, 40, True, "RE", 2),
    *[(5, 120, 40, True, "RE", 1)] * 2,
    (3, 240, 80, False, "HS", 2),
    (3, 200, 80, False, "HS", 1),
    *[(3, 184, 80, False, "HS", 1)] * 2,
    (3, 480, 112, True, "HS", 1),
    (3, 672, 112, True, "HS", 1),
    (5, 672, 160, True, "HS", 2),
    *[(5, 960, 160, True, "HS", 1)] * 2,
)
_SMALL: Sequence[_Row] = (
    (3, 16, 16, True, "RE", 2),
    (3, 72, 24, False, "RE", 2),
    (3, 88, 24, False, "RE", 1),
    (5, 96, 40, True, "HS", 2),
    *[(5, 240, 40, True, "HS", 1)] * 2,
    (5, 120, 48, True, "HS", 1),
    (5, 144, 48, True, "HS", 1),
    (5, 288, 96, True, "HS", 2),
    *[(5, 576, 96, True, "HS", 1)] * 2,
)
_HARD_GATE = functools.partial(SqueezeExcitation, scale_activation=nn.Hardsigmoid)


@dataclass
class InvertedResidualConfig:
    """One block. `activation` is "HS" for hard swish or "RE" for ReLU, and `width_mult` scales the three widths."""

    input_channels: int
    kernel: int
    expanded_channels: int
    out_channels: int
    use_se: bool
    activation: InitVar[str]
    stride: int
    dilation: int
    width_mult: InitVar[float]
    use_hs: bool = field(init=False)

    def __post_init__(self, activation: str, width_mult: float) -> None:
        self.use_hs = activation == "HS"
        for name in ("input_channels", "expanded_channels", "out_channels"):
            setattr(self, name, self.adjust_channels(getattr(self, name), width_mult))

    @staticmethod
    def adjust_channels(channels: int, width_mult: float) -> int:
        return _make_divisible(channels * width_mult, 8)


class InvertedResidual(nn.Module):
    """Widen, filter each channel, perhaps gate the channels, and project. The input is added if the shape is kept."""

    def __init__(self, cnf: InvertedResidualConfig, norm_layer: Layer, se_layer: Layer = _HARD_GATE) -> None:
        super().__init__()
        if cnf.stride not in (1, 2):
            raise ValueError(f"InvertedResidual: stride must be 1 or 2, but is {cnf.stride}.")
        hidden, activation = cnf.expanded_channels, nn.Hardswish if cnf.use_hs else nn.ReLU
        stride = cnf.stride if cnf.dilation == 1 else 1
        self.block = nn.Sequential(
            *expand_and_filter(cnf.input_channels, hidden, cnf.kernel, stride, norm_layer, activation, cnf.dilation),
            *([se_layer(hidden, _make_divisible(hidden // 4, 8))] if cnf.use_se else []),
            unit(hidden, cnf.out_channels, 1, norm_layer, None),
        )
        self.out_channels = cnf.out_channels
        self.use_res_connect = (cnf.stride, cnf.input_channels) == (1, cnf.out_channels)
        self._is_cn = cnf.stride > 1  # Detectors find the starts of stages by this.

    def forward(self, input: Tensor) -> Tensor:
        y: Tensor = self.block(input)
        return y + input if self.use_res_connect else y


class MobileNetV3(PooledClassifier):
    """The blocks of `inverted_residual_setting`, and a classifier with `last_channel` hidden units."""

    def __init__(
        self,
        inverted_residual_setting: Sequence[InvertedResidualConfig],
        last_channel: int,
        num_classes: int = 1000,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        if not (blocks := inverted_residual_setting):
            raise ValueError("MobileNetV3: inverted_residual_setting is empty.")
        norm = norm_layer or functools.partial(nn.BatchNorm2d, eps=1e-3, momentum=0.01)
        width = blocks[-1].out_channels
        self.features = nn.Sequential(
            unit(3, blocks[0].input_channels, 3, norm, nn.Hardswish, stride=2),
            *((block or InvertedResidual)(settings, norm) for settings in blocks),
            unit(width, 6 * width, 1, norm, nn.Hardswish),
        )
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        hidden = nn.Linear(6 * width, last_channel), nn.Hardswish(inplace=True), nn.Dropout(dropout, inplace=True)
        self.classifier = nn.Sequential(*hidden, nn.Linear(last_channel, num_classes))
        initialize(self, linear=small_normal)


def _mobilenet(
    rows: Sequence[_Row],
    head: int,
    width_mult: float = 1.0,
    reduced_tail: bool = False,
    dilated: bool = False,
    **kwargs: Any,
) -> MobileNetV3:
    """The last three blocks are the tail, which `reduced_tail` makes half as wide and `dilated` keeps at stride 16."""
    blocks, width, shrink = [], 16, 2 if reduced_tail else 1
    for place, (kernel, hidden, outputs, gated, activation, stride) in enumerate(rows, 3 - len(rows)):
        hidden, outputs = hidden // shrink if place > 0 else hidden, outputs // shrink if place >= 0 else outputs
        dilation = 2 if dilated and place >= 0 else 1
        blocks.append(
            InvertedResidualConfig(width, kernel, hidden, outputs, gated, activation, stride, dilation, width_mult)
        )
        width = outputs
    return MobileNetV3(blocks, InvertedResidualConfig.adjust_channels(head // shrink, width_mult), **kwargs)


mobilenet_v3_large = builder("mobilenet_v3_large", _mobilenet, MobileNet_V3_Large_Weights, rows=_LARGE, head=1280)
mobilenet_v3_small = builder("mobilenet_v3_small", _mobilenet, MobileNet_V3_Small_Weights, rows=_SMALL, head=1024)
