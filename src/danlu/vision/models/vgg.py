"""VGG (Simonyan and Zisserman, 2014): five stages of 3x3 convolutions."""

from collections.abc import Sequence
from typing import Any

from danlu import nn
from danlu.vision.models._blocks import PooledClassifier, dense, initialize, small_normal
from danlu.vision.models._builders import builder
from danlu.vision.models._published import (
    VGG11_BN_Weights,
    VGG11_Weights,
    VGG13_BN_Weights,
    VGG13_Weights,
    VGG16_BN_Weights,
    VGG16_Weights,
    VGG19_BN_Weights,
    VGG19_Weights,
)


def _stages(*depths: int) -> list[int | str]:
    steps: list[int | str] = []
    for width, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        steps += [*[width] * depth, "M"]
    return steps


# The paper's configurations. A number is a convolution's width, and "M" halves the image.
cfgs = {
    "A": _stages(1, 1, 2, 2, 2),
    "B": _stages(2, 2, 2, 2, 2),
    "D": _stages(2, 2, 3, 3, 3),
    "E": _stages(2, 2, 4, 4, 4),
}


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """The convolutional part for one of `cfgs`."""
    features, width = nn.Sequential(), 3
    for step in cfg:
        if step == "M":
            features.append(nn.MaxPool2d(2, stride=2))
            continue
        features.append(nn.Conv2d(width, width := int(step), 3, padding=1))
        if batch_norm:
            features.append(nn.BatchNorm2d(width))
        features.append(nn.ReLU(inplace=True))
    return features


class VGG(PooledClassifier):
    """`features`, which give 512 channels, then three linear layers. Images are at least 32x32."""

    def __init__(
        self, features: nn.Sequential, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features, self.avgpool = features, nn.AdaptiveAvgPool2d((7, 7))
        hidden = [layer for inputs in (512 * 49, 4096) for layer in (*dense(inputs, 4096), nn.Dropout(dropout))]
        self.classifier = nn.Sequential(*hidden, nn.Linear(4096, num_classes))
        if init_weights:
            initialize(self, linear=small_normal)


def _vgg(cfg: str, batch_norm: bool = False, **kwargs: Any) -> VGG:
    return VGG(make_layers(cfgs[cfg], batch_norm), **kwargs)


def _undrawn(state: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["init_weights"] = False  # They would be drawn only to be replaced.
    return state


vgg11 = builder("vgg11", _vgg, VGG11_Weights, fit=_undrawn, cfg="A")
vgg13 = builder("vgg13", _vgg, VGG13_Weights, fit=_undrawn, cfg="B")
vgg16 = builder("vgg16", _vgg, VGG16_Weights, fit=_undrawn, cfg="D")
vgg19 = builder("vgg19", _vgg, VGG19_Weights, fit=_undrawn, cfg="E")
vgg11_bn = builder("vgg11_bn", _vgg, VGG11_BN_Weights, fit=_undrawn, cfg="A", batch_norm=True)
vgg13_bn = builder("vgg13_bn", _vgg, VGG13_BN_Weights, fit=_undrawn, cfg="B", batch_norm=True)
vgg16_bn = builder("vgg16_bn", _vgg, VGG16_BN_Weights, fit=_undrawn, cfg="D", batch_norm=True)
vgg19_bn = builder("vgg19_bn", _vgg, VGG19_BN_Weights, fit=_undrawn, cfg="E", batch_norm=True)
