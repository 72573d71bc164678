"""What the operators on boxes share."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import danlu
from danlu._core.dispatch import bind, bind_several
from danlu._core.tensor import Tensor
from danlu._ops.regions import Binning, Cut, RegionAverage, RegionMax
from danlu.nn.modules.utils import expand

Boxes = Tensor | Sequence[Tensor]
PerAxis = int | Sequence[int]


@contextmanager
def named(name: str) -> Iterator[None]:
    """Start the message of an error with the name that the user called."""
    try:
        yield
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        if len(error.args) == 1:
            error.args = (f"{name}: {error.args[0]}",)
        raise


def pair(value: PerAxis, name: str, least: int) -> tuple[int, int]:
    values = [operator.index(number) for number in expand(value, 2)]
    if len(values) != 2 or min(values) < least:
        raise RuntimeError(f"{name} must be one or two integers of at least {least}, not {value}.")
    return values[0], values[1]


def require_tensors(**values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a tensor, not a {type(value).__name__}.")


def convert_boxes_to_roi_format(boxes: Sequence[Tensor]) -> Tensor:
    """Each image's boxes (L, 4), as rows (image, x1, y1, x2, y2)."""
    for image, own in enumerate(boxes):
        if not isinstance(own, Tensor) or own.ndim != 2 or own.shape[1] != 4:
            found = tuple(own.shape) if isinstance(own, Tensor) else f"a {type(own).__name__}"
            raise AssertionError(f"The boxes of each image must be a tensor (L, 4), but those of {image} are {found}.")
    corners = danlu.cat(list(boxes))
    corners = corners.to(danlu.promote_types(corners.dtype, danlu.float32))  # bfloat16 cannot count past 256
    images = danlu.cat([corners.new_full((own.shape[0], 1), image) for image, own in enumerate(boxes)])
    return danlu.cat([images, corners], 1)


def pool_regions(
    name: str, input: Tensor, boxes: Boxes, cut: Cut, output_size: PerAxis, scale: float, samples: int = 0
) -> Tensor:
    """The operator `name`: one of the four that pool over boxes."""
    with named(name):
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
        size, samples = pair(output_size, "output_size", 1), max(operator.index(samples), 0)
        inputs, params = (input, boxes.detach()), (Binning(cut, size, float(scale), samples, name.startswith("ps_")),)
        return (
            bind_several(RegionMax, inputs, params)[0] if cut is Cut.INCLUSIVE else bind(RegionAverage, inputs, params)
        )


def reduced(name: str, losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{name}: the reduction is 'none', 'mean' or 'sum', not {reduction!r}.")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def rename_layers(state_dict: dict[str, Any], prefix: str, paths: Mapping[str, str]) -> None:
    """Move the weights and biases of layers from their paths in early checkpoints to today's."""
    for old, new in paths.items():
        for kind in ("weight", "bias"):
            if f"{prefix}{old}.{kind}" in state_dict:
                state_dict[f"{prefix}{new}.{kind}"] = state_dict.pop(f"{prefix}{old}.{kind}")
