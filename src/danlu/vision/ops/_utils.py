"""What the operators and layers of `ops` share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import danlu
from danlu._core.tensor import Tensor
from danlu._ops import loss_reduction

Boxes = Tensor | Sequence[Tensor]


@contextmanager
def errors_named(name: str) -> Iterator[None]:
    """Start the message of an error with the name that the user called."""
    try:
        yield
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        if len(error.args) == 1:
            error.args = (f"{name}: {error.args[0]}",)
        raise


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


def reduced(name: str, losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{name}: the reduction is 'none', 'mean' or 'sum', not {reduction!r}.")
    return loss_reduction.reduced(losses, reduction)


def rename_layers(state_dict: dict[str, Any], prefix: str, paths: Mapping[str, str]) -> None:
    """Move the weights and biases of layers from their paths in early checkpoints to today's."""
    for old, new in paths.items():
        for kind in ("weight", "bias"):
            if f"{prefix}{old}.{kind}" in state_dict:
                state_dict[f"{prefix}{new}.{kind}"] = state_dict.pop(f"{prefix}{old}.{kind}")
