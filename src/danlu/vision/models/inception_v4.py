"""Inception v4 (Szegedy et al., 2016)."""

import danlu
from danlu import Tensor, nn
from danlu.vision.models import _published
from danlu.vision.models._blocks import Branches, TwoPartClassifier, normed
from danlu.vision.models._builders import builder

# A kind of convolution is its kernel, stride and padding.
_Kind = tuple[tuple[int, int], int, tuple[int, int]]
_POINT: _Kind = (1, 1), 1, (0, 0)
_SQUARE: _Kind = (3, 3), 1, (1, 1)
_VALID: _Kind = (3, 3), 1, (0, 0)
_HALVE: _Kind = (3, 3), 2, (0, 0)
_ROW3: _Kind = (1, 3), 1, (0, 1)
_COLUMN3: _Kind = (3, 1), 1, (1, 0)
_ROW7: _Kind = (1, 7), 1, (0, 3)
_COLUMN7: _Kind = (7, 1), 1, (3, 0)


def _chain(inputs: int, *steps: tuple[_Kind, int]) -> nn.Sequential:
    """One convolution, or a sequence of them. A step is a kind and a width."""
    layers = [normed(inputs, inputs := outputs, *kind) for kind, outputs in steps]
    return layers[0] if len(layers) == 1 else nn.Sequential(*layers)


def _average(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.AvgPool2d(3, 1, 1, count_include_pad=False), normed(inputs, outputs, 1))


def _numbered(*branches: nn.Module) -> Branches:
    return Branches({f"branch{number}": branch for number, branch in enumerate(branches)})


def _stem(inputs: int) -> list[nn.Module]:
    return [
        *_chain(inputs, (_HALVE, 32), (_VALID, 32), (_SQUARE, 64)),
        Branches({"maxpool": nn.MaxPool2d(3, 2), "conv": _chain(64, (_HALVE, 96))}),
        _numbered(
            _chain(160, (_POINT, 64), (_VALID, 96)),
            _chain(160, (_POINT, 64), (_ROW7, 64), (_COLUMN7, 64), (_VALID, 96)),
        ),
        Branches({"conv": _chain(192, (_HALVE, 192)), "maxpool": nn.MaxPool2d(3, 2)}),
    ]


def _inception_a() -> Branches:
    return _numbered(
        _chain(384, (_POINT, 96)),
        _chain(384, (_POINT, 64), (_SQUARE, 96)),
        _chain(384, (_POINT, 64), (_SQUARE, 96), (_SQUARE, 96)),
        _average(384, 96),
    )


def _reduction_a() -> Branches:
    return _numbered(
        _chain(384, (_HALVE, 384)), _chain(384, (_POINT, 192), (_SQUARE, 224), (_HALVE, 256)), nn.MaxPool2d(3, 2)
    )


def _inception_b() -> Branches:
    return _numbered(
        _chain(1024, (_POINT, 384)),
        _chain(1024, (_POINT, 192), (_ROW7, 224), (_COLUMN7, 256)),
        _chain(1024, (_POINT, 192), (_COLUMN7, 192), (_ROW7, 224), (_COLUMN7, 224), (_ROW7, 256)),
        _average(1024, 128),
    )


def _reduction_b() -> Branches:
    return _numbered(
        _chain(1024, (_POINT, 192), (_HALVE, 192)),
        _chain(1024, (_POINT, 256), (_ROW7, 256), (_COLUMN7, 320), (_HALVE, 320)),
        nn.MaxPool2d(3, 2),
    )


class _InceptionC(nn.Module):
    """Its two middle branches each end in a fork: a row and a column."""

    def __init__(self) -> None:
        super().__init__()
        self.branch0 = _chain(1536, (_POINT, 256))
        self.branch1_0 = _chain(1536, (_POINT, 384))
        self.branch1_1a, self.branch1_1b = (_chain(384, (kind, 256)) for kind in (_ROW3, _COLUMN3))
        self.branch2_0, self.branch2_1, self.branch2_2 = _chain(1536, (_POINT, 384), (_COLUMN3, 448), (_ROW3, 512))
        self.branch2_3a, self.branch2_3b = (_chain(512, (kind, 256)) for kind in (_ROW3, _COLUMN3))
        self.branch3 = _average(1536, 256)

    def forward(self, x: Tensor) -> Tensor:
        short, long = self.branch1_0(x), self.branch2_2(self.branch2_1(self.branch2_0(x)))
        forks = self.branch1_1a(short), self.branch1_1b(short), self.branch2_3a(long), self.branch2_3b(long)
        return danlu.cat([self.branch0(x), *forks, self.branch3(x)], 1)


class InceptionV4(TwoPartClassifier):
    """A stem and 4, 7 and 3 modules of the kinds A, B and C. It is made for 299x299, and takes 75x75 or more."""

    def __init__(self, num_classes: int = 1000, in_chans: int = 3, *, drop_rate: float = 0.0) -> None:
        super().__init__(1536, num_classes, drop_rate)
        modules = [*[_inception_a] * 4, _reduction_a, *[_inception_b] * 7, _reduction_b, *[_InceptionC] * 3]
        self.features = nn.Sequential(*_stem(in_chans), *(make() for make in modules))
        self.last_linear = self._linear()

    def forward_features(self, x: Tensor) -> Tensor:
        maps: Tensor = self.features(x)
        return maps


inception_v4 = builder("inception_v4", InceptionV4, _published.Inception_V4_Weights)
