"""What the families share: the rule for initial weights, and small layers."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.nn import functional
from danlu.vision.ops import Conv2dNormActivation

Layer = Callable[..., nn.Module]
Size = int | tuple[int, int]
Draw = Callable[[Tensor], Any]


def he_normal(weight: Tensor) -> None:
    """N(0, 2 / fan_out)."""
    nn.init.kaiming_normal_(weight, mode="fan_out", nonlinearity="relu")


def small_normal(weight: Tensor) -> None:
    nn.init.normal_(weight, 0, 0.01)


def initialize(model: nn.Module, convolution: Draw | None = he_normal, linear: Draw | None = None) -> None:
    """Draw the weights of each kind of layer that has a rule, and zero its biases."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and (
            draw := linear if isinstance(layer, nn.Linear) else convolution
        ):
            draw(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def pointwise(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    """A 1x1 convolution with no bias."""
    return nn.Conv2d(inputs, outputs, 1, stride, bias=False)


def dense(inputs: int, outputs: int) -> list[nn.Module]:
    """A hidden layer of a classifier."""
    return [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]


def named(**layers: nn.Module) -> nn.Sequential:
    """A chain whose layers have names."""
    return nn.Sequential(OrderedDict(layers))


def unit(
    inputs: int, outputs: int, kernel: int, norm: Layer, activation: Layer | None, stride: int = 1, **options: Any
) -> nn.Module:
    """Convolution, norm and activation, padded to keep the size."""
    return Conv2dNormActivation(
        inputs, outputs, kernel, stride, norm_layer=norm, activation_layer=activation, **options
    )


def expand_and_filter(
    inputs: int, hidden: int, kernel: int, stride: int, norm: Layer, activation: Layer, dilation: int = 1
) -> list[nn.Module]:
    """The start of an inverted residual: 1x1 to `hidden` channels unless there are that many, then depthwise."""
    expansion = [] if hidden == inputs else [unit(inputs, hidden, 1, norm, activation)]
    return [*expansion, unit(hidden, hidden, kernel, norm, activation, stride, groups=hidden, dilation=dilation)]


def normed(
    inputs: int, outputs: int, kernel: Size, stride: int = 1, padding: Size = 0, relu: bool = True
) -> nn.Sequential:
    """`conv`, `bn` and ReLU, as the models that come from TensorFlow and MXNet have them."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return named(conv=conv, bn=ported_norm(outputs), **({"act": nn.ReLU(inplace=True)} if relu else {}))


def ported_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3)


class Branches(nn.ModuleDict):
    """Runs its children side by side, and joins their channels."""

    def forward(self, x: Tensor) -> Tensor:
        return danlu.cat([branch(x) for branch in self.values()], 1)


class TwoPartClassifier(nn.Module):
    """timm's interface: `forward_features` gives maps, and `forward_head` pools them and applies the last layer."""

    _last = "last_linear"

    def __init__(self, num_features: int, num_classes: int, drop_rate: float) -> None:
        super().__init__()
        if num_classes < 0:
            raise ValueError(f"{type(self).__name__}: num_classes is {num_classes}.")
        self.num_features, self.num_classes, self.drop_rate = num_features, num_classes, drop_rate

    def _linear(self) -> nn.Module:
        return nn.Linear(self.num_features, self.num_classes) if self.num_classes else nn.Identity()

    def get_classifier(self) -> nn.Module:
        return self.get_submodule(self._last)

    def forward_features(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        pooled = functional.adaptive_avg_pool2d(x, 1)
        if self.drop_rate:
            pooled = functional.dropout(pooled, self.drop_rate, self.training)
        if not pre_logits:
            last = self.get_classifier()
            pooled = last(pooled if isinstance(last, nn.Conv2d) else pooled.flatten(1))
        return pooled.flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))


class PooledClassifier(nn.Module):
    """`features`, then `avgpool`, then `classifier` on the flattened result."""

    features: nn.Sequential
    avgpool: nn.Module
    classifier: nn.Sequential

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.classifier(self.avgpool(self.features(x)).flatten(1))
        return scores
