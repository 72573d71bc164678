"""How two boxes overlap. Boxes are (..., 4) corners, and the two sets broadcast against each other."""

from __future__ import annotations

import math
from collections.abc import Callable

import danlu
from danlu._core.tensor import Tensor


def widened(boxes: Tensor) -> Tensor:
    """In a type that can hold their areas."""
    return boxes if boxes.element_size() >= 4 else boxes.to(danlu.float32 if boxes.is_floating_point() else danlu.int32)


class Overlap:
    """The measures of pairs of boxes, from which every kind of IoU is made."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        # Each coordinate is made dense, so that the loops over pairs run on whole vectors.
        self.a, self.b = (boxes.movedim(-1, 0).contiguous().unbind() for boxes in (a, b))

    def _sides(self, low: Callable[..., Tensor], high: Callable[..., Tensor]) -> list[Tensor]:
        return [high(self.a[k + 2], self.b[k + 2]) - low(self.a[k], self.b[k]) for k in (0, 1)]

    def areas(self, *, touching_counts: bool) -> tuple[Tensor, Tensor]:
        """The intersection and the union. If `touching_counts`, boxes that only touch have a gradient."""
        width, height = (
            side.clamp(min=0) if touching_counts else side.relu() for side in self._sides(danlu.maximum, danlu.minimum)
        )
        first, second = ((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (self.a, self.b))
        shared = width * height
        return shared, first + second - shared

    def hull(self) -> list[Tensor]:
        """The width and the height of the smallest box round both."""
        return self._sides(danlu.minimum, danlu.maximum)

    def distance(self, eps: float) -> Tensor:
        """The squared distance between the centres, over the hull's squared diagonal."""
        across, down = ((self.a[k] + self.a[k + 2]) / 2 - (self.b[k] + self.b[k + 2]) / 2 for k in (0, 1))
        width, height = self.hull()
        return (across**2 + down**2) / (width**2 + height**2 + eps)

    def aspect(self, iou: Tensor, eps: float) -> Tensor:
        """The penalty of complete IoU for different shapes: alpha v, in which alpha is a constant."""
        first, second = (((x2 - x1) / (y2 - y1)).atan() for x1, y1, x2, y2 in (self.a, self.b))
        v = 4 / math.pi**2 * (first - second) ** 2
        return (v / (1 - iou + v + eps)).detach() * v


def rotated_iou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of quadrilaterals `a` (..., 8) and rotated boxes `b` (..., 5) as centre, size and angle.

    Seen from `b`, that box is |x| <= w, |y| <= h. The intersection is then the integral of clamp(y) d clamp(x) round
    `a`, which needs no list of crossings and has no special case for edges that coincide.
    """
    xs, ys = a[..., 0::2] - b[..., :1], a[..., 1::2] - b[..., 1:2]
    angle, w, h = b[..., 4:].deg2rad(), b[..., 2:3] / 2, b[..., 3:4] / 2
    x0, y0 = xs * angle.cos() - ys * angle.sin(), xs * angle.sin() + ys * angle.cos()
    x1, y1 = x0.roll(-1, -1), y0.roll(-1, -1)
    start, end, run = x0.clamp(-w, w), x1.clamp(-w, w), (x1 - x0).where(x1 != x0, 1.0)
    low, high = (y0 + (y1 - y0) * ((x - x0) / run).clamp(0, 1) for x in (start, end))

    def antiderivative(y: Tensor) -> Tensor:
        return y.clamp(-h, h) ** 2 / 2 + h * (y.abs() - h).relu()

    level = (high - low).abs() <= 1e-7 * h
    mean = (antiderivative(high) - antiderivative(low)) / (high - low).where(~level, 1.0)
    shared = (((low + high) / 2).clamp(-h, h).where(level, mean) * (end - start)).sum(-1).abs()
    union = (x0 * y1 - x1 * y0).sum(-1).abs() / 2 + b[..., 2] * b[..., 3] - shared
    return shared / union.where(union > 0, 1.0)
