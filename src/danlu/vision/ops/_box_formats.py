"""The ways of writing a box, and the conversions between them. Angles are in degrees, anticlockwise on the screen."""

from __future__ import annotations

from collections.abc import Sequence

import danlu
from danlu._core.tensor import Tensor

UPRIGHT = ("xyxy", "xywh", "cxcywh")
ROTATED = ("xywhr", "cxcywhr", "xyxyxyxy")
_LENGTHS = dict.fromkeys(UPRIGHT, 4) | dict(zip(ROTATED, (5, 5, 8), strict=True))


def check(name: str, boxes: Tensor, fmt: str, formats: Sequence[str] = UPRIGHT + ROTATED) -> None:
    if fmt not in formats:
        raise ValueError(f"{name}: the format must be one of {', '.join(formats)}, not {fmt!r}.")
    if not isinstance(boxes, Tensor):
        raise TypeError(f"{name}: the boxes must be a tensor, not a {type(boxes).__name__}.")
    if boxes.shape[-1:] != (_LENGTHS[fmt],):
        raise ValueError(f"{name}: boxes in the format {fmt} are (..., {_LENGTHS[fmt]}), not {tuple(boxes.shape)}.")


def _upright(boxes: Tensor, source: str, target: str) -> Tensor:
    first, second = boxes[..., :2], boxes[..., 2:]
    if source != "xyxy":
        first, second = (first, first + second) if source == "xywh" else (first - second / 2, first + second / 2)
    if target != "xyxy":
        first, second = first if target == "xywh" else (first + second) / 2, second - first
    return danlu.cat([first, second], -1)


def _rotated(boxes: Tensor, source: str, target: str) -> Tensor:
    anchor = boxes[..., :2]
    if source == "xyxyxyxy":
        top, side = boxes[..., 2:4] - anchor, boxes[..., 4:6] - boxes[..., 2:4]
        angle = danlu.atan2(anchor[..., 1] - boxes[..., 3], top[..., 0]).rad2deg()
        shape = danlu.stack([top.norm(dim=-1), side.norm(dim=-1), angle], -1)
    else:
        shape = boxes[..., 2:]
    width, height, angle = shape.split(1, -1)
    cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
    top, side = width * danlu.cat([cos, -sin], -1), height * danlu.cat([sin, cos], -1)
    corner = anchor - (top + side) / 2 if source == "cxcywhr" else anchor
    if target == "xyxyxyxy":
        return danlu.cat([corner, corner + top, corner + top + side, corner + side], -1)
    return danlu.cat([corner if target == "xywhr" else corner + (top + side) / 2, shape], -1)


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Write boxes (..., K) in another format.

    Upright: "xyxy" (two corners), "xywh" (the top left corner and the size), "cxcywh" (the centre and the size).
    Rotated: "xywhr" and "cxcywhr", which add the angle, and "xyxyxyxy" (four corners, clockwise from the top left).
    """
    check("box_convert", boxes, in_fmt)
    if out_fmt not in _LENGTHS:
        raise ValueError(f"box_convert: the format must be one of {', '.join(_LENGTHS)}, not {out_fmt!r}.")
    if in_fmt == out_fmt:
        return boxes.clone()
    if (in_fmt in UPRIGHT) != (out_fmt in UPRIGHT):
        raise NotImplementedError(f"box_convert: of {in_fmt} and {out_fmt}, one is upright and the other rotated.")
    if in_fmt in UPRIGHT:
        return _upright(boxes, in_fmt, out_fmt)
    if boxes.is_floating_point():
        return _rotated(boxes, in_fmt, out_fmt)
    return _rotated(boxes.float(), in_fmt, out_fmt).round().to(boxes.dtype)
