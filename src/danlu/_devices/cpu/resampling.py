"""Resizing on the native kernel."""

from __future__ import annotations

import math

import numpy as np

from danlu._core import dtypes
from danlu._core.geometry import replaced
from danlu._core.primitive import Call
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.channel_layout import ChannelLayout, has_channels_innermost
from danlu._native import resampling
from danlu._ops.resampling import Resample
from danlu._ops.resampling_taps import taps
from danlu._ops.warping import NearestPoints, SamplePoints


@rule(Resample)
def _resample(call: Call) -> Step | None:
    (x,), (output,), adjoint = call.inputs, call.outputs, call.params["adjoint"]
    if not x.numel:
        return None
    layout = ChannelLayout(dtypes.widened(x.dtype), has_channels_innermost(x))
    items, inner = (x.shape[0], x.shape[1]) if layout.channels_last else (x.shape[0] * x.shape[1], 1)
    sizes, targets = x.shape[2:], output.shape[2:]
    # The last axis has the shortest rows, so it goes when there are fewest: after what shrinks, before what grows.
    order = sorted(range(len(sizes)), key=lambda dim: dim if targets[dim] < sizes[dim] else 2 * len(sizes) - dim)
    passes: list[resampling.Pass] = []
    for dim in order:
        rows, columns, weights = taps(call.params["axes"][dim], adjoint, layout.dtype is dtypes.float64)
        is_identity = len(rows) == sizes[dim] == targets[dim] and (rows == columns).all() and (weights == 1).all()
        if not is_identity or (dim == order[-1] and not passes):
            starts = np.searchsorted(rows, np.arange(targets[dim] + 1))
            shape = math.prod(sizes[:dim]), sizes[dim], math.prod(sizes[dim + 1 :]) * inner
            passes.append(resampling.Pass(*shape, starts.tolist(), columns.tolist(), weights.tolist()))
            sizes = replaced(sizes, dim, targets[dim])
    kernel = resampling.resample(layout.dtype._code, items, passes)
    return kernel and Step(kernel, [layout.input(x)], [layout.output(output)])


@rule(SamplePoints, NearestPoints)
def _sample_points(call: Call) -> Step | None:
    (image, grid), (output,), corners = call.inputs, call.outputs, call.params["align_corners"]
    batch, channels, height, width = image.shape
    nearest, points = isinstance(call.primitive, NearestPoints), math.prod(grid.shape[1:3])
    kernel = resampling.sample_points(nearest, image.dtype._code, batch, channels, height, width, points, corners)
    if nearest:
        return kernel and Step(kernel, [image.like(), grid.like()])
    inputs = [image.like().channels_last(), grid.like()]
    return kernel and Step(kernel, inputs, [output.stored_as(output.channels_last().strides)])
