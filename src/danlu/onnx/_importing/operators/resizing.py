"""Resize, Upsample and GridSample."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import danlu
from danlu import Tensor
from danlu.nn import functional as F
from danlu.onnx._importing.table import Floats, Ints, choose, operator
from danlu.onnx._importing.values import Array, Known, known

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    size: int
    length: int  # of the result
    scale: float
    start: float  # of the region of interest, as a share of the axis
    end: float

    def sources(self, transformation: str) -> Array:
        """The coordinate in the input of each element of the result."""
        size, length, scale, start, end = self
        steps = np.arange(length, dtype=np.float64)
        centres, spread = (steps + 0.5) / scale - 0.5, steps * (size - 1) / max(length - 1, 1)
        formulas = {
            "half_pixel": centres,
            "half_pixel_symmetric": centres + (size - length / scale) / 2,
            "pytorch_half_pixel": centres if length > 1 else steps,
            "align_corners": spread,
            "asymmetric": steps / scale,
            "tf_half_pixel_for_nn": centres + 0.5,
            "tf_crop_and_resize": spread * (end - start) + (start if length > 1 else (start + end) / 2) * (size - 1),
        }
        return np.asarray(choose("coordinate_transformation_mode", transformation, formulas))


class _Filter(NamedTuple):
    mode: str
    transformation: str
    rounding: str
    antialias: int
    cubic: float
    exclude_outside: int

    def weights(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.where(distance < 1, 1 - distance, 0)
        near = ((self.cubic + 2) * distance - self.cubic - 3) * distance**2 + 1
        far = self.cubic * (distance - 1) * (distance - 2) ** 2
        return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


@functools.lru_cache(maxsize=256)
def _taps(axis: _Axis, how: _Filter) -> tuple[Known, Known | None, Known | None]:
    """The elements that are read, (taps, length); their weights; and where the result lies outside the input."""
    at = axis.sources(how.transformation)
    outside = known((at < 0) | (at > axis.size - 1)) if how.transformation == "tf_crop_and_resize" else None
    if how.mode == "nearest":
        # In float32, so that a tie stays one although a scale such as 0.6 is not exact.
        nearest = choose("nearest_mode", how.rounding, _ROUNDINGS)(at.astype(np.float32))
        return known(nearest.clip(0, axis.size - 1)[None], np.int64), None, outside
    narrowing = min(axis.scale, 1) if how.antialias else 1
    radius = math.ceil(choose("mode", how.mode, {"linear": 1, "cubic": 2}) / narrowing)
    places = np.floor(at) + np.arange(1 - radius, radius + 1)[:, None]
    weights = how.weights(np.abs(places - at) * narrowing)
    if how.exclude_outside:
        weights = weights * ((places >= 0) & (places < axis.size))
    totals = weights.sum(0)
    return known(places.clip(0, axis.size - 1), np.int64), known(weights / np.where(totals, totals, 1)), outside


def _interpolated(x: Tensor, axes: list[_Axis], how: _Filter) -> Tensor | None:
    """By `interpolate`'s kernels, where they do the same."""
    plain = all(math.isclose(axis.size * axis.scale, axis.length, rel_tol=1e-7) for axis in axes)
    if not (plain and 3 <= x.ndim <= 5 and x.is_floating_point() and all(a.size == a.length for a in axes[:2])):
        return None
    sizes, transformation = [axis.length for axis in axes[2:]], how.transformation
    if how.mode == "nearest" and transformation != "tf_crop_and_resize":
        repeats = all(
            axis.length % axis.size == 0
            and np.array_equal(_taps(axis, how)[0].array[0], np.arange(axis.length) * axis.size // axis.length)
            for axis in axes
        )
        return F.interpolate(x, sizes) if repeats else None
    known_to_it = transformation in ("half_pixel", "align_corners", "pytorch_half_pixel") and min(sizes) > 1
    if how.mode == "linear" and known_to_it and not how.antialias:
        mode = ("linear", "bilinear", "trilinear")[x.ndim - 3]
        return F.interpolate(x, sizes, mode=mode, align_corners=transformation == "align_corners")
    return None


def _resized(x: Tensor, axes: list[_Axis], how: _Filter, beyond: float) -> Tensor:
    y = _interpolated(x, axes, how)
    if y is not None:
        return y
    y = x if how.mode == "nearest" or x.is_floating_point() else x.double()
    for place, axis in enumerate(axes):
        if axis != (axis.size, axis.size, 1, 0, 1):
            sources, weights, outside = _taps(axis, how)
            spread = (..., *[None] * (x.ndim - place - 1))
            y = y.index_select(place, sources.on(x.device).reshape(-1))
            if weights is not None:
                y = (y.unflatten(place, sources.shape) * weights.on(x.device).to(y.dtype)[spread]).sum(place)
            if outside is not None:
                y = y.masked_fill(outside.on(x.device)[spread], beyond)
    if y.dtype is not x.dtype and not x.is_floating_point():
        y = y.round().clamp(danlu.iinfo(x.dtype).min, danlu.iinfo(x.dtype).max)
    return y.to(x.dtype)


def _scaled(size: int, scale: float) -> int:
    if not scale > 0:
        raise ValueError(f"a scale must be positive, but is {scale}.")
    return int(np.float32(size) * np.float32(scale))


@operator("Upsample")
def upsample(x: Tensor, scales: Floats, *, mode: str = "nearest") -> Tensor:
    axes = [_Axis(size, _scaled(size, scale), scale, 0, 1) for size, scale in zip(x.shape, scales, strict=True)]
    return _resized(x, axes, _Filter("linear" if mode == "bilinear" else mode, "asymmetric", "floor", 0, 0, 0), 0)


@operator("Resize")
def resize(
    x: Tensor,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Tensor:
    if opset < 11:  # its second input was the scales
        return upsample(x, roi or [], mode=mode)
    places = axes or list(range(x.ndim))
    old = [x.shape[place] for place in places]
    if len(sizes or scales or ()) != len(old):
        raise ValueError(f"scales or sizes must have {len(old)} entries, but are {scales} and {sizes}.")
    if sizes:
        scales = [new / size for new, size in zip(sizes, old, strict=True)]
        policies = {"stretch": None, "not_larger": min(scales), "not_smaller": max(scales)}
        if common := choose("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies):
            scales, sizes = [common] * len(old), [int(size * common + 0.5) for size in old]
    assert scales
    sizes = sizes or [_scaled(size, scale) for size, scale in zip(old, scales, strict=True)]
    if not roi or coordinate_transformation_mode != "tf_crop_and_resize":
        roi = [0.0] * len(old) + [1.0] * len(old)
    changes = [_Axis(size, size, 1, 0, 1) for size in x.shape]
    for n, place in enumerate(places):
        changes[place] = _Axis(old[n], sizes[n], scales[n], roi[n], roi[len(old) + n])
    how = _Filter(mode, coordinate_transformation_mode, nearest_mode, antialias, cubic_coeff_a, exclude_outside)
    return _resized(x, changes, how, extrapolation_value)


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return F.grid_sample(x.to(grid.dtype), grid, mode, padding_mode, bool(align_corners)).to(x.dtype)
