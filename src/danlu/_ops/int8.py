"""Integer inference. An activation is a uint8 *code* on a *grid*, a tensor (scale, zero): value = scale (code - zero).

Codes with pixels lie channels-last. Nothing here has a gradient.
"""

from __future__ import annotations

import math
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.primitive import Call, Primitive
from danlu._core.spec import Spec
from danlu._ops.convolution import Convolution, Sliding
from danlu._ops.pooling import MaxPool
from danlu._ops.pooling_windows import Windows
from danlu._ops.products import Linear

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)


def _require(spec: Spec | None, name: str, dtype: dtypes.dtype, shape: tuple[int, ...] | None = None) -> None:
    if spec is not None and spec.dtype is not dtype:
        raise RuntimeError(f"an int8 layer takes its {name} as {dtype}, not as {spec.dtype}.")
    if spec is not None and shape is not None and spec.shape != shape:
        raise RuntimeError(f"the {name} of this int8 layer must have the shape {shape}, but has {spec.shape}.")


def _require_grids(*grids: Spec | None) -> None:
    for grid in grids:
        _require(grid, "grid", dtypes.float32, (2,))


def _codes_like(x: Spec, channels_last: bool) -> Spec:
    codes = x.like(dtype=dtypes.uint8)
    return codes.channels_last() if channels_last else codes


def _codes(xp: ArrayModule, x: Array, grid: Array) -> Array:
    return xp.clip(xp.nan_to_num(xp.rint(x / grid[0]) + grid[1]), 0, 255)


def _values(xp: ArrayModule, codes: Array, grid: Array) -> Array:
    return (codes.astype(xp.float32) - grid[1]) * grid[0]


class FitGrid(Primitive):
    """The finest grid that holds zero and all of x. Its scale is NaN unless they are finite."""

    def infer(self, x: Spec) -> Spec:
        _require(x, "input", dtypes.float32)
        return x.like((2,))

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        low, high = x.min(initial=0), x.max(initial=0)
        step = high / xp.float32(255) - low / xp.float32(255)
        if not xp.isfinite(step):
            return xp.asarray([math.nan, 0])
        scale = 1 if step < 2.0**-126 else step
        return xp.asarray([scale, xp.rint(-low / scale)])


class Quantize(Primitive):
    """The nearest code, with ties to an even number of steps. NaN gets the code 0."""

    def infer(self, x: Spec, grid: Spec, *, channels_last: bool) -> Spec:
        _require(x, "input", dtypes.float32)
        _require_grids(grid)
        return _codes_like(x, channels_last)

    def compute(self, xp: ArrayModule, x: Array, grid: Array, *, channels_last: bool) -> Array:
        return _codes(xp, x, grid)


class Dequantize(Primitive):
    """The values of codes."""

    def infer(self, codes: Spec, grid: Spec) -> Spec:
        _require(codes, "codes", dtypes.uint8)
        _require_grids(grid)
        return codes.like(dtype=dtypes.float32)

    def compute(self, xp: ArrayModule, codes: Array, grid: Array) -> Array:
        return _values(xp, codes, grid)


class MaxPoolCodes(Primitive):
    """The largest code of each window. `grid` only tells an exporter what the codes mean."""

    def infer(self, codes: Spec, grid: Spec, *, windows: Windows) -> Spec:
        _require(codes, "codes", dtypes.uint8)
        return _codes_like(MaxPool().infer(codes, windows=windows), channels_last=True)

    def compute(self, xp: ArrayModule, codes: Array, grid: Array, *, windows: Windows) -> Array:
        return MaxPool().compute(xp, codes, windows=windows)


class Int8Product(Primitive):
    """y = clamp(scale · (weight ⋆ x) + bias + residual, *bounds): a convolution, or without `sliding` a linear layer.

    x is given as `codes` on `grid`, the weight is int8, and their sums are exact. The residual and y are codes where
    they have a grid, else float32. `term_grid` fits what the residual is added to, which an exporter must round.
    """

    name = "int8_product"

    def infer(
        self,
        codes: Spec,
        weight: Spec,
        scale: Spec,
        bias: Spec | None,
        grid: Spec,
        residual: Spec | None,
        residual_grid: Spec | None,
        term_grid: Spec | None,
        output_grid: Spec | None,
        *,
        sliding: Sliding | None,
        bounds: Bounds,
    ) -> Spec:
        _require(codes, "codes", dtypes.uint8)
        _require(weight, "weight", dtypes.int8)
        floats = codes.like(dtype=dtypes.float32), weight.like(dtype=dtypes.float32), None
        y = Linear().infer(*floats) if sliding is None else Convolution().infer(*floats, sliding=sliding)
        _require(scale, "scale", dtypes.float32, weight.shape[:1])
        _require(bias, "bias", dtypes.float32, weight.shape[:1])
        _require(residual, "residual", dtypes.float32 if residual_grid is None else dtypes.uint8, y.shape)
        _require_grids(grid, residual_grid, term_grid, output_grid)
        if residual is None and residual_grid is not None:
            raise RuntimeError("a residual's grid was given without the residual.")
        return y.like() if output_grid is None else _codes_like(y, sliding is not None)

    def compute(
        self,
        xp: ArrayModule,
        codes: Array,
        weight: Array,
        scale: Array,
        bias: Array,
        grid: Array,
        residual: Array,
        residual_grid: Array,
        term_grid: Array,
        output_grid: Array,
        *,
        sliding: Sliding | None,
        bounds: Bounds,
    ) -> Array:
        x, weight = codes.astype(xp.float64) - grid[1], weight.astype(xp.float64)  # whose sums are exact too
        y = x @ weight.T if sliding is None else Convolution().compute(xp, x, weight, None, sliding=sliding)
        column: Any = (..., *[None] * (weight.ndim - 2))
        y = y * grid[0] * scale[column] + (0 if bias is None else bias[column])
        if residual is not None:
            y = y + (residual if residual_grid is None else _values(xp, residual, residual_grid))
        y = xp.clip(y, *bounds)
        return y if output_grid is None else _codes(xp, y, output_grid)

    def flops(self, call: Call) -> int:
        return int(2 * call.outputs[0].numel * math.prod(call.inputs[1].shape[1:]))
