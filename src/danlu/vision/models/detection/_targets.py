"""Checking what a user says is in each image."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import danlu
from danlu import Tensor

Target = dict[str, Any]


class TargetError(AssertionError, ValueError):
    """torchvision raises the first of these, and raised the second in earlier versions."""


def describe(position: int, target: Mapping[str, Any]) -> str:
    """An image by its place in the batch, and by the `image_id` of its target if there is one."""
    known = target.get("image_id")
    if isinstance(known, Tensor):
        known = known.squeeze().tolist()
    return f"image {position} of the batch" + ("" if known is None else f" (image_id {known!r})")


def checked(images: Sequence[Tensor], targets: Sequence[Target]) -> list[Target]:
    if isinstance(targets, Mapping) or len(targets) != len(images):
        raise TargetError(f"The targets must be a list with a dict for each of the {len(images)} images.")
    return [
        _checked(position, image, target) for position, (image, target) in enumerate(zip(images, targets, strict=True))
    ]


def _checked(position: int, image: Tensor, target: Target) -> Target:
    """The target of an image without objects is put into shape, however its empty tensors were made."""
    if not isinstance(target, Mapping):
        raise TargetError(f"The target of image {position} of the batch is a {type(target).__name__}, not a dict.")

    def fault(text: str) -> TargetError:
        return TargetError(f"In {describe(position, target)}, {text}")

    if not isinstance(boxes := target.get("boxes"), Tensor):
        raise fault(f"the target needs a tensor 'boxes', but has {type(boxes).__name__}.")
    if boxes.numel() == 0:
        empty = {"boxes": image.new_zeros(0, 4), "labels": image.new_zeros(0, dtype=danlu.int64)}
        masks = {"masks": image.new_zeros(0, *image.shape[-2:], dtype=danlu.uint8)} if "masks" in target else {}
        return {**target, **empty, **masks}
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise fault(f"the boxes must be (N, 4), but are {tuple(boxes.shape)}.")
    proper = (boxes[:, 2:] > boxes[:, :2]).all(1) & boxes.isfinite().all(1)
    if not proper.all():
        number = int(proper.byte().argmin())
        raise fault(
            f"box {number}, {boxes[number].tolist()}, has no area. "
            "A box is (x1, y1, x2, y2), and needs a finite, positive height and width."
            + ("" if "image_id" in target else " To have the image named, give each target an 'image_id'.")
        )
    for name, shape in {"labels": (len(boxes),), "masks": (len(boxes), *image.shape[-2:])}.items():
        value = target.get(name)
        if name in target and (
            not isinstance(value, Tensor) or (value.ndim, value.shape[:1]) != (len(shape), shape[:1])
        ):
            found = tuple(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise fault(f"{len(boxes)} boxes need {name} of shape {shape}, not {found}.")
    if "masks" in target and (doubt := _doubt_about(target["masks"], image)):
        warnings.warn(f"A detector's masks {doubt}.", stacklevel=2)  # with no image's name, so that it comes once
    return target


def _doubt_about(masks: Tensor, image: Tensor) -> str | None:
    """What torchvision accepts too, but no model can learn from as it was meant."""
    if masks.shape[-2:] != image.shape[-2:]:
        return "have another size than their image, and are stretched over it. Resize and turn both alike"
    if masks.dtype is not danlu.bool and masks.max() > 1:
        return "must hold 0 and 1, but hold higher values, which make the loss meaningless. Use masks > 0"
    return None
