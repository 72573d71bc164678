"""Translations of the heavy primitives. `composed` has already rewritten the calls that these cannot express."""

from __future__ import annotations

from typing import Any

import numpy as np

from danlu._core import dtypes
from danlu._ops import convolution, pooling_windows
from danlu._ops.deformable import Deformation, DeformedConvolution
from danlu._ops.linalg.matrices import ExactMatmul
from danlu._ops.norm_primitives import BatchNorm, GroupNorm, LayerNorm, Scheme
from danlu._ops.pooling import AveragePool, MaxPool, MaxPoolIndices
from danlu._ops.products import Linear, Matmul
from danlu._ops.recurrent_layer import Course, Recurrence
from danlu._ops.regions import Binning, Cut, RegionAverage, RegionMax
from danlu._ops.resampling import Resample
from danlu._ops.resampling_taps import KEYS_SHARPNESS, Axis
from danlu._ops.suppression import Suppress
from danlu.onnx._exporting.builder import Builder, Untranslatable, Wire, translates

Outputs = tuple[Wire | None, ...]

# ONNX's operator, which of our gates stands at each of its places, and its attributes
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "LSTM": ("LSTM", [0, 3, 1, 2], {}),
    "GRU": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "RNN_TANH": ("RNN", [0], {"activations": ["Tanh"]}),
    "RNN_RELU": ("RNN", [0], {"activations": ["Relu"]}),
}

translates(Matmul, ExactMatmul)(lambda g, a, b: g.op("MatMul", a, b))


@translates(Linear)
def _linear(g: Builder, x: Wire, weight: Wire, bias: Wire | None) -> Wire:
    if x.ndim == 2 and x.dtype.is_floating_point:
        return g.op("Gemm", x, weight, bias, transB=1)
    y = g.op("MatMul", x, g.op("Transpose", weight, perm=[1, 0]))
    return y if bias is None else g.op("Add", y, bias)


def sliding_attributes(sliding: convolution.Sliding, kernel: Any) -> dict[str, Any]:
    """The attributes of Conv."""
    return {
        "kernel_shape": kernel,
        "strides": sliding.stride,
        "pads": (*sliding.before, *(max(after, 0) for after in sliding.after)),
        "dilations": sliding.dilation,
        "group": sliding.groups,
    }


@translates(convolution.Convolution)
def _convolution(g: Builder, x: Wire, weight: Wire, bias: Wire | None, *, sliding: convolution.Sliding) -> Wire:
    return g.op("Conv", x, weight, bias, **sliding_attributes(sliding, weight.shape[2:]))


@translates(convolution.ConvolutionTranspose)
def _transposed(g: Builder, x: Wire, weight: Wire, bias: Wire | None, *, sliding: convolution.Sliding) -> Wire:
    extra = [max(-after, 0) for after in sliding.after]
    return g.op("ConvTranspose", x, weight, bias, output_padding=extra, **sliding_attributes(sliding, weight.shape[2:]))


def window_attributes(windows: pooling_windows.Sliding) -> dict[str, Any]:
    return {
        "kernel_shape": windows.kernel,
        "strides": windows.stride,
        "pads": windows.padding * 2,
        "ceil_mode": int(windows.ceil_mode),
        "dilations": windows.dilation if max(windows.dilation) > 1 else None,
    }


translates(MaxPool)(lambda g, x, *, windows: g.op("MaxPool", x, **window_attributes(windows)))


@translates(MaxPoolIndices)
def _pool_indices(g: Builder, x: Wire, *, windows: Any) -> Wire:
    if not isinstance(windows, pooling_windows.Sliding):
        raise Untranslatable("the indices of an adaptive pooling with uneven windows")
    flat = g.several(2, "MaxPool", x, **window_attributes(windows))[1]  # They count through the whole batch.
    return g.op("Mod", flat, g.cast(np.prod(x.shape[2:], dtype=object), dtypes.int64))


@translates(AveragePool)
def _average_pool(g: Builder, x: Wire, *, windows: pooling_windows.Sliding) -> Wire:
    return g.op("AveragePool", x, count_include_pad=int(windows.count_padding), **window_attributes(windows))


def _or_filled(g: Builder, given: Wire | None, value: float, shape: Any, x: Wire) -> Wire:
    return g.op("Expand", g.cast(value, x.dtype), g.sizes(shape)) if given is None else g.cast(given, x.dtype)


@translates(BatchNorm)
def _batch_norm(
    g: Builder, x: Wire, weight: Any, bias: Any, mean: Wire, variance: Wire, _: Any, *, scheme: Scheme
) -> Outputs:
    given = [
        _or_filled(g, wire, value, x.shape[1:2], x)
        for wire, value in ((weight, 1), (bias, 0), (mean, 0), (variance, 1))
    ]
    return g.op("BatchNormalization", x, *given, epsilon=scheme.eps), None, None


@translates(LayerNorm)
def _layer_norm(g: Builder, x: Wire, weight: Wire | None, bias: Wire | None, *, scheme: Scheme) -> Outputs:
    weight, bias = _or_filled(g, weight, 1, scheme.trailing, x), bias and g.cast(bias, x.dtype)
    return g.op("LayerNormalization", x, weight, bias, axis=-len(scheme.trailing), epsilon=scheme.eps), None, None


@translates(GroupNorm)
def _group_norm(g: Builder, x: Wire, weight: Wire | None, bias: Wire | None, *, scheme: Scheme) -> Outputs:
    """Each group is a channel to InstanceNormalization, which every runtime has."""
    ones, zeros = (_or_filled(g, None, value, [scheme.groups], x) for value in (1, 0))
    grouped = g.op("Reshape", x, g.sizes([0, scheme.groups, -1]))
    y = g.op("Reshape", g.op("InstanceNormalization", grouped, ones, zeros, epsilon=scheme.eps), g.op("Shape", x))
    for kind, given in (("Mul", weight), ("Add", bias)):
        if given is not None:
            y = g.op(kind, y, g.reshape(g.cast(given, x.dtype), [x.shape[1], *[1] * (x.ndim - 2)]))
    return y, None, None


@translates(Recurrence)
def _recurrence(
    g: Builder, x: Wire, state: Wire, w_ih: Wire, w_hh: Wire, biases: Wire | None, *, course: Course
) -> Outputs:
    (kind, gates, attributes), (parts, _, hidden) = _CELLS[course.mode], state.shape
    rows = g.sizes([gate * hidden + row for gate in gates for row in range(hidden)])
    weights = [g.reshape(g.op("Gather", w, rows, axis=0), [1, *w.shape]) for w in (w_ih, w_hh)]
    bias = biases and g.reshape(g.op("Gather", biases, rows, axis=1), [1, 2 * len(gates) * hidden])
    starts = [g.op("Gather", state, g.sizes([part]), axis=0) for part in range(parts)]
    direction = "reverse" if course.reverse else "forward"
    y, *ends = g.several(
        1 + parts, kind, x, *weights, bias, None, *starts, hidden_size=hidden, direction=direction, **attributes
    )
    return g.along("Squeeze", y, [1]), g.op("Concat", *ends, axis=0) if parts > 1 else ends[0], None


@translates(Resample)
def _resample(g: Builder, x: Wire, *, axes: tuple[Axis, ...], adjoint: bool) -> Wire:
    kernel, corners, smooth = axes[-1].kernel, axes[-1].align_corners, axes[-1].antialias
    if adjoint or kernel == "lanczos":
        raise Untranslatable("this resizing with a dynamic size")
    uncornered = "asymmetric" if kernel == "nearest" else "half_pixel"
    settings: dict[str, Any] = {
        "mode": kernel.removesuffix("-exact"),
        "coordinate_transformation_mode": "align_corners" if corners else uncornered,
        "nearest_mode": {"nearest": "floor", "nearest-exact": "round_prefer_ceil"}.get(kernel),
        "cubic_coeff_a": None if kernel != "cubic" else -0.5 if smooth else KEYS_SHARPNESS,
        **({"antialias": 1, "exclude_outside": 1} if smooth else {}),
    }
    nothing = g.constant([], dtypes.float32) if g.opset < 13 else None
    if all(axis.factor for axis in axes) and not corners:
        return g.op(
            "Resize", x, nothing, g.constant([1, 1, *(axis.factor for axis in axes)], dtypes.float32), **settings
        )
    return g.op("Resize", x, nothing, nothing, g.sizes(g.outputs[0].shape), **settings)


@translates(Suppress)
def _suppress(g: Builder, boxes: Wire, scores: Wire, groups: Wire | None, threshold: Any) -> Outputs:
    count, boxes = boxes.shape[0], g.cast(boxes, dtypes.float32)
    if groups is not None:  # Move the groups apart, so that boxes of different ones never meet.
        extent = g.op("Sub", g.op("ReduceMax", boxes, keepdims=0), g.op("ReduceMin", boxes, keepdims=0))
        ranks = g.cast(g.op("Sub", groups, g.op("ReduceMin", groups, keepdims=0)), dtypes.float32)
        shifts = g.op("Mul", ranks, g.op("Add", extent, g.cast(1, dtypes.float32)))
        boxes = g.op("Add", boxes, g.along("Unsqueeze", shifts, [1]))
    batch = g.along("Unsqueeze", boxes, [0]), g.along("Unsqueeze", g.cast(scores, dtypes.float32), [0, 1])
    rows = g.op("NonMaxSuppression", *batch, g.sizes([count]), g.constant([threshold], dtypes.float32))
    kept = g.op("Gather", rows, g.cast(2, dtypes.int64), axis=1)
    filler = g.op("Expand", g.cast(-1, dtypes.int64), g.op("Sub", g.sizes([count]), g.op("Shape", kept)))
    return g.op("Concat", kept, filler, axis=0), g.op("Size", kept)


@translates(RegionAverage)
def _region_average(g: Builder, x: Wire, boxes: Wire, *, binning: Binning) -> Wire:
    centred = binning.cut is Cut.CENTRED
    return g.op(
        "RoiAlign",
        x,
        g.cast(g.op("Gather", boxes, g.sizes([1, 2, 3, 4]), axis=1), x.dtype),
        g.cast(g.op("Gather", boxes, g.cast(0, dtypes.int64), axis=1), dtypes.int64),
        output_height=binning.size[0],
        output_width=binning.size[1],
        spatial_scale=binning.scale,
        sampling_ratio=binning.samples,
        coordinate_transformation_mode="half_pixel" if centred else "output_half_pixel" if g.opset >= 16 else None,
    )


@translates(RegionMax)
def _region_max(g: Builder, x: Wire, boxes: Wire, *, binning: Binning) -> Outputs:
    return g.op("MaxRoiPool", x, g.cast(boxes, x.dtype), pooled_shape=binning.size, spatial_scale=binning.scale), None


@translates(DeformedConvolution)
def _deformed(
    g: Builder, x: Wire, offset: Wire, mask: Any, weight: Wire, bias: Any, *, deformation: Deformation
) -> Wire:
    kernel, stride, padding, dilation, groups = deformation
    settings = sliding_attributes(convolution.Sliding(stride, padding, padding, dilation, groups), kernel)
    return g.op(
        "DeformConv",
        x,
        weight,
        offset,
        bias,
        mask,
        offset_group=offset.shape[1] // (2 * kernel[0] * kernel[1]),
        **settings,
    )
