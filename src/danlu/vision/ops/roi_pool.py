"""Max pooling over boxes (Girshick, "Fast R-CNN")."""

from __future__ import annotations

from danlu import nn
from danlu._core.tensor import Tensor
from danlu._ops.operands import Sizes
from danlu._ops.regions import Cut
from danlu.nn.modules._printing import settings
from danlu.vision.ops._regions import pool_regions
from danlu.vision.ops._utils import Boxes

__all__ = ["RoIPool", "roi_pool"]


def roi_pool(input: Tensor, boxes: Boxes, output_size: Sizes, spatial_scale: float = 1.0) -> Tensor:
    """Round each box to whole pixels, cut it into `output_size` bins, and take the maximum of each.

    The arguments and the shapes are those of `roi_align`. A bin that lies outside the input gives 0.
    """
    return pool_regions("roi_pool", input, boxes, Cut.INCLUSIVE, output_size, spatial_scale)


class RoIPool(nn.Module):
    """`roi_pool` as a layer."""

    def __init__(self, output_size: Sizes, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return settings(self, "output_size", "spatial_scale")
