"""Distances between all pairs of rows and their gradient on the kernels."""

from __future__ import annotations

import math

from danlu._core import dtypes
from danlu._core.geometry import Shape
from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._native import distances
from danlu._ops.distance_matrix import AllDistances, GapSums


def _by_columns(x: Spec, shape: Shape, real: dtypes.dtype) -> Spec:
    return x.like(shape, real).ordered((*range(len(shape) - 2), len(shape) - 1, len(shape) - 2))


@rule(AllDistances)
def _all_distances(call: Call) -> Step | None:
    (a, b), (y,) = call.inputs, call.outputs
    if not (y.numel and a.numel):
        return None
    (*batch, rows, columns), depth, real = y.shape, a.shape[-1], dtypes.widened(y.dtype)
    by_columns = _by_columns(b, (*batch, columns, depth), real)
    kernel = distances.kernel(real._code, math.prod(batch), rows, columns, depth, call.params["p"] == 2)
    return kernel and Step(kernel, [a.like((*batch, rows, depth), real), by_columns], [y.like(dtype=real)])


@rule(GapSums)
def _gap_sums(call: Call) -> Step | None:
    (w, a, b), (y,) = call.inputs, call.outputs
    if not (y.numel and b.numel):
        return None
    (*batch, rows, depth), columns, real = y.shape, b.shape[-2], dtypes.widened(y.dtype)
    kernel = distances.gap_sums(real._code, math.prod(batch), rows, columns, depth, not call.params["signs"])
    inputs = [_by_columns(w, (*batch, rows, columns), real), _by_columns(a, y.shape, real)]
    return kernel and Step(kernel, [*inputs, b.like((*batch, columns, depth), real)], [_by_columns(y, y.shape, real)])
