"""Dual path networks (Chen et al., 2017): a residual path and a densely connected one, fed by the same branches."""

from collections.abc import Sequence
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.vision.models import _published
from danlu.vision.models._blocks import TwoPartClassifier, named, normed, pointwise, ported_norm
from danlu.vision.models._builders import builder


def _activated(channels: int, **conv: nn.Module) -> nn.Sequential:
    return named(bn=ported_norm(channels), act=nn.ReLU(inplace=True), **conv)


class _DualPathBlock(nn.Module):
    """Adds to the first `residual` channels of its input, and appends `growth` new ones.

    The first block of a stage has a `stride`, and projects its input. `split` gives each path its own last convolution.
    """

    def __init__(
        self, inputs: int, waist: int, residual: int, growth: int, groups: int, split: bool, stride: int | None
    ) -> None:
        super().__init__()
        self.residual, self.split, self.projection = residual, split, f"c1x1_w_s{stride}" if stride else None
        if self.projection:
            self.add_module(
                self.projection, _activated(inputs, conv=pointwise(inputs, residual + 2 * growth, stride or 1))
            )
        self.c1x1_a = _activated(inputs, conv=pointwise(inputs, waist))
        self.c3x3_b = _activated(waist, conv=nn.Conv2d(waist, waist, 3, stride or 1, 1, groups=groups, bias=False))
        if split:
            self.c1x1_c, self.c1x1_c1, self.c1x1_c2 = (
                _activated(waist),
                pointwise(waist, residual),
                pointwise(waist, growth),
            )
        else:
            self.c1x1_c = _activated(waist, conv=pointwise(waist, residual + growth))

    def forward(self, x: Tensor) -> Tensor:
        kept = self.get_submodule(self.projection)(x) if self.projection else x
        y, cut = self.c1x1_c(self.c3x3_b(self.c1x1_a(x))), self.residual
        change, grown = (self.c1x1_c1(y), self.c1x1_c2(y)) if self.split else (y[:, :cut], y[:, cut:])
        return danlu.cat([kept[:, :cut] + change, kept[:, cut:], grown], 1)


class DPN(TwoPartClassifier):
    """Four stages of `k_sec[i]` blocks, whose dense paths grow by `inc_sec[i]`; the first has `k_r` hidden channels.

    `small` means a 3x3 stem and a residual path a quarter as wide.
    """

    _last = "classifier"

    def __init__(
        self,
        k_sec: Sequence[int] = (3, 4, 20, 3),
        inc_sec: Sequence[int] = (16, 32, 24, 128),
        k_r: int = 96,
        groups: int = 32,
        num_classes: int = 1000,
        in_chans: int = 3,
        *,
        small: bool = False,
        num_init_features: int = 64,
        b: bool = False,
        drop_rate: float = 0.0,
    ) -> None:
        kernel, width = 3 if small else 7, num_init_features
        parts = {"conv1_1": normed(in_chans, width, kernel, 2, kernel // 2), "conv1_pool": nn.MaxPool2d(3, 2, 1)}
        for stage, (depth, growth) in enumerate(zip(k_sec, inc_sec, strict=True)):
            residual = (64 if small else 256) << stage
            for number in range(1, depth + 1):
                stride = min(stage + 1, 2) if number == 1 else None
                parts[f"conv{stage + 2}_{number}"] = _DualPathBlock(
                    width, k_r << stage, residual, growth, groups, b, stride
                )
                width = residual + (number + 2) * growth
        super().__init__(width, num_classes, drop_rate)
        self.features = named(**parts, conv5_bn_ac=_activated(width))
        self.classifier = nn.Conv2d(width, num_classes, 1) if num_classes else nn.Identity()

    def forward_features(self, x: Tensor) -> Tensor:
        maps: Tensor = self.features(x)
        return maps


_68: dict[str, Any] = {"k_sec": (3, 4, 12, 3), "inc_sec": (16, 32, 32, 64), "k_r": 128, "num_init_features": 10}
_WIDE: dict[str, Any] = {"inc_sec": (16, 32, 32, 128), "k_r": 160, "groups": 40}
_107: dict[str, Any] = {"k_sec": (4, 8, 20, 3), "inc_sec": (20, 64, 64, 128), "k_r": 200, "groups": 50}

dpn68 = builder("dpn68", DPN, _published.DPN68_Weights, **_68, small=True)
dpn68b = builder("dpn68b", DPN, _published.DPN68B_Weights, **_68, small=True, b=True)
dpn92 = builder("dpn92", DPN, _published.DPN92_Weights)
dpn98 = builder("dpn98", DPN, _published.DPN98_Weights, **_WIDE, k_sec=(3, 6, 20, 3), num_init_features=96)
dpn107 = builder("dpn107", DPN, _published.DPN107_Weights, **_107, num_init_features=128)
dpn131 = builder("dpn131", DPN, _published.DPN131_Weights, **_WIDE, k_sec=(4, 8, 28, 3), num_init_features=128)
