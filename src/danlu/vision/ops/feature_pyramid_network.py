"""Features of equal width at every scale (Lin et al., "Feature Pyramid Networks for Object Detection")."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from danlu import nn
from danlu._core.tensor import Tensor
from danlu.nn import functional as F
from danlu.vision.ops._utils import rename_layers
from danlu.vision.ops.misc import Conv2dNormActivation, Layer

__all__ = ["ExtraFPNBlock", "FeaturePyramidNetwork", "LastLevelMaxPool", "LastLevelP6P7"]

Levels = tuple[list[Tensor], list[str]]


def _initialise(modules: Iterable[nn.Module]) -> None:
    """No activation follows these convolutions, so their gain is 1."""
    for convolution in (module for module in modules if isinstance(module, nn.Conv2d)):
        nn.init.kaiming_uniform_(convolution.weight, a=1)
        if convolution.bias is not None:
            nn.init.zeros_(convolution.bias)


class ExtraFPNBlock(nn.Module):
    """Adds coarser levels. It takes the pyramid's levels, its inputs and their names, and gives levels and names."""

    def forward(self, results: list[Tensor], x: list[Tensor], names: list[str]) -> Levels:
        raise NotImplementedError(f"{type(self).__name__} must define forward(results, x, names).")


class LastLevelMaxPool(ExtraFPNBlock):
    """Adds the level "pool": every second pixel of the coarsest."""

    def forward(self, results: list[Tensor], x: list[Tensor], names: list[str]) -> Levels:
        return [*results, F.max_pool2d(results[-1], 1, 2)], [*names, "pool"]


class LastLevelP6P7(ExtraFPNBlock):
    """Adds "p6" and "p7" by two strided convolutions: of the coarsest level if the widths agree, else of its input."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.p6, self.p7 = (nn.Conv2d(width, out_channels, 3, 2, 1) for width in (in_channels, out_channels))
        self.use_P5 = in_channels == out_channels
        _initialise(self.children())

    def forward(self, p: list[Tensor], c: list[Tensor], names: list[str]) -> Levels:
        sixth = self.p6((p if self.use_P5 else c)[-1])
        return [*p, sixth, self.p7(sixth.relu())], [*names, "p6", "p7"]


class FeaturePyramidNetwork(nn.Module):
    """Brings named feature maps, from fine to coarse, to `out_channels`, and adds each to the finer ones."""

    _version = 2

    def __init__(
        self,
        in_channels_list: Sequence[int],
        out_channels: int,
        extra_blocks: ExtraFPNBlock | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        if 0 in in_channels_list:
            raise ValueError(f"FeaturePyramidNetwork: a level has no channels in {in_channels_list}.")
        if not isinstance(extra_blocks, ExtraFPNBlock | None):
            raise TypeError(f"FeaturePyramidNetwork: a {type(extra_blocks).__name__} is no ExtraFPNBlock.")
        self.inner_blocks, self.layer_blocks = nn.ModuleList(), nn.ModuleList()
        for width in in_channels_list:
            for blocks, inputs, size in ((self.inner_blocks, width, 1), (self.layer_blocks, out_channels, 3)):
                blocks.append(
                    Conv2dNormActivation(inputs, out_channels, size, norm_layer=norm_layer, activation_layer=None)
                )
        _initialise(self.modules())
        self.extra_blocks = extra_blocks

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        blocks = [f"{kind}_blocks.{level}" for kind in ("inner", "layer") for level in range(len(self.inner_blocks))]
        rename_layers(state_dict, prefix, {block: f"{block}.0" for block in blocks})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def forward(self, x: Mapping[str, Tensor]) -> OrderedDict[str, Tensor]:
        names, maps = list(x), list(x.values())
        if len(maps) != len(self.inner_blocks):
            raise ValueError(f"FeaturePyramidNetwork: made for {len(self.inner_blocks)} levels, but given {names}.")
        levels: list[Tensor] = []
        coarser = None
        for level in reversed(range(len(maps))):
            own = self.inner_blocks[level](maps[level])
            coarser = own if coarser is None else own + F.interpolate(coarser, own.shape[-2:])
            levels.insert(0, self.layer_blocks[level](coarser))
        if self.extra_blocks is not None:
            levels, names = self.extra_blocks(levels, maps, names)
        return OrderedDict(zip(names, levels, strict=True))
