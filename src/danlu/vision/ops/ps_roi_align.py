"""Position-sensitive bilinear pooling over boxes (Li et al., "Light-Head R-CNN")."""

from __future__ import annotations

from danlu import nn
from danlu._core.tensor import Tensor
from danlu._ops.operands import Sizes
from danlu._ops.regions import Cut
from danlu.nn.modules._printing import settings
from danlu.vision.ops._regions import pool_regions
from danlu.vision.ops._utils import Boxes

__all__ = ["PSRoIAlign", "ps_roi_align"]


def ps_roi_align(
    input: Tensor, boxes: Boxes, output_size: Sizes, spatial_scale: float = 1.0, sampling_ratio: int = -1
) -> Tensor:
    """`roi_align` with `aligned`, in which each bin reads channels of its own.

    With B bins, bin b of channel c comes from the input's channel c B + b, so the result is (K, C / B, *bins).
    """
    return pool_regions("ps_roi_align", input, boxes, Cut.CENTRED, output_size, spatial_scale, sampling_ratio)


class PSRoIAlign(nn.Module):
    """`ps_roi_align` as a layer."""

    def __init__(self, output_size: Sizes, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio = sampling_ratio

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)

    def extra_repr(self) -> str:
        return settings(self, "output_size", "spatial_scale", "sampling_ratio")
