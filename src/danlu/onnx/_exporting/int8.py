"""int8 in ONNX's QDQ form: float operators between DequantizeLinear and QuantizeLinear, which runtimes fuse.

A grid that is fitted in each call has no such form, and becomes DynamicQuantizeLinear and MatMulInteger.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from danlu._core import dtypes
from danlu._ops.convolution import Sliding
from danlu._ops.int8 import UNBOUNDED, Bounds, Dequantize, FitGrid, Int8Product, MaxPoolCodes, Quantize
from danlu.onnx._exporting.builder import Builder, Untranslatable, Wire, translates
from danlu.onnx._exporting.layers import sliding_attributes, window_attributes

_LARGEST_BIAS = 2.0**30  # in int32, beside the sum


def _fitted_to(g: Builder, grid: Wire) -> list[Wire] | None:
    """The codes, the scale and the zero of the DynamicQuantizeLinear that made this grid."""
    maker = next((node for node in reversed(g.nodes) if grid.name in node.outputs), None)
    return None if maker is None or maker.kind != "DynamicQuantizeLinear" else list(map(Wire, maker.outputs))


def _scale_and_zero(g: Builder, grid: Wire) -> list[Wire]:
    if grid.array is None:
        scale, zero = (g.op("Gather", grid, g.constant(place, dtypes.int64)) for place in (0, 1))
        return [scale, g.cast(zero, dtypes.uint8)]
    return [g.constant(grid.array[0]), g.constant(grid.array[1], dtypes.uint8)]


def _codes(g: Builder, x: Wire, grid: Wire | None) -> Wire:
    return x if grid is None else g.op("QuantizeLinear", x, *_scale_and_zero(g, grid))


def _values(g: Builder, codes: Wire, grid: Wire | None) -> Wire:
    return codes if grid is None else g.op("DequantizeLinear", codes, *_scale_and_zero(g, grid))


translates(Dequantize)(_values)
translates(FitGrid, folds=False)(lambda g, x: g.several(3, "DynamicQuantizeLinear", x)[1])


@translates(Quantize)
def _quantize(g: Builder, x: Wire, grid: Wire, *, channels_last: bool) -> Wire:
    return fitted[0] if (fitted := _fitted_to(g, grid)) else _codes(g, x, grid)


@translates(MaxPoolCodes)
def _max_pool(g: Builder, codes: Wire, grid: Wire, *, windows: Any) -> Wire:
    return _codes(g, g.op("MaxPool", _values(g, codes, grid), **window_attributes(windows)), grid)


@translates(Int8Product)
def _product(
    g: Builder,
    codes: Wire,
    weight: Wire,
    scale: Wire,
    bias: Wire | None,
    grid: Wire,
    residual: Wire | None,
    residual_grid: Wire | None,
    term_grid: Wire | None,
    output_grid: Wire | None,
    *,
    sliding: Sliding | None,
    bounds: Bounds,
) -> Wire:
    if fitted := _fitted_to(g, grid):
        sums = g.op("MatMulInteger", codes, g.op("Transpose", weight, perm=[1, 0]), fitted[2])
        y = g.op("Mul", g.cast(sums, dtypes.float32), g.op("Mul", fitted[1], scale))
        return y if bias is None else g.op("Add", y, bias)
    if not g.has("DequantizeLinear", "axis"):
        raise Untranslatable(f"scales by channel in opset {g.opset} (raise opset_version)")
    x, shape, plain = _values(g, codes, grid), weight.shape, sliding is None and codes.ndim != 2
    if bias is not None and not plain and all(wire.array is not None for wire in (weight, scale, bias, grid)):
        weight, scale, bias = _with_integer_bias(g, weight.array, scale.array, bias.array, grid.array[0])
    weight = g.op("Transpose", weight, perm=[1, 0]) if plain else weight
    weight = g.op("DequantizeLinear", weight, scale, g.constant(np.zeros(shape[0], np.int8)), axis=int(plain))
    if sliding is not None:
        y = g.op("Conv", x, weight, bias, **sliding_attributes(sliding, shape[2:]))
    elif not plain:
        y = g.op("Gemm", x, weight, bias, transB=1)
    else:
        y = g.op("MatMul", x, weight)
        y = y if bias is None else g.op("Add", y, bias)
    if residual is not None:
        y = g.op("Add", _values(g, _codes(g, y, term_grid), term_grid), _values(g, residual, residual_grid))
    if bounds == (0, math.inf):
        y = g.op("Relu", y)
    elif bounds != UNBOUNDED:
        y = g.op("Clip", y, *[g.constant(bound, dtypes.float32) for bound in bounds])
    return _codes(g, y, output_grid)


def _with_integer_bias(g: Builder, weight: Any, scale: Any, bias: Any, input_scale: Any) -> tuple[Wire, Wire, Wire]:
    """Runtimes want positive scales, and the bias as int32 in the units of the sum, which must be coarse enough."""
    least = np.maximum(np.abs(bias) / _LARGEST_BIAS, 2.0**-100) / input_scale
    positive = np.maximum(np.abs(scale), least).astype(np.float32)
    if (positive != scale).any():
        weight = np.rint(weight * (scale / positive).reshape(-1, *[1] * (weight.ndim - 1))).astype(np.int8)
    unit = positive * input_scale
    steps = g.constant(np.rint(bias / unit.astype(np.float64)).astype(np.int32))
    return g.constant(weight), g.constant(positive), g.op("DequantizeLinear", steps, g.constant(unit), axis=0)
