"""LeNet-5 (LeCun et al., 1998), with ReLU and max pooling."""

from danlu import nn
from danlu.vision.models._blocks import PooledClassifier, dense
from danlu.vision.models._builders import builder


class LeNet(PooledClassifier):
    """Two convolutions and three linear layers. It is made for 28x28, and pools other sizes from 12x12 up to fit."""

    def __init__(self, num_classes: int = 10, in_chans: int = 1) -> None:
        super().__init__()
        convolutions = nn.Conv2d(in_chans, 6, 5, padding=2), nn.Conv2d(6, 16, 5)
        self.features = nn.Sequential(
            *(part for conv in convolutions for part in (conv, nn.ReLU(True), nn.MaxPool2d(2)))
        )
        self.avgpool = nn.AdaptiveAvgPool2d(5)
        self.classifier = nn.Sequential(*dense(16 * 25, 120), *dense(120, 84), nn.Linear(84, num_classes))


lenet = builder("lenet", LeNet)
