"""DenseNet-BC (Huang et al., 2016): each layer reads the outputs of all before it in its block."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.nn import functional
from danlu.utils.checkpoint import checkpoint
from danlu.vision.models._blocks import initialize, named, pointwise
from danlu.vision.models._builders import builder
from danlu.vision.models._published import (
    DenseNet121_Weights,
    DenseNet161_Weights,
    DenseNet169_Weights,
    DenseNet201_Weights,
)


class _DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int, waist: int, drop_rate: float, memory_efficient: bool) -> None:
        super().__init__()
        self.norm1, self.relu1, self.conv1 = nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), pointwise(inputs, waist)
        self.norm2, self.relu2 = nn.BatchNorm2d(waist), nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(waist, growth, 3, padding=1, bias=False)
        self.drop_rate, self.memory_efficient = drop_rate, memory_efficient

    def _narrowed(self, *earlier: Tensor) -> Tensor:
        narrow: Tensor = self.conv1(self.relu1(self.norm1(danlu.cat(earlier, 1))))
        return narrow

    def forward(self, input: Tensor | Sequence[Tensor]) -> Tensor:
        earlier = [input] if isinstance(input, Tensor) else input
        if self.memory_efficient and any(part.requires_grad for part in earlier):
            narrow = checkpoint(self._narrowed, *earlier, use_reentrant=False)
        else:
            narrow = self._narrowed(*earlier)
        grown: Tensor = self.conv2(self.relu2(self.norm2(narrow)))
        return functional.dropout(grown, self.drop_rate, self.training) if self.drop_rate else grown


class _DenseBlock(nn.ModuleDict):
    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for layer in self.values():
            parts.append(layer(parts))
        return danlu.cat(parts, 1)


class DenseNet(nn.Module):
    """Blocks of `block_config[i]` layers, which each add `growth_rate` channels. Images are at least 29x29.

    `memory_efficient` keeps no concatenation for the backward pass, and computes it again there.
    """

    def __init__(
        self,
        growth_rate: int = 32,
        block_config: Sequence[int] = (6, 12, 24, 16),
        num_init_features: int = 64,
        bn_size: int = 4,
        drop_rate: float = 0,
        num_classes: int = 1000,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        width = num_init_features
        parts: dict[str, nn.Module] = {
            "conv0": nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False),
            "norm0": nn.BatchNorm2d(width),
            "relu0": nn.ReLU(inplace=True),
            "pool0": nn.MaxPool2d(3, stride=2, padding=1),
        }
        for number, depth in enumerate(block_config, 1):
            block = parts[f"denseblock{number}"] = _DenseBlock()
            for index in range(1, depth + 1):
                layer = _DenseLayer(width, growth_rate, bn_size * growth_rate, drop_rate, memory_efficient)
                block[f"denselayer{index}"], width = layer, width + growth_rate
            if number < len(block_config):
                parts[f"transition{number}"] = named(
                    norm=nn.BatchNorm2d(width),
                    relu=nn.ReLU(inplace=True),
                    conv=pointwise(width, width // 2),
                    pool=nn.AvgPool2d(2, stride=2),
                )
                width //= 2
        self.features, self.classifier = named(**parts, norm5=nn.BatchNorm2d(width)), nn.Linear(width, num_classes)
        initialize(self, nn.init.kaiming_normal_, linear=lambda weight: None)

    def forward(self, x: Tensor) -> Tensor:
        maps = functional.relu(self.features(x), inplace=True)
        scores: Tensor = self.classifier(functional.adaptive_avg_pool2d(maps, 1).flatten(1))
        return scores


def _undotted(state: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """The published files date from when a layer could be called `norm.1`."""
    return {re.sub(r"(denselayer\d+\.[a-z]+)\.(\d\.)", r"\1\2", key): value for key, value in state.items()}


_member = functools.partial(builder, fit=_undotted)
densenet121 = _member("densenet121", DenseNet, DenseNet121_Weights, block_config=(6, 12, 24, 16))
densenet169 = _member("densenet169", DenseNet, DenseNet169_Weights, block_config=(6, 12, 32, 32))
densenet201 = _member("densenet201", DenseNet, DenseNet201_Weights, block_config=(6, 12, 48, 32))
densenet161 = _member(
    "densenet161", DenseNet, DenseNet161_Weights, block_config=(6, 12, 36, 24), growth_rate=48, num_init_features=96
)
