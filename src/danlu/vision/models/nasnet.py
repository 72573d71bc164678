"""NASNet-A (Zoph et al., 2017). Each of its two cells is a table of five sums."""

from typing import NamedTuple

import danlu
from danlu import Tensor, nn
from danlu.nn import functional
from danlu.vision.models import _published
from danlu.vision.models._blocks import TwoPartClassifier, named, normed, pointwise, ported_norm
from danlu.vision.models._builders import builder

# A cell's states: its two inputs, then its sums.
_EARLIER, _LATEST, _SUM0, _SUM1 = range(4)


class _Design(NamedTuple):
    stride: int
    sums: tuple[tuple[tuple[str, int], tuple[str, int]], ...]  # for each term, an operation and the state that it reads
    outputs: tuple[int, ...]  # the states that are joined


_NORMAL = _Design(
    1,
    (
        (("sep5", _LATEST), ("sep3", _EARLIER)),
        (("sep5", _EARLIER), ("sep3", _EARLIER)),
        (("avg", _LATEST), ("identity", _EARLIER)),
        (("avg", _EARLIER), ("avg", _EARLIER)),
        (("sep3", _LATEST), ("identity", _LATEST)),
    ),
    (_EARLIER, 2, 3, 4, 5, 6),
)
_REDUCTION = _Design(
    2,
    (
        (("sep5", _LATEST), ("sep7", _EARLIER)),
        (("max", _LATEST), ("sep7", _EARLIER)),
        (("avg", _LATEST), ("sep5", _EARLIER)),
        (("identity", _SUM1), ("avg", _SUM0)),
        (("sep3", _SUM0), ("max", _LATEST)),
    ),
    (3, 4, 5, 6),
)


class _HalvingPad(nn.Module):
    """TensorFlow's SAME padding for a stride of 2: an even side gets one pixel less at its start than at its end."""

    def __init__(self, kernel: int) -> None:
        super().__init__()
        self.reach = kernel // 2

    def forward(self, x: Tensor) -> Tensor:
        top, left = (self.reach - 1 + size % 2 for size in x.shape[-2:])
        return functional.pad(x, (left, self.reach, top, self.reach))


class _HalvingPool(nn.Module):
    """3x3 pooling with that padding, which counts for nothing. On an even side the last window overhangs."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def forward(self, x: Tensor) -> Tensor:
        padding = x.shape[-2] % 2, x.shape[-1] % 2
        if self.kind == "avg":
            return functional.avg_pool2d(x, 3, 2, padding, ceil_mode=True, count_include_pad=False)
        pooled: Tensor = functional.max_pool2d(x, 3, 2, padding, ceil_mode=True)
        return pooled


def _separable(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    depthwise = nn.Conv2d(inputs, inputs, kernel, stride, kernel // 2 if stride == 1 else 0, groups=inputs, bias=False)
    pad = {} if stride == 1 else {"pad": _HalvingPad(kernel)}
    return named(**pad, depthwise_conv2d=depthwise, pointwise_conv2d=pointwise(inputs, outputs))


def _operation(name: str, inputs: int, outputs: int, stride: int) -> nn.Module:
    if name == "identity":
        return nn.Identity()
    if name == "avg" and stride == 1:
        return nn.AvgPool2d(3, 1, 1, count_include_pad=False)
    if name in ("avg", "max"):
        return _HalvingPool(name)
    kernel = int(name.removeprefix("sep"))
    return named(
        act_1=nn.ReLU(),
        separable_1=_separable(inputs, outputs, kernel, stride),
        bn_sep_1=ported_norm(outputs),
        act_2=nn.ReLU(inplace=True),
        separable_2=_separable(outputs, outputs, kernel, 1),
        bn_sep_2=ported_norm(outputs),
    )


def _squeeze(inputs: int, outputs: int) -> nn.Sequential:
    return named(act=nn.ReLU(), conv=pointwise(inputs, outputs), bn=ported_norm(outputs))


class _Cell(nn.Module):
    """Brings its two inputs to `width` channels, and runs a design on them.

    `earlier` is None for the first cell, which reads one input twice. With `halve` the earlier input is twice as large,
    and is sampled on two grids that lie a pixel apart.
    """

    def __init__(self, design: _Design, width: int, latest: int, earlier: int | None, halve: bool) -> None:
        super().__init__()
        self.design, self.halve, self.squeezes = design, halve, earlier is not None and not halve
        if earlier is not None and not halve:
            self.conv_prev_1x1 = _squeeze(earlier, width)
        self.conv_1x1 = _squeeze(latest, width)
        if earlier is not None and halve:
            self.path_1, self.path_2 = (named(conv=pointwise(earlier, width // 2)) for _ in range(2))
            self.final_path_bn = ported_norm(width)
        for number, terms in enumerate(design.sums):
            for side, (name, state) in zip(("left", "right"), terms, strict=True):
                inputs = latest if earlier is None and state == _EARLIER else width
                stride = design.stride if state <= _LATEST else 1
                self.add_module(f"comb_iter_{number}_{side}", _operation(name, inputs, width, stride))

    def forward(self, latest: Tensor, earlier: Tensor) -> Tensor:
        if self.halve:
            grid = earlier.relu()
            shifted = functional.pad(grid[..., 1:, 1:], (0, 1, 0, 1))
            halves = self.path_1(grid[..., ::2, ::2]), self.path_2(shifted[..., ::2, ::2])
            earlier = self.final_path_bn(danlu.cat(halves, 1))
        elif self.squeezes:
            earlier = self.conv_prev_1x1(earlier)
        states = [earlier, self.conv_1x1(latest)]
        for number, ((_, left), (_, right)) in enumerate(self.design.sums):
            name = f"comb_iter_{number}"
            states.append(getattr(self, f"{name}_left")(states[left]) + getattr(self, f"{name}_right")(states[right]))
        return danlu.cat([states[index] for index in self.design.outputs], 1)


class NASNetALarge(TwoPartClassifier):
    """NASNet-A (6 @ 4032): two reduction cells, then three runs of six normal cells. It is made for 331x331."""

    def __init__(self, num_classes: int = 1000, in_chans: int = 3, *, drop_rate: float = 0.0) -> None:
        super().__init__(4032, num_classes, drop_rate)
        self.conv0 = normed(in_chans, 96, 3, stride=2, relu=False)
        plan = [("cell_stem_0", _REDUCTION, 42), ("cell_stem_1", _REDUCTION, 84)]
        for run in range(3):
            plan += [(f"reduction_cell_{run - 1}", _REDUCTION, 168 << run)] if run else []
            plan += [(f"cell_{6 * run + index}", _NORMAL, 168 << run) for index in range(6)]
        self._cells = [name for name, _, _ in plan]
        latest, earlier, halve = 96, None, False
        for name, design, width in plan:
            self.add_module(name, _Cell(design, width, latest, earlier, halve))
            earlier = earlier if name.startswith("reduction") else latest
            latest, halve = width * len(design.outputs), design.stride == 2
        self.last_linear = self._linear()

    def forward_features(self, x: Tensor) -> Tensor:
        latest: Tensor = self.conv0(x)
        earlier = latest
        for name in self._cells:  # The cell after a reduction between runs reads the same earlier input as that did.
            latest, earlier = getattr(self, name)(latest, earlier), earlier if name.startswith("reduction") else latest
        return latest.relu()


nasnetalarge = builder("nasnetalarge", NASNetALarge, _published.NASNetALarge_Weights)
