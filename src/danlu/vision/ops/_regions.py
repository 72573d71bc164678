"""What the four operators that pool over boxes share: checking their arguments, and the choice of primitive."""

from __future__ import annotations

import math
import operator

from danlu._core.dispatch import bind, bind_several
from danlu._core.tensor import Tensor
from danlu._ops.operands import Sizes, per_axis
from danlu._ops.regions import Binning, Cut, RegionAverage, RegionMax
from danlu.vision.ops._utils import Boxes, convert_boxes_to_roi_format, errors_named, require_tensors


def pool_regions(
    name: str, input: Tensor, boxes: Boxes, cut: Cut, output_size: Sizes, scale: float, samples: int = 0
) -> Tensor:
    """The operator `name`: one of the four that pool over boxes."""
    with errors_named(name):
        require_tensors(input=input)
        if isinstance(boxes, list | tuple):
            boxes = convert_boxes_to_roi_format(boxes)
        if not isinstance(boxes, Tensor) or boxes.ndim != 2 or boxes.shape[1] != 5:
            found = tuple(boxes.shape) if isinstance(boxes, Tensor) else f"a {type(boxes).__name__}"
            raise AssertionError(
                f"{name}: the boxes must be a tensor of rows (image, x1, y1, x2, y2), or a list with a tensor (L, 4) "
                f"for each image, but are {found}."
            )
        if not math.isfinite(scale):
            raise ValueError(f"spatial_scale must be finite, not {scale}.")
        (rows, columns), samples = per_axis("output_size", output_size, 2, 1), max(operator.index(samples), 0)
        binning = Binning(cut, (rows, columns), float(scale), samples, name.startswith("ps_"))
        inputs, params = (input, boxes.detach()), (binning,)
        return (
            bind_several(RegionMax, inputs, params)[0] if cut is Cut.INCLUSIVE else bind(RegionAverage, inputs, params)
        )
