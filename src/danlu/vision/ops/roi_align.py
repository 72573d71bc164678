"""Bilinear pooling over boxes (He et al., "Mask R-CNN")."""

from __future__ import annotations

from danlu import nn
from danlu._core.tensor import Tensor
from danlu._ops.operands import Sizes
from danlu._ops.regions import Cut
from danlu.nn.modules._printing import settings
from danlu.vision.ops._regions import pool_regions
from danlu.vision.ops._utils import Boxes

__all__ = ["RoIAlign", "roi_align"]


def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Cut each box into `output_size` bins, and average bilinear samples in each: (N, C, H, W) to (K, C, *bins).

    `boxes` holds K rows (image, x1, y1, x2, y2), or is a list with each image's (L, 4). `spatial_scale` turns their
    units into the input's pixels. A bin has `sampling_ratio` samples each way, or by default about one in each pixel.
    With `aligned`, pixel i has its centre at i + 1/2 and not at i.
    """
    return pool_regions(
        "roi_align", input, boxes, Cut.CENTRED if aligned else Cut.SAMPLED, output_size, spatial_scale, sampling_ratio
    )


class RoIAlign(nn.Module):
    """`roi_align` as a layer."""

    def __init__(self, output_size: Sizes, spatial_scale: float, sampling_ratio: int, aligned: bool = False) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)

    def extra_repr(self) -> str:
        return settings(self, "output_size", "spatial_scale", "sampling_ratio", "aligned")
