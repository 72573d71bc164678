"""Quantized models, computed exactly in floating point."""

from __future__ import annotations

from typing import Any

import numpy as np

import danlu
from danlu import Tensor
from danlu.onnx._importing.operators.elementwise import converted
from danlu.onnx._importing.operators.windows import conv
from danlu.onnx._importing.table import Fixed, Setting, from_front, operator
from danlu.onnx._importing.values import NARROW_RANGES, Known, as_tensor, dtype_of, numpy_dtype


def _spread(part: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for the whole of `x`, for each index along an axis or for each block, to broadcast."""
    if part.numel() == 1:
        return part.reshape(())
    if block_size:
        return part.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return part.reshape(-1, *[1] * (x.ndim - 1 - from_front(axis, x.ndim)))


def _rounded(steps: Tensor, zero: Tensor | None, dtype: np.dtype[Any]) -> Tensor:
    low, high = NARROW_RANGES.get(dtype.name) or (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    whole = steps.round().float() if steps.dtype.itemsize < 4 else steps.round()
    holder = (danlu.int8 if low else danlu.uint8) if dtype.name in NARROW_RANGES else getattr(danlu, dtype.name)
    return (whole if zero is None else whole + zero.float()).clamp(low, high).to(holder)


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Fixed,
    zero_point: Setting = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    exact = dtype_of(precision) if precision else scale.dtype if scale.dtype.itemsize > 1 else danlu.float32
    steps, zero = x.to(exact) / _spread(scale.to(exact), x, axis, block_size), None
    dtype = numpy_dtype(output_dtype) if output_dtype else np.dtype(np.uint8)
    if zero_point is not None:
        dtype = zero_point.array.dtype if type(zero_point) is Known else zero_point.dtype._numpy
        zero = _spread(as_tensor(zero_point, x.device).float(), x, axis, block_size)
    if "int" in dtype.name:
        return _rounded(steps, zero, dtype)
    own = dtype_of(output_dtype) if zero_point is None else as_tensor(zero_point, x.device).dtype
    return converted(steps if zero is None else steps + zero, own, saturate)


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    x: Tensor, scale: Fixed, zero: Fixed | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    steps = x.float() if zero is None else x.float() - _spread(zero.float(), x, axis, block_size)
    return (steps * _spread(scale.float(), x, axis, block_size)).to(
        dtype_of(output_dtype or 1) if output_dtype or scale.dtype.itemsize == 1 else scale.dtype
    )


@operator("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.min().clamp(max=0), x.max().clamp(min=0)
    scale = danlu.where(high == low, 1.0, (high - low) / 255)
    zero = (-low / scale).round().clamp(0, 255)
    return _rounded(x / scale, zero, np.dtype(np.uint8)), scale, zero.to(danlu.uint8)


def _centred(x: Tensor, zero: Tensor | None, axis: int, terms: int) -> Tensor:
    """x - zero, in a type that holds a sum of so many products of such numbers exactly."""
    dtype = danlu.float32 if terms * 255**2 < 2**24 else danlu.float64
    if zero is None:
        return x.to(dtype)
    return x.to(dtype) - (zero if zero.ndim > 1 else _spread(zero, x, axis)).to(dtype)


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return (_centred(a, a_zero, -2, a.shape[-1]) @ _centred(b, b_zero, -1, a.shape[-1])).to(danlu.int32)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Fixed, a_zero: Fixed, b: Tensor, b_scale: Fixed, b_zero: Fixed, scale: Fixed, zero: Fixed
) -> Tensor:
    rows = a_scale if a_scale.ndim > 1 else _spread(a_scale, a, -2)
    steps = matmul_integer(a, b, a_zero, b_zero) * (rows.float() * b_scale.float() / scale.float())
    return _rounded(steps, zero, zero.dtype._numpy)


@operator("ConvInteger", attributes_of=conv)
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    **window: Any,
) -> Tensor:
    """Always in float64, and rounded, since Winograd's transforms leave the integers."""
    x, weight = _centred(x, x_zero, 1, 1).double(), _centred(weight, weight_zero, 0, 1).double()
    return conv(x, weight, **window).round().to(danlu.int32)


@operator("QLinearConv", attributes_of=conv)
def quantized_conv(
    x: Tensor,
    x_scale: Fixed,
    x_zero: Fixed,
    weight: Tensor,
    weight_scale: Fixed,
    weight_zero: Fixed,
    scale: Fixed,
    zero: Fixed,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    y = conv_integer(x, weight, x_zero, weight_zero, **window)
    y = y if bias is None else y + _spread(bias, y, 1)
    return _rounded(y * _spread(x_scale * weight_scale / scale, y, 1), zero, zero.dtype._numpy)
