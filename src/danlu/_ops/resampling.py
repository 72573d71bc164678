"""Resizing signals, images and volumes."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import as_size
from danlu._core.primitive import FLOATS, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.families import apply, keeping_channels_last
from danlu._ops.operands import Sizes
from danlu._ops.registry import FUNCTIONAL, NAMESPACES, operator
from danlu._ops.resampling_taps import Axis, taps

Factors = float | Sequence[float]

# Each mode's kernel, and how many dimensions it can resize
_MODES = {
    "nearest": ("nearest", (1, 2, 3)),
    "nearest-exact": ("nearest-exact", (1, 2, 3)),
    "area": ("area", (1, 2, 3)),
    "linear": ("linear", (1,)),
    "bilinear": ("linear", (2,)),
    "trilinear": ("linear", (3,)),
    "bicubic": ("cubic", (2,)),
    "lanczos": ("lanczos", (2,)),
}


class Resample(Primitive):
    """x (N, C, ...), with each further dimension multiplied by the matrix of its axis, or by the `adjoint` of that."""

    node_name = "UpsampleBackward0"

    def infer(self, x: Spec, *, axes: tuple[Axis, ...], adjoint: bool) -> Spec:
        sizes = [axis.source if adjoint else axis.target for axis in axes]
        return keeping_channels_last(x.like((*x.shape[:2], *sizes), require(x.dtype, FLOATS)), x)

    def compute(self, xp: ArrayModule, x: Array, *, axes: tuple[Axis, ...], adjoint: bool) -> Array:
        for dim, axis in enumerate(axes, 2):
            rows, columns, weights = map(xp.asarray, taps(axis, adjoint, x.dtype == xp.float64))
            terms = xp.moveaxis(xp.moveaxis(x, dim, -1)[..., columns] * weights, -1, 0)
            sums = xp.zeros((axis.source if adjoint else axis.target, *terms.shape[1:]), x.dtype)
            xp.add.at(sums, rows, terms)
            x = xp.moveaxis(sums, 0, dim)
        return x

    def gradient_x(self, g: Tensor, axes: tuple[Axis, ...], adjoint: bool) -> Any:
        return bind(Resample, (g,), (axes, not adjoint))


def _resampled_bytes(input: Tensor, axes: tuple[Axis, ...]) -> Tensor:
    """An 8-bit image is rounded after each axis, from the last to the first, as image libraries do."""
    x = input.float()
    for dim in reversed(range(len(axes))):
        unchanged = [Axis(size, size, "nearest", None, False, False) for size in x.shape[2:]]
        x = apply(Resample, (x,), None, ((*unchanged[:dim], axes[dim], *unchanged[dim + 1 :]), False))
        x = (x + 0.5).floor().clamp(0, 255)
    return x.to(input.dtype)


def _each(value: Any, name: str, input: Tensor) -> list[Any]:
    if not isinstance(value, (tuple, list)):
        return [value] * (input.ndim - 2)
    if len(value) != input.ndim - 2:
        raise ValueError(
            f"{name} is {tuple(value)}, but the input {tuple(input.shape)} has {input.ndim - 2} dimensions "
            "after its batch and its channels."
        )
    return list(value)


def _kernel(mode: str, input: Tensor, align_corners: bool | None, antialias: bool) -> str:
    if mode not in _MODES or input.ndim - 2 not in _MODES[mode][1]:
        fitting = ", ".join(name for name, (_, ranks) in _MODES.items() if input.ndim - 2 in ranks)
        raise NotImplementedError(
            f"the mode {mode!r} cannot resize an input of shape {tuple(input.shape)}. "
            + (f"Use one of {fitting}." if fitting else "Expected (N, C) and then one to three dimensions.")
        )
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ValueError(f"align_corners has no meaning in the mode {mode!r}. Leave it out.")
    if antialias and mode not in ("bilinear", "bicubic", "lanczos"):
        raise ValueError(f"antialias needs the mode bilinear, bicubic or lanczos, not {mode!r}.")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("the mode 'lanczos' needs antialias=True, and cannot align corners.")
    return _MODES[mode][0]


@operator(FUNCTIONAL)
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dimensions after (N, C) to `size`, or by `scale_factor`.

    The modes are nearest, nearest-exact, area, linear, bilinear, trilinear, bicubic and lanczos. `align_corners` maps
    the centres of the outermost pixels to each other, not their edges. `recompute_scale_factor` samples by the ratio of
    the rounded sizes, not by the given factor. `antialias` widens the kernel when shrinking.
    """
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError("give either size, or scale_factor with or without recompute_scale_factor.")
    kernel, sources = _kernel(mode, input, align_corners, antialias), input.shape[2:]
    factors: list[Any] = [None] * len(sources)
    if size is None:
        factors = [float(factor) for factor in _each(scale_factor, "scale_factor", input)]
        targets = [_scaled(source, factor) for source, factor in zip(sources, factors, strict=True)]
    else:
        targets = [as_size(target) for target in _each(size, "size", input)]
    if kernel == "area":
        return NAMESPACES[FUNCTIONAL][f"adaptive_avg_pool{len(targets)}d"](input, targets)  # type: ignore[no-any-return]
    if min(*sources, *targets) < 1:
        raise RuntimeError(f"every size must be positive, but {tuple(sources)} would become {tuple(targets)}.")
    axes = tuple(
        Axis(source, target, kernel, None if recompute_scale_factor else factor, bool(align_corners), bool(antialias))
        for source, target, factor in zip(sources, targets, factors, strict=True)
    )
    if input.dtype is dtypes.uint8:
        return _resampled_bytes(input, axes)
    return apply(Resample, (input,), None, (axes, False))


def _scaled(size: int, factor: float) -> int:
    return size * int(factor) if factor.is_integer() else math.floor(size * factor)


def _retired(name: str) -> None:
    warnings.warn(f"{name} is retired. Use nn.functional.interpolate.", FutureWarning, stacklevel=4)


@operator(FUNCTIONAL)
def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The retired name of `interpolate`."""
    _retired("upsample")
    return interpolate(input, size, scale_factor, mode, align_corners)


@operator(FUNCTIONAL)
def upsample_nearest(input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None) -> Tensor:
    """The retired name of `interpolate` in the mode nearest."""
    _retired("upsample_nearest")
    return interpolate(input, size, scale_factor)


@operator(FUNCTIONAL)
def upsample_bilinear(input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None) -> Tensor:
    """The retired name of `interpolate` in the mode bilinear, with the corners aligned."""
    _retired("upsample_bilinear")
    return interpolate(input, size, scale_factor, "bilinear", True)
