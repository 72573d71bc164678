"""Position-sensitive average pooling over boxes (Dai et al., "R-FCN")."""

from __future__ import annotations

from danlu import nn
from danlu._core.tensor import Tensor
from danlu._ops.operands import Sizes
from danlu._ops.regions import Cut
from danlu.nn.modules._printing import settings
from danlu.vision.ops._regions import pool_regions
from danlu.vision.ops._utils import Boxes

__all__ = ["PSRoIPool", "ps_roi_pool"]


def ps_roi_pool(input: Tensor, boxes: Boxes, output_size: Sizes, spatial_scale: float = 1.0) -> Tensor:
    """The mean of whole pixels in each bin, with the arguments and the channels of `ps_roi_align`.

    As in torchvision, the result never reads the input's last row and column, but the gradient does reach them.
    """
    return pool_regions("ps_roi_pool", input, boxes, Cut.EXCLUSIVE_SHORT, output_size, spatial_scale)


class PSRoIPool(nn.Module):
    """`ps_roi_pool` as a layer."""

    def __init__(self, output_size: Sizes, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return settings(self, "output_size", "spatial_scale")
