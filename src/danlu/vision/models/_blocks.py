"""What the families share: the rule for initial weights, and small layers."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from danlu import Tensor, nn
from danlu.vision.ops import Conv2dNormActivation

Layer = Callable[..., nn.Module]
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


class PooledClassifier(nn.Module):
    """`features`, then `avgpool`, then `classifier` on the flattened result."""

    features: nn.Sequential
    avgpool: nn.Module
    classifier: nn.Sequential

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.classifier(self.avgpool(self.features(x)).flatten(1))
        return scores
