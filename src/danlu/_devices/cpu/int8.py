"""Integer inference on the native kernels."""

from __future__ import annotations

import math

from danlu._core import dtypes
from danlu._core.geometry import Shape
from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.packed_weights import with_packed_weight
from danlu._native import int8
from danlu._ops.int8 import Dequantize, FitGrid, Int8Product, MaxPoolCodes, Quantize
from danlu._ops.pooling_windows import Sliding

_MOST_TERMS = 2**31 // (255 * 128)  # that a sum in 32 bits is sure to hold


def _windows(x: Shape, y: Shape, kernel: Shape, stride: Shape, before: Shape, dilation: Shape) -> int8.Windows:
    ones = (1,) * (3 - len(kernel))
    leading = ones + x[2:], ones + y[2:], ones + kernel, ones + stride
    return int8.Windows(x[0], x[1], *leading, (0,) * len(ones) + before, ones + dilation)


def _written(y: Spec, layout: Spec) -> Spec:
    """Codes report the layout that they have, and floats keep it in private."""
    return y.stored_as(layout.strides) if y.dtype is dtypes.float32 else y


@rule(FitGrid)
def _fit_grid(call: Call) -> Step | None:
    (x,) = call.inputs
    return Step(int8.fit_grid(x.numel), [x if x.is_dense else x.like()]) if x.numel else None


@rule(Quantize)
def _quantize(call: Call) -> Step | None:
    (x, grid), (codes,) = call.inputs, call.outputs
    return Step(int8.quantize(x.numel), [x.viewed(x.shape, codes.strides), grid.like()]) if x.numel else None


@rule(Dequantize)
def _dequantize(call: Call) -> Step | None:
    (codes, grid), (y,) = call.inputs, call.outputs
    codes = codes.channels_last() if codes.is_channels_last else codes.like()
    return Step(int8.dequantize(y.numel), [codes, grid.like()], [_written(y, codes)]) if y.numel else None


@rule(MaxPoolCodes)
def _max_pool(call: Call) -> Step | None:
    x, y, own = call.inputs[0], call.outputs[0], call.params["windows"]
    if not (isinstance(own, Sliding) and own.rank == x.ndim - 2 < 3 and y.numel):
        return None
    windows = _windows(x.shape, y.shape, own.kernel, own.stride, own.padding, own.dilation)
    return Step(int8.max_pool(windows), [x.channels_last(), None])


@rule(Int8Product)
def _product(call: Call) -> Step | None:
    (x, weight, *_), (y,), sliding = call.inputs, call.outputs, call.params["sliding"]
    if not (x.numel and y.numel) or math.prod(weight.shape[1:]) > _MOST_TERMS:
        return None
    inputs = [spec and spec.like() for spec in call.inputs]
    inputs[1] = None
    if sliding is None:
        rows = x.numel // x.shape[-1]
        windows, groups = _windows((1, x.shape[-1], rows), (1, y.shape[-1], rows), (1,), (1,), (0,), (1,)), 1
    else:
        windows = _windows(x.shape, y.shape, weight.shape[2:], sliding.stride, sliding.before, sliding.dilation)
        groups, y = sliding.groups, _written(y, y.channels_last())
        inputs[0], inputs[5] = x.channels_last(), inputs[5] and inputs[5].channels_last()
    strides = weight.strides[:2] + (0,) * (5 - weight.ndim) + weight.strides[2:]
    product = int8.Convolution(windows, weight.shape[0], groups, strides, *call.params["bounds"])
    use = "int8", sliding and (groups, sliding.dilation)
    return with_packed_weight(call, Step(product.kernel(), inputs, [y]), product.packed(), use)
