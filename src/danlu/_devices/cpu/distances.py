"""Distances between all pairs of rows on their kernel."""

from __future__ import annotations

import math

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._devices.cpu.backend import Step, rule
from danlu._native import distances
from danlu._ops.distance_matrix import AllDistances


@rule(AllDistances)
def _all_distances(call: Call) -> Step | None:
    (a, b), (y,) = call.inputs, call.outputs
    if not (y.numel and a.numel):
        return None
    (*batch, rows, columns), depth, real = y.shape, a.shape[-1], dtypes.widened(y.dtype)
    by_columns = b.like((*batch, columns, depth), real).ordered((*range(len(batch)), y.ndim - 1, y.ndim - 2))
    kernel = distances.kernel(real._code, math.prod(batch), rows, columns, depth, call.params["p"] == 2)
    return kernel and Step(kernel, [a.like((*batch, rows, depth), real), by_columns], [y.like(dtype=real)])
