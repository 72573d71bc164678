"""Pooling each box from the level of a pyramid that suits its size."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import danlu
from danlu import nn
from danlu._core.tensor import Tensor
from danlu._ops.operands import Sizes
from danlu.nn.modules._printing import settings
from danlu.nn.modules.utils import expand
from danlu.vision.ops._utils import convert_boxes_to_roi_format
from danlu.vision.ops.boxes import box_area
from danlu.vision.ops.roi_align import roi_align

__all__ = ["MultiScaleRoIAlign"]


class MultiScaleRoIAlign(nn.Module):
    """`roi_align` over the maps named in `featmap_names`.

    Level k has 2^-k pixels for each of the image's, and a box of area s² goes to level `canonical_level` +
    log2(s / `canonical_scale`), rounded down. The maps' levels are found from their heights in the first call.
    """

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: Sizes,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        self.featmap_names, self.output_size, self.sampling_ratio = (
            featmap_names,
            expand(output_size, 2),
            sampling_ratio,
        )
        self.canonical_scale, self.canonical_level = canonical_scale, canonical_level
        self.scales: list[float] | None = None

    def forward(
        self, x: Mapping[str, Tensor], boxes: Sequence[Tensor], image_shapes: Sequence[Sequence[int]]
    ) -> Tensor:
        """Pool each image's boxes (L, 4) into (K, C, *output_size). `image_shapes` are (H, W) before padding."""
        maps = [level for name, level in x.items() if name in self.featmap_names]
        if not maps:
            raise ValueError(f"MultiScaleRoIAlign: none of {self.featmap_names} is among the maps {list(x)}.")
        if not image_shapes:
            raise ValueError("MultiScaleRoIAlign: image_shapes is empty.")
        if self.scales is None:
            height = max(shape[0] for shape in image_shapes)
            self.scales = [2.0 ** round(math.log2(level.shape[-2] / height)) for level in maps]
        rois = convert_boxes_to_roi_format(boxes).detach()
        if len(maps) == 1:
            return roi_align(maps[0], rois, self.output_size, self.scales[0], self.sampling_ratio)
        finest, coarsest = (-round(math.log2(self.scales[end])) for end in (0, -1))
        fitting = self.canonical_level + (box_area(rois[:, 1:]).sqrt() / self.canonical_scale).log2() + 1e-6
        chosen = fitting.nan_to_num(0.0).floor().clamp(finest, coarsest) - finest
        members = [(chosen == number).nonzero()[:, 0] for number in range(len(maps))]
        pooled = danlu.cat(
            [
                roi_align(level, rois[own], self.output_size, scale, self.sampling_ratio)
                for level, own, scale in zip(maps, members, self.scales, strict=True)
            ]
        )
        return pooled.new_zeros((rois.shape[0], *pooled.shape[1:])).index_copy_(0, danlu.cat(members), pooled)

    def extra_repr(self) -> str:
        return settings(self, "featmap_names", "output_size", "sampling_ratio")
