"""Xception (Chollet, 2016): residual stacks of separable convolutions."""

import itertools

from danlu import Tensor, nn
from danlu.vision.models import _published
from danlu.vision.models._blocks import TwoPartClassifier, initialize, named, pointwise
from danlu.vision.models._builders import builder

# The widths through each block: three of the entry flow, eight of the middle flow, one of the exit flow.
_BLOCKS = ((64, 128, 128), (128, 256, 256), (256, 728, 728), *[(728,) * 4] * 8, (728, 728, 1024))


def _separable(inputs: int, outputs: int) -> nn.Sequential:
    depthwise = nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs, bias=False)
    return named(conv1=depthwise, pointwise=pointwise(inputs, outputs))


class _Block(nn.Module):
    """ReLU, separable convolution and norm from each width to the next. A block that widens also halves the image."""

    def __init__(self, widths: tuple[int, ...], rectified: bool) -> None:
        super().__init__()
        self.halves = widths[0] != widths[-1]
        if self.halves:
            self.skip, self.skipbn = pointwise(widths[0], widths[-1], 2), nn.BatchNorm2d(widths[-1])
        self.rep = nn.Sequential()
        for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            if index or not rectified:
                self.rep.append(nn.ReLU(inplace=index > 0))  # The shortcut needs the block's input as it was.
            self.rep.extend([_separable(inputs, outputs), nn.BatchNorm2d(outputs)])
        if self.halves:
            self.rep.append(nn.MaxPool2d(3, stride=2, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.rep(x) + (self.skipbn(self.skip(x)) if self.halves else x)
        return y


class Xception(TwoPartClassifier):
    """Two plain convolutions, twelve blocks and two separable convolutions. It is made for 299x299."""

    _last = "fc"

    def __init__(self, num_classes: int = 1000, in_chans: int = 3, drop_rate: float = 0.0) -> None:
        super().__init__(2048, num_classes, drop_rate)
        self._trunk: list[str] = []
        self._add_unit(1, nn.Conv2d(in_chans, 32, 3, stride=2, bias=False), 32)
        self._add_unit(2, nn.Conv2d(32, 64, 3, bias=False), 64)
        for number, widths in enumerate(_BLOCKS, 1):
            self._add(f"block{number}", _Block(widths, rectified=number == 1))
        self._add_unit(3, _separable(1024, 1536), 1536)
        self._add_unit(4, _separable(1536, 2048), 2048)
        self.fc = self._linear()
        initialize(self)

    def _add(self, name: str, layer: nn.Module) -> None:
        self.add_module(name, layer)
        self._trunk.append(name)

    def _add_unit(self, number: int, conv: nn.Module, width: int) -> None:
        for kind, layer in (("conv", conv), ("bn", nn.BatchNorm2d(width)), ("act", nn.ReLU(inplace=True))):
            self._add(f"{kind}{number}", layer)

    def forward_features(self, x: Tensor) -> Tensor:
        for name in self._trunk:
            x = getattr(self, name)(x)
        return x


xception = builder("xception", Xception, _published.Xception_Weights)
legacy_xception = builder("legacy_xception", Xception, _published.Xception_Weights)
