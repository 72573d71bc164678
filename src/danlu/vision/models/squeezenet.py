"""SqueezeNet (Iandola et al., 2016)."""

import danlu
from danlu import Tensor, nn
from danlu.vision.models._blocks import initialize, small_normal
from danlu.vision.models._builders import builder
from danlu.vision.models._published import SqueezeNet1_0_Weights, SqueezeNet1_1_Weights

# the stem's width and kernel, and the fire modules before which the image is halved
_VERSIONS = {"1_0": (96, 7, (0, 3, 7)), "1_1": (64, 3, (0, 2, 4))}


class Fire(nn.Module):
    """A 1x1 convolution to few channels, then a 1x1 and a 3x3 one side by side."""

    def __init__(self, inplanes: int, squeeze_planes: int, expand1x1_planes: int, expand3x3_planes: int) -> None:
        super().__init__()
        self.inplanes = inplanes
        self.squeeze, self.squeeze_activation = nn.Conv2d(inplanes, squeeze_planes, 1), nn.ReLU(inplace=True)
        self.expand1x1, self.expand1x1_activation = nn.Conv2d(squeeze_planes, expand1x1_planes, 1), nn.ReLU(True)
        self.expand3x3, self.expand3x3_activation = nn.Conv2d(squeeze_planes, expand3x3_planes, 3, 1, 1), nn.ReLU(True)

    def forward(self, x: Tensor) -> Tensor:
        few = self.squeeze_activation(self.squeeze(x))
        points = self.expand1x1_activation(self.expand1x1(few))
        return danlu.cat([points, self.expand3x3_activation(self.expand3x3(few))], 1)


class SqueezeNet(nn.Module):
    """A stem, eight fire modules and a convolutional classifier. `version` is "1_0" or the cheaper "1_1"."""

    def __init__(self, version: str = "1_0", num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        if version not in _VERSIONS:
            raise ValueError(f"SqueezeNet: version must be '1_0' or '1_1', but is {version!r}.")
        width, kernel, pooled = _VERSIONS[version]
        self.num_classes = num_classes
        self.features = nn.Sequential(nn.Conv2d(3, width, kernel, stride=2), nn.ReLU(inplace=True))
        for index in range(8):
            if index in pooled:
                self.features.append(nn.MaxPool2d(3, stride=2, ceil_mode=True))
            half = 64 * (index // 2 + 1)
            self.features.append(Fire(width, half // 4, half, half))
            width = 2 * half
        scores = nn.Conv2d(width, num_classes, 1)
        self.classifier = nn.Sequential(
            nn.Dropout(dropout), scores, nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d((1, 1))
        )
        initialize(self.features, nn.init.kaiming_uniform_)
        initialize(self.classifier, small_normal)

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.classifier(self.features(x))
        return scores.flatten(1)


squeezenet1_0 = builder("squeezenet1_0", SqueezeNet, SqueezeNet1_0_Weights, version="1_0")
squeezenet1_1 = builder("squeezenet1_1", SqueezeNet, SqueezeNet1_1_Weights, version="1_1")
