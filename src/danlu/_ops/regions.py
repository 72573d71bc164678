"""Pooling feature maps over boxes: the primitives beneath `vision.ops.roi_align` and its relatives.

A box is a row (image, x1, y1, x2, y2), and is cut into bins. Each bin reads a list of rows times a list of columns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule, highest
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape
from danlu._core.primitive import FLOATS, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import arange

_FAR = 1 << 24  # Beyond this, float32 cannot tell pixels apart.


class Cut(Enum):
    """How a box is cut along one axis."""

    SAMPLED = auto()  # Bins hold evenly spaced bilinear samples, and a box is at least one pixel long.
    CENTRED = auto()  # The same, but pixel i has its centre at i + 1/2, and a box may have any length.
    INCLUSIVE = auto()  # Bins hold whole pixels. The ends are rounded, and both belong to the box.
    EXCLUSIVE = auto()  # The same, without the far end.
    EXCLUSIVE_SHORT = auto()  # The same, and never the last pixel of the map.


class Binning(NamedTuple):
    cut: Cut
    size: tuple[int, int]  # rows and columns of bins
    scale: float  # from the boxes' units to pixels
    samples: int = 0  # along each side of a bin; 0 for about one in each pixel
    sensitive: bool = False  # bin b of channel c reads the maps' channel c * bins + b

    @property
    def sets(self) -> int:
        """How many channels of the maps make one of the result."""
        return self.size[0] * self.size[1] if self.sensitive else 1


def _sampled(xp: ArrayModule, low: Array, high: Array, bins: int, size: int, binning: Binning) -> tuple[Array, Array]:
    if binning.cut is Cut.CENTRED:
        low, high = low - 0.5, high - 0.5
    step = (high - low if binning.cut is Cut.CENTRED else xp.maximum(high - low, 1)) / bins
    count = xp.full_like(step, binning.samples) if binning.samples else xp.ceil(step)
    start, most = low + xp.arange(bins, dtype=low.dtype)[:, None] * step, int(highest(xp, count, 0))
    numbers = xp.arange(most if binning.samples else min(most, 2 * size + 32), dtype=low.dtype)
    if not binning.samples:  # Of a bin that is far larger than the map, skip what lies outside.
        numbers = numbers + xp.where(count > 1, xp.floor((-8 - start) * count / step).clip(0), 0)
    place = start + (numbers + 0.5) * step / count
    present = (numbers < count) & (place >= -1) & (place <= size)
    inside = xp.where(present, place, 0).clip(0, size - 1)
    before, share = xp.floor(inside), present / xp.maximum(count, 1)
    weights = xp.concatenate([(1 - (inside - before)) * share, (inside - before) * share], -1)
    return xp.concatenate([before, before + 1], -1), weights


def _covered(xp: ArrayModule, low: Array, high: Array, bins: int, size: int, binning: Binning) -> tuple[Array, Array]:
    start, end = (xp.trunc(value) + xp.trunc(2 * (value - xp.trunc(value))) for value in (low, high))  # 1/2 goes out
    step = xp.maximum(end - start + (binning.cut is Cut.INCLUSIVE), 1) / bins
    edges, limit = xp.arange(bins + 1, dtype=low.dtype)[:, None] * step, size - (binning.cut is Cut.EXCLUSIVE_SHORT)
    first, last = (start + xp.floor(edges[:, :-1])).clip(0, limit), (start + xp.ceil(edges[:, 1:])).clip(0, limit)
    places = first + xp.arange(int(highest(xp, last - first, 0)), dtype=low.dtype)
    return places, (places < last) / xp.maximum(last - first, 1)


def images_of(xp: ArrayModule, boxes: Array, count: int) -> Array:
    for box in xp.flatnonzero(~xp.isfinite(boxes).all(1))[:1]:
        raise RuntimeError(f"box {box} holds NaN or an infinity.")
    for box in xp.flatnonzero((boxes[:, 0] < 0) | (boxes[:, 0] >= count))[:1]:
        raise IndexError(
            f"box {box} belongs to none of the {count} images. Its first column must be the position of one."
        )
    return boxes[:, 0].astype(xp.int64).reshape(-1, 1, 1, 1)


def _taps(xp: ArrayModule, boxes: Array, shape: Shape, binning: Binning) -> Iterator[tuple[tuple[Array, ...], Array]]:
    """One pixel of every bin at a time, row by row: its index in the maps, and its weight, which is 0 for none."""
    images, cut = images_of(xp, boxes, shape[0]), _sampled if binning.cut in (Cut.SAMPLED, Cut.CENTRED) else _covered
    corners = (boxes[:, 1:, None, None] * boxes.dtype.type(binning.scale)).clip(-_FAR, _FAR)
    (ys, down), (xs, across) = (
        cut(xp, corners[:, 1 - axis], corners[:, 3 - axis], binning.size[axis], shape[2 + axis], binning)
        for axis in (0, 1)
    )
    ys, xs = ys.astype(xp.int64).clip(0, shape[2] - 1), xs.astype(xp.int64).clip(0, shape[3] - 1)
    channels = xp.arange(shape[1]).reshape(shape[1] // binning.sets, *(binning.size if binning.sensitive else (1, 1)))
    for i in range(ys.shape[-1]):
        for j in range(xs.shape[-1]):
            index = images, channels, ys[:, None, :, None, i], xs[:, None, None, :, j]
            yield index, down[:, None, :, None, i] * across[:, None, None, :, j]


def _pooled_shape(maps: Shape, boxes: Shape, binning: Binning) -> Shape:
    return boxes[0], maps[1] // binning.sets, *binning.size


def _pooled(x: Spec, boxes: Spec, binning: Binning) -> Spec:
    require(x.dtype, FLOATS)
    if x.ndim != 4 or x.shape[2] == 0 or x.shape[3] == 0:
        raise RuntimeError(f"the input must be (N, C, H, W) with at least one pixel, but is {x.shape}.")
    if x.shape[1] % binning.sets != 0:
        raise RuntimeError(
            f"each of the {binning.size[0]} x {binning.size[1]} bins reads channels of its own, so the input "
            f"needs a multiple of {binning.sets} channels, but has {x.shape[1]}."
        )
    return x.like(_pooled_shape(x.shape, boxes.shape, binning))


class RegionPrimitive(Primitive):
    """The boxes, its second input, are constants, and are read in the precision in which the first is computed."""

    def operand_dtypes(self, *inputs: Any, **params: Any) -> Sequence[dtypes.dtype | None]:
        return [None, dtypes.widened(inputs[0].dtype), None][: len(inputs)]


class RegionAverage(RegionPrimitive):
    """The mean of each bin's samples or pixels, or 0 if it has none."""

    def infer(self, x: Spec, boxes: Spec, *, binning: Binning) -> Spec:
        return _pooled(x, boxes, binning)

    def compute(self, xp: ArrayModule, x: Array, boxes: Array, *, binning: Binning) -> Array:
        y = xp.zeros(_pooled_shape(x.shape, boxes.shape, binning), x.dtype)
        for index, weight in _taps(xp, boxes, x.shape, binning):
            y += xp.where(weight != 0, x[index] * weight, 0)
        return y

    def gradient_x(self, g: Tensor, boxes: Tensor, x_spec: Spec, binning: Binning) -> Tensor:
        if binning.cut is Cut.EXCLUSIVE_SHORT:  # as in torchvision, whose backward pass does reach the last pixel
            binning = binning._replace(cut=Cut.EXCLUSIVE)
        return bind(RegionSpread, (g, boxes), (binning, x_spec.shape))


class RegionSpread(RegionPrimitive):
    """The adjoint of `RegionAverage`, for maps of `shape`."""

    def infer(self, dy: Spec, boxes: Spec, *, binning: Binning, shape: Shape) -> Spec:
        return dy.like(shape)

    def compute(self, xp: ArrayModule, dy: Array, boxes: Array, *, binning: Binning, shape: Shape) -> Array:
        dx = xp.zeros(shape, dy.dtype)
        for index, weight in _taps(xp, boxes, shape, binning):
            xp.add.at(dx, index, xp.where(weight != 0, dy * weight, 0))
        return dx

    def gradient_dy(self, g: Tensor, boxes: Tensor, binning: Binning) -> Tensor:
        return bind(RegionAverage, (g, boxes), (binning,))


class RegionMax(RegionPrimitive):
    """The first maximum of each bin, and its place in the flattened plane; 0 and -1 if it is empty. NaN is skipped."""

    def infer(self, x: Spec, boxes: Spec, *, binning: Binning) -> tuple[Spec, Spec]:
        y = _pooled(x, boxes, binning)
        if x.shape[2] * x.shape[3] >= 1 << 31:
            raise RuntimeError(f"a plane must have fewer than 2^31 pixels, but the input is {x.shape}.")
        return y, y.like(dtype=dtypes.int32)

    def compute(self, xp: ArrayModule, x: Array, boxes: Array, *, binning: Binning) -> tuple[Array, Array]:
        shape = _pooled_shape(x.shape, boxes.shape, binning)
        y, places, occupied = xp.full(shape, xp.finfo(x.dtype).min), xp.full(shape, -1), xp.zeros(shape, bool)
        for index, weight in _taps(xp, boxes, x.shape, binning):
            better = (weight != 0) & (x[index] > y)
            y, places = xp.where(better, x[index], y), xp.where(better, index[2] * x.shape[3] + index[3], places)
            occupied |= weight != 0
        return xp.where(occupied, y, 0), places

    def gradient_x(self, g: Tensor, boxes: Tensor, y1: Tensor, x_spec: Spec) -> Tensor:
        return bind(RegionScatter, (g, boxes, y1), (x_spec.shape,))


class RegionScatter(RegionPrimitive):
    """Adds each element of `dy` at its place, in maps of `shape`."""

    def infer(self, dy: Spec, boxes: Spec, places: Spec, *, shape: Shape) -> Spec:
        return dy.like(shape)

    def compute(self, xp: ArrayModule, dy: Array, boxes: Array, places: Array, *, shape: Shape) -> Array:
        dx = xp.zeros((*shape[:2], shape[2] * shape[3]), dy.dtype)
        index = images_of(xp, boxes, shape[0]), xp.arange(shape[1]).reshape(-1, 1, 1), places
        xp.add.at(dx, index, xp.where(places < 0, 0, dy))
        return dx.reshape(shape)

    def gradient_dy(self, g: Tensor, boxes: Tensor, places: Tensor) -> Tensor:
        channels = arange(g.shape[1], device=g.device).reshape(-1, 1, 1)
        return g.flatten(2)[boxes[:, :1, None, None].long(), channels, places.long()].masked_fill(places < 0, 0)
