"""Formats and limits of boxes and key points, and how they follow a map of the plane."""

from collections.abc import Callable, Sequence
from typing import Any

import danlu
from danlu._core.tensor import Tensor
from danlu.vision.transforms.v2.functional._kinds import like, plain
from danlu.vision.tv_tensors import BoundingBoxes, BoundingBoxFormat, KeyPoints, _box_format, wrap

Format = BoundingBoxFormat | str
XYXY = BoundingBoxFormat.XYXY


def _converted(boxes: Tensor, old: BoundingBoxFormat, new: BoundingBoxFormat) -> Tensor:
    if old is new:
        return boxes
    first, second, rounding = boxes[..., :2], boxes[..., 2:], None if boxes.is_floating_point() else "floor"
    size = second - first if old is XYXY else second
    corner = first + (-size).div(2, rounding_mode=rounding) if old is BoundingBoxFormat.CXCYWH else first
    if new is BoundingBoxFormat.CXCYWH:
        return danlu.cat([(2 * corner + size).div(2, rounding_mode=rounding), size], -1)
    return danlu.cat([corner, corner + size if new is XYXY else size], -1)


def _described(caller: str, inpt: Tensor, kind: type, **given: Any) -> list[Any]:
    """The attributes of `inpt`, or for a plain tensor what was given in their place."""
    if any((value is None) != isinstance(inpt, kind) for value in given.values()):
        raise ValueError(f"{caller}: give {' and '.join(given)} for a plain tensor, and not for {kind.__name__}.")
    return [getattr(inpt, name.removeprefix("old_")) if value is None else value for name, value in given.items()]


def convert_bounding_box_format(
    inpt: Tensor, old_format: Format | None = None, new_format: Format | None = None, inplace: bool = False
) -> Tensor:
    """Boxes in `new_format`. A plain tensor needs `old_format`."""
    if new_format is None:
        raise TypeError("convert_bounding_box_format: give new_format.")
    (old,) = _described("convert_bounding_box_format", inpt, BoundingBoxes, old_format=old_format)
    boxes = _converted(plain(inpt), _box_format(old), _box_format(new_format))
    boxes = plain(inpt).copy_(boxes) if inplace else boxes
    return wrap(boxes, like=inpt, format=new_format) if isinstance(inpt, BoundingBoxes) else boxes


def _within(points: Tensor, height: int, width: int) -> Tensor:
    """Coordinates x, y, x, y ... along the last dimension."""
    return danlu.minimum(points.clamp(min=0), points.new_tensor([width, height] * (points.shape[-1] // 2)))


def clamp_bounding_boxes(
    inpt: Tensor,
    format: Format | None = None,
    canvas_size: tuple[int, int] | None = None,
    clamping_mode: str | None = "auto",
) -> Any:
    """Boxes cut to their canvas, unless the mode, by default their own, is None."""
    format, canvas = _described("clamp_bounding_boxes", inpt, BoundingBoxes, format=format, canvas_size=canvas_size)
    if (getattr(inpt, "clamping_mode", "soft") if clamping_mode == "auto" else clamping_mode) is None:
        return inpt.clone()
    boxes, known = plain(inpt), _box_format(format or XYXY)
    corners = _converted(boxes if boxes.is_floating_point() else boxes.float(), known, XYXY)
    return like(_converted(_within(corners, *canvas), XYXY, known).to(boxes.dtype), inpt)


def clamp_keypoints(inpt: Tensor, canvas_size: tuple[int, int] | None = None) -> Any:
    """Key points moved to the nearest pixel of their canvas."""
    ((height, width),) = _described("clamp_keypoints", inpt, KeyPoints, canvas_size=canvas_size)
    return like(_within(plain(inpt), height - 1, width - 1), inpt)


def sanitize_bounding_boxes(
    bounding_boxes: Tensor,
    format: Format | None = None,
    canvas_size: tuple[int, int] | None = None,
    min_size: float = 1.0,
    min_area: float = 1.0,
) -> tuple[Any, Tensor]:
    """The boxes that are large enough and lie on their canvas, and a mask that says which they were."""
    known, canvas = _described(
        "sanitize_bounding_boxes", bounding_boxes, BoundingBoxes, format=format, canvas_size=canvas_size
    )
    corners = _converted(plain(bounding_boxes), _box_format(known), XYXY)
    sides = corners[:, 2:] - corners[:, :2]
    valid = (sides >= min_size).all(1) & (sides.prod(1) >= min_area) & (corners == _within(corners, *canvas)).all(1)
    return like(plain(bounding_boxes)[valid], bounding_boxes), valid


def moved(inpt: Any, move: Callable[[Tensor], Tensor], canvas: Sequence[int], clamp: bool = True) -> Any:
    """Key points, or the upright boxes round the boxes' corners, after `move` of points (..., 2) onto `canvas`."""
    values = plain(inpt)
    exact = values if values.is_floating_point() else values.float()
    if isinstance(inpt, KeyPoints):
        return wrap(move(exact).to(values.dtype), like=inpt, canvas_size=tuple(canvas))
    corners = move(_converted(exact, inpt.format, XYXY)[..., [0, 1, 2, 1, 2, 3, 0, 3]].unflatten(-1, (4, 2)))
    boxes = danlu.cat([corners.amin(-2), corners.amax(-2)], -1)
    boxes = _within(boxes, *canvas) if clamp and inpt.clamping_mode is not None else boxes
    return wrap(_converted(boxes, XYXY, inpt.format).to(values.dtype), like=inpt, canvas_size=tuple(canvas))
