"""Integrals and derivatives of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.geometry import wrap_dim, wrap_dims
from danlu._core.primitive import NUMERIC, require
from danlu._core.tensor import Tensor
from danlu._ops.joining import cat
from danlu._ops.lines import laid_along
from danlu._ops.registry import DANLU, Number, operator


def _part(x: Tensor, dim: int, start: int | None, stop: int | None) -> Tensor:
    """x[start:stop] along `dim`, which is negative."""
    return x[(..., slice(start, stop), *[slice(None)] * (-dim - 1))]


def _trapezoids(y: Tensor, x: Tensor | None, dx: Number | None, dim: int) -> tuple[Tensor, int]:
    """The area between each pair of neighbours, and `dim` counted from the back."""
    require(y.dtype, NUMERIC)
    if y.ndim == 0:
        raise IndexError("y has no dimension to integrate along.")
    dim = wrap_dim(dim, y.ndim) - y.ndim
    heights = _part(y, dim, 1, None) + _part(y, dim, None, -1)
    if x is None:
        return heights * ((1 if dx is None else dx) / 2), dim
    if dx is not None:
        raise TypeError("give either the points x or the spacing dx, not both.")
    if x.ndim == 1:
        if x.shape[0] != y.shape[dim]:
            raise RuntimeError(f"x holds {x.shape[0]} points, but y has {y.shape[dim]} along that dimension.")
        x = laid_along(x, 0, -dim)
    x = x[(None,) * max(y.ndim - x.ndim, 0)]
    return heights * (_part(x, dim, 1, None) - _part(x, dim, None, -1)) / 2, dim


@operator(DANLU, aliases=["trapz"])
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1) -> Tensor:
    """The integral along `dim` by the trapezoidal rule, for samples at the points `x` or `dx` apart (by default 1)."""
    areas, dim = _trapezoids(y, x, dx, dim)
    return areas.sum(dim)


@operator(DANLU)
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1) -> Tensor:
    """The integrals from the first sample to each later one, as `trapezoid` computes them."""
    areas, dim = _trapezoids(y, x, dx, dim)
    return areas.cumsum(dim)


def _derivative(f: Tensor, spacing: Any, dim: int, edge_order: int) -> Tensor:
    """The slope of the parabola through each sample and its neighbours, from divided differences."""
    if f.shape[dim] <= edge_order:
        raise RuntimeError(f"edge_order={edge_order} needs over {edge_order} samples, but there are {f.shape[dim]}.")
    share: Any = 0.5  # of the left step in two neighbouring steps
    first_share = last_share = share
    if isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.shape != (f.shape[dim],):
            raise RuntimeError(f"{f.shape[dim]} samples need as many coordinates, not {tuple(spacing.shape)}.")
        spacing = laid_along(spacing[1:] - spacing[:-1], 0, -dim)
        share = spacing[:-1] / (spacing[:-1] + spacing[1:])
        first_share, last_share = share[:1], share[-1:]
    slopes = (_part(f, dim, 1, None) - _part(f, dim, None, -1)) / spacing
    left, right = _part(slopes, dim, None, -1), _part(slopes, dim, 1, None)
    first, last = _part(slopes, dim, None, 1), _part(slopes, dim, -1, None)
    if edge_order == 2:
        bends = right - left
        first = first - _part(bends, dim, None, 1) * first_share
        last = last + _part(bends, dim, -1, None) * (1 - last_share)
    return cat([first, left * (1 - share) + right * share, last], dim)


@operator(DANLU)
def gradient(
    input: Tensor, *, spacing: Any = None, dim: int | Sequence[int] | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Estimates of the derivative along each of `dim`, of second order inside and of `edge_order` at the ends.

    `spacing` is the distance between samples, or a list with a distance or a vector of coordinates for each dimension.
    """
    if edge_order not in (1, 2):
        raise RuntimeError(f"edge_order must be 1 or 2, not {edge_order}.")
    dims = range(input.ndim) if dim is None else wrap_dims(dim, input.ndim)
    if not isinstance(spacing, (tuple, list)):
        spacing = [1 if spacing is None else spacing] * len(dims)
    if len(spacing) != len(dims):
        raise RuntimeError(
            f"spacing has {len(spacing)} entries, but there are {len(dims)} dimensions to differentiate."
        )
    f = input.to(dtypes.floating(require(input.dtype, NUMERIC)))
    return tuple(_derivative(f, step, d - f.ndim, edge_order) for d, step in zip(dims, spacing, strict=True))
