"""Residual networks (He et al., 2015), with their wide (Zagoruyko, 2016) and grouped (Xie et al., 2016) forms."""

from collections.abc import Sequence
from typing import Any

from danlu import Tensor, nn
from danlu.vision.models._blocks import Layer, initialize, pointwise
from danlu.vision.models._builders import builder
from danlu.vision.models._published import (
    ResNet18_Weights,
    ResNet34_Weights,
    ResNet50_Weights,
    ResNet101_Weights,
    ResNet152_Weights,
    ResNeXt50_32X4D_Weights,
    ResNeXt101_32X8D_Weights,
    ResNeXt101_64X4D_Weights,
    Wide_ResNet50_2_Weights,
    Wide_ResNet101_2_Weights,
)


def conv3x3(in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Conv2d:
    """A 3x3 convolution with no bias, padded to keep the size."""
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    """A 1x1 convolution with no bias."""
    return pointwise(in_planes, out_planes, stride)


class _Residual(nn.Module):
    """y = relu(branch(x) + shortcut(x)). The shortcut is `downsample`, or the identity where that is None."""

    expansion: int
    relu: nn.Module
    downsample: nn.Module | None

    def _join(self, branch: Tensor, x: Tensor) -> Tensor:
        branch += x if self.downsample is None else self.downsample(x)
        y: Tensor = self.relu(branch)
        return y


class BasicBlock(_Residual):
    """A residual branch of two 3x3 convolutions."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width) != (1, 64):
            raise ValueError(f"BasicBlock needs groups=1 and base_width=64, but got {groups} and {base_width}.")
        if dilation != 1:
            raise NotImplementedError("BasicBlock cannot be dilated. Use a model of Bottleneck blocks, as resnet50 is.")
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1 = conv3x3(inplanes, planes, stride), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.relu(self.bn1(self.conv1(x)))
        return self._join(self.bn2(self.conv2(hidden)), x)


class Bottleneck(_Residual):
    """A residual branch that narrows (1x1), filters (3x3, with the stride and the groups) and widens (1x1)."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        norm = norm_layer or nn.BatchNorm2d
        waist, outputs = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = pointwise(inplanes, waist), norm(waist)
        self.conv2, self.bn2 = conv3x3(waist, waist, stride, groups, dilation), norm(waist)
        self.conv3, self.bn3 = pointwise(waist, outputs), norm(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.relu(self.bn1(self.conv1(x)))
        filtered = self.relu(self.bn2(self.conv2(narrow)))
        return self._join(self.bn3(self.conv3(filtered)), x)


class ResNet(nn.Module):
    """A stem, four stages of `layers[i]` blocks, and a linear classifier: (N, 3, H, W) to (N, num_classes).

    `replace_stride_with_dilation` says for each of the last three stages whether it keeps the resolution.
    `zero_init_residual` starts every branch at zero.
    """

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        dilated = [False] * 3 if replace_stride_with_dilation is None else replace_stride_with_dilation
        if len(dilated) != 3:
            raise ValueError(f"ResNet: replace_stride_with_dilation needs 3 entries, but is {dilated}.")
        if len(layers) < 4:
            raise ValueError(f"ResNet: layers needs the depths of 4 stages, but is {layers}.")
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = self._make_layer(block, 64, layers[0])
        self.layer2, self.layer3, self.layer4 = (
            self._make_layer(block, 128 << i, layers[i + 1], stride=2, dilate=dilated[i]) for i in range(3)
        )
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(512 * block.expansion, num_classes)
        initialize(self)
        for unit in self.modules() if zero_init_residual else ():
            if isinstance(unit, BasicBlock | Bottleneck):
                last: Any = unit.bn3 if isinstance(unit, Bottleneck) else unit.bn2
                if last.weight is not None:
                    nn.init.zeros_(last.weight)

    def _make_layer(
        self, block: type[BasicBlock | Bottleneck], planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        """The next stage. Subclasses call and override this, so it keeps `inplanes` and `dilation` up to date."""
        inputs, entry_dilation, outputs = self.inplanes, self.dilation, planes * block.expansion
        self.inplanes, self.dilation = outputs, entry_dilation * (stride if dilate else 1)
        step, norm = 1 if dilate else stride, self._norm_layer
        reshapes = (step, inputs) != (1, outputs)
        shortcut = nn.Sequential(pointwise(inputs, outputs, step), norm(outputs)) if reshapes else None
        shape = self.groups, self.base_width
        return nn.Sequential(
            block(inputs, planes, step, shortcut, *shape, entry_dilation, norm),
            *(block(outputs, planes, 1, None, *shape, self.dilation, norm) for _ in range(blocks - 1)),
        )

    def _forward_impl(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        scores: Tensor = self.fc(self.avgpool(x).flatten(1))
        return scores

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)


_50: dict[str, Any] = {"block": Bottleneck, "layers": (3, 4, 6, 3)}
_101: dict[str, Any] = {"block": Bottleneck, "layers": (3, 4, 23, 3)}

resnet18 = builder("resnet18", ResNet, ResNet18_Weights, block=BasicBlock, layers=(2, 2, 2, 2))
resnet34 = builder("resnet34", ResNet, ResNet34_Weights, block=BasicBlock, layers=(3, 4, 6, 3))
resnet50 = builder("resnet50", ResNet, ResNet50_Weights, **_50)
resnet101 = builder("resnet101", ResNet, ResNet101_Weights, **_101)
resnet152 = builder("resnet152", ResNet, ResNet152_Weights, block=Bottleneck, layers=(3, 8, 36, 3))
resnext50_32x4d = builder("resnext50_32x4d", ResNet, ResNeXt50_32X4D_Weights, **_50, groups=32, width_per_group=4)
resnext101_32x8d = builder("resnext101_32x8d", ResNet, ResNeXt101_32X8D_Weights, **_101, groups=32, width_per_group=8)
resnext101_64x4d = builder("resnext101_64x4d", ResNet, ResNeXt101_64X4D_Weights, **_101, groups=64, width_per_group=4)
wide_resnet50_2 = builder("wide_resnet50_2", ResNet, Wide_ResNet50_2_Weights, **_50, width_per_group=128)
wide_resnet101_2 = builder("wide_resnet101_2", ResNet, Wide_ResNet101_2_Weights, **_101, width_per_group=128)
