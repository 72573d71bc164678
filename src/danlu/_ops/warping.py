"""Sampling images and volumes at arbitrary points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import as_sizes
from danlu._core.modes import local
from danlu._core.primitive import FLOATS, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import arange, linspace
from danlu._ops.joining import stack
from danlu._ops.lines import laid_along
from danlu._ops.padding import constant_pad_nd
from danlu._ops.registry import DANLU, FUNCTIONAL, operator
from danlu._ops.resampling_taps import cubic_weights
from danlu._ops.selection import where
from danlu._ops.sparse.products import SparseProduct

Taps = list[tuple[Tensor, Any]]  # pixels, with their weights

_MODES, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


@dataclass(frozen=True)
class _Ruler:
    """Maps coordinates from -1 to 1 to the pixels of one dimension."""

    size: int
    padding: str
    align_corners: bool

    def in_pixels(self, coordinate: Tensor) -> Tensor:
        scaled = (coordinate + 1) * ((self.size - self.align_corners) / 2)
        return scaled if self.align_corners else scaled - 0.5

    def padded(self, point: Tensor) -> Tensor:
        """The point inside the image that stands for `point`, unless zeros do."""
        if self.padding == "zeros":
            return point
        low, span = (0.0, self.size - 1) if self.align_corners else (-0.5, self.size)
        if self.padding == "reflection" and span != 0:
            phase = (point - low) % (2 * span)
            point = where(phase > span, 2 * span - phase, phase) + low
        return where(point > 0, where(point < self.size - 1, point, self.size - 1), 0)

    def taps(self, coordinate: Tensor, mode: str) -> Taps:
        """The pixels that each point reads, with their weights."""
        point = self.in_pixels(coordinate)
        if mode == "bicubic":
            below = point.detach().floor()
            return [(self.padded(below + tap), w) for tap, w in enumerate(cubic_weights(point - below), -1)]
        point = self.padded(point)
        if mode == "nearest":
            return [(point.detach().round(), 1 + 0 * point.nan_to_num())]  # so that the grid has a gradient, of zero
        return linear_taps(point)


def linear_taps(point: Tensor) -> Taps:
    below = point.detach().floor()
    return [(below, below + 1 - point), (below + 1, point - below)]


def columns_and_rows(grid: Any, shape: Sequence[int], align_corners: bool | None) -> list[Any]:
    """The two coordinates of a tensor or an array of points, in the pixels of images of that shape."""
    if align_corners is None:
        return [grid[..., 0], grid[..., 1]]
    return [_Ruler(shape[3 - axis], "zeros", align_corners).in_pixels(grid[..., axis]) for axis in (0, 1)]


class SamplePoints(Primitive):
    """Bilinear samples of (N, C, H, W) at the points (N, h, w, 2). Outside lie zeros.

    It is `grid_sample`'s commonest case in one pass, for calls that need no gradient. If `align_corners` is None, the
    points are in pixels already.
    """

    def infer(self, image: Spec, grid: Spec, *, align_corners: bool | None) -> Spec:
        return image.like((*image.shape[:2], *grid.shape[1:3]))

    def compute(self, xp: ArrayModule, image: Array, grid: Array, *, align_corners: bool | None) -> Array:
        x, y = columns_and_rows(grid, image.shape, align_corners)
        bordered, batch = xp.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)]), xp.arange(len(image))[:, None, None]

        def taps(at: Array, size: int) -> list[tuple[Array, Array]]:
            below = xp.floor(at)
            places = [xp.clip(xp.nan_to_num(below + tap), -1, size).astype(xp.int64) + 1 for tap in (0, 1)]
            return [(places[0], below + 1 - at), (places[1], at - below)]

        rows, columns = taps(y, image.shape[2]), taps(x, image.shape[3])
        total = sum(bordered[batch, :, i, j] * (v * w)[..., None] for i, v in rows for j, w in columns)
        return xp.moveaxis(total, -1, 1)


class NearestPoints(SamplePoints):
    """The same for the nearest pixel. Half-way between two, the even one counts."""

    def compute(self, xp: ArrayModule, image: Array, grid: Array, *, align_corners: bool | None) -> Array:
        x, y = columns_and_rows(grid, image.shape, align_corners)
        bordered, batch = xp.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)]), xp.arange(len(image))[:, None, None]
        i, j = (
            xp.clip(xp.where(at == at, xp.rint(at), -1), -1, size).astype(xp.int64) + 1
            for at, size in zip((y, x), image.shape[2:], strict=True)
        )
        return xp.moveaxis(bordered[batch, :, i, j], -1, 1)


def _check_grid(input: Tensor, grid: Tensor, mode: str) -> None:
    rank = input.ndim - 2
    if rank not in (2, 3) or grid.ndim != input.ndim or grid.shape[0] != input.shape[0] or grid.shape[-1] != rank:
        raise RuntimeError(
            "expected an input (N, C, H, W) with a grid (N, h, w, 2), or (N, C, D, H, W) with (N, d, h, w, 3), "
            f"but the shapes are {tuple(input.shape)} and {tuple(grid.shape)}."
        )
    if 0 in input.shape[2:] or (mode == "bicubic" and rank == 3):
        raise RuntimeError(f"an input of shape {tuple(input.shape)} cannot be sampled in the mode {mode!r}.")


@operator(FUNCTIONAL)
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """The values of (N, C, H, W) at the points (N, h, w, 2), as (N, C, h, w); likewise for volumes.

    A point is (x, y) or (x, y, z), from -1 to 1 across the input: from edge to edge, or with `align_corners` from the
    first pixel's centre to the last one's. Outside lie "zeros", the "border" or a "reflection".
    """
    for name, value, known in (("mode", mode, _MODES), ("padding_mode", padding_mode, _PADDINGS)):
        if value not in known:
            raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}.")
    _check_grid(input, grid, mode)
    dtype = dtypes.promote_types(require(input.dtype, FLOATS), require(grid.dtype, FLOATS))
    wide, sizes = dtypes.widened(dtype), input.shape[2:]
    grid, rulers = grid.to(wide), [_Ruler(size, padding_mode, bool(align_corners)) for size in sizes]
    if mode != "bicubic" and len(sizes) == 2 and not (local.mode.grad and (input.requires_grad or grid.requires_grad)):
        primitive = SamplePoints if mode == "bilinear" else NearestPoints
        if padding_mode == "zeros":
            return bind(primitive, (input.to(wide), grid), (bool(align_corners),)).to(dtype)
        inside = [ruler.padded(ruler.in_pixels(grid[..., axis])) for axis, ruler in enumerate(reversed(rulers))]
        return bind(primitive, (input.to(wide), stack(inside, -1)), (None,)).to(dtype)
    points = grid.flatten(1, -2)
    taps = [ruler.taps(points[..., -1 - dim], mode) for dim, ruler in enumerate(rulers)]
    return sum_of_taps(input.to(wide), taps, grid.shape[1:-1]).to(dtype)


def sum_of_taps(image: Tensor, taps_by_dim: Sequence[Taps], shape: Sequence[int]) -> Tensor:
    """Samples as (N, C, *shape), from their taps along each dimension, whose pixels and weights are (N, points)."""
    sizes, (batch, count) = image.shape[2:], taps_by_dim[0][0][0].shape
    # The result is a sparse matrix times the pixels, as rows. Taps that fall outside read a border of zeros.
    table = constant_pad_nd(image.movedim(1, -1).contiguous(), [0, 0, *[1, 1] * len(sizes)]).flatten(0, -2)
    taps: Taps = [(arange(batch, device=image.device).unsqueeze(1), None)]
    for size, found in zip(sizes, taps_by_dim, strict=True):
        along = [(at.clamp(-1, size).long().clamp(-1, size) + 1, w) for at, w in found]  # NaN becomes any integer
        taps = [(at.add(row, alpha=size + 2), w if v is None else v * w) for row, v in taps for at, w in along]
    columns, weights = (stack(own, -1).flatten() for own in zip(*taps, strict=True))
    result: Tensor = bind(SparseProduct, (None, columns, weights, table), (batch * count,))
    return result.view(batch, *shape, image.shape[1]).movedim(-1, 1).contiguous()


@operator(FUNCTIONAL)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that matrices (N, 2, 3) or (N, 3, 4) make of an output of `size` (N, C, ...)."""
    shape = as_sizes(size)
    rank = len(shape) - 2
    if rank not in (2, 3):
        raise NotImplementedError(f"size must be (N, C, H, W) or (N, C, D, H, W), not {shape}.")
    if not theta.dtype.is_floating_point or theta.shape != (shape[0], rank, rank + 1) or min(shape) < 1:
        raise ValueError(
            f"the size {shape} must be positive, and needs floats of shape {(shape[0], rank, rank + 1)}, "
            f"but theta is {theta.dtype} of shape {tuple(theta.shape)}."
        )
    columns = [theta.new_ones(()).expand(shape[2:])]
    for dim, count in enumerate(shape[2:]):
        reach = 0 if count == 1 else 1 if align_corners else 1 - 1 / count
        steps = linspace(-reach, reach, count, dtype=theta.dtype, device=theta.device)
        columns.insert(0, laid_along(steps, dim, rank).expand(shape[2:]))
    return (stack(columns, -1).flatten(0, -2) @ theta.mT).view(shape[0], *shape[2:], rank)


@operator(DANLU, aliases=["grid_sampler_2d", "grid_sampler_3d"])
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`nn.functional.grid_sample`, with the modes given by their numbers."""
    return grid_sample(input, grid, _MODES[interpolation_mode], _PADDINGS[padding_mode], align_corners)
