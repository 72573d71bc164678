"""The fixed boxes from which a detector starts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.vision.models.detection.image_list import ImageList

__all__ = ["AnchorGenerator"]


class AnchorGenerator(nn.Module):
    """Puts a box of every size and ratio on each pixel of each feature map.

    `sizes` (roots of areas) and `aspect_ratios` (height over width) hold a tuple for each map. Flat `sizes` give each
    map one size, and flat `aspect_ratios` serve all maps.
    """

    def __init__(
        self, sizes: Sequence[Any] = ((128, 256, 512),), aspect_ratios: Sequence[Any] = ((0.5, 1.0, 2.0),)
    ) -> None:
        super().__init__()
        self.sizes = sizes if isinstance(sizes[0], Sequence) else tuple((size,) for size in sizes)
        self.aspect_ratios = aspect_ratios if isinstance(aspect_ratios[0], Sequence) else (aspect_ratios,) * len(sizes)
        self.cell_anchors = list(map(self.generate_anchors, self.sizes, self.aspect_ratios))

    def generate_anchors(
        self,
        scales: Sequence[float],
        aspect_ratios: Sequence[float],
        dtype: danlu.dtype = danlu.float32,
        device: Any = "cpu",
    ) -> Tensor:
        """The boxes of one pixel, round (0, 0) and with whole coordinates: all scales of one ratio, then the next."""
        sides, stretch = (danlu.tensor(values, dtype=dtype, device=device) for values in (scales, aspect_ratios))
        halves = (
            danlu.stack([danlu.outer(factor, sides).flatten() for factor in (1 / stretch.sqrt(), stretch.sqrt())], 1)
            / 2
        )
        return danlu.cat([-halves, halves], 1).round()

    def num_anchors_per_location(self) -> list[int]:
        return [len(cell) for cell in self.cell_anchors]

    def forward(self, image_list: ImageList, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        """For each image, the anchors (A, 4) of all maps: map by map, and within one by rows of pixels."""
        if len(feature_maps) != len(self.cell_anchors):
            raise AssertionError(
                f"AnchorGenerator: the backbone gives {len(feature_maps)} feature maps, but sizes and aspect_ratios "
                f"describe {len(self.cell_anchors)}. Each needs one tuple for each map."
            )
        levels = []
        for level, cell in zip(feature_maps, self.cell_anchors, strict=True):
            rows, columns = (
                danlu.arange(level.shape[dim], device=level.device)
                * (image_list.tensors.shape[dim] // level.shape[dim])
                for dim in (-2, -1)
            )
            y, x = danlu.meshgrid(rows, columns, indexing="ij")
            cell = cell.to(level.device, danlu.promote_types(level.dtype, danlu.float32))
            levels.append((danlu.stack([x, y, x, y], -1).reshape(-1, 1, 4) + cell).flatten(0, 1))
        return [danlu.cat(levels) for _ in image_list.image_sizes]
