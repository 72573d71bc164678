"""AlexNet, in the one-tower form of Krizhevsky (2014)."""

from danlu import nn
from danlu.vision.models._blocks import PooledClassifier, dense
from danlu.vision.models._builders import builder
from danlu.vision.models._published import AlexNet_Weights

# channels, kernel, stride, padding, and whether pooling follows
_CONVOLUTIONS = (
    (64, 11, 4, 2, True),
    (192, 5, 1, 2, True),
    (384, 3, 1, 1, False),
    (256, 3, 1, 1, False),
    (256, 3, 1, 1, True),
)


class AlexNet(PooledClassifier):
    """Five convolutions and three linear layers, for images of at least 63x63."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features, width = nn.Sequential(), 3
        for outputs, kernel, stride, padding, pooled in _CONVOLUTIONS:
            self.features.extend([nn.Conv2d(width, outputs, kernel, stride, padding), nn.ReLU(inplace=True)])
            if pooled:
                self.features.append(nn.MaxPool2d(3, stride=2))
            width = outputs
        self.avgpool = nn.AdaptiveAvgPool2d((6, 6))
        hidden = [layer for inputs in (width * 36, 4096) for layer in (nn.Dropout(dropout), *dense(inputs, 4096))]
        self.classifier = nn.Sequential(*hidden, nn.Linear(4096, num_classes))


alexnet = builder("alexnet", AlexNet, AlexNet_Weights)
