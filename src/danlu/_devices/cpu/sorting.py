"""Sorting and searching on the native kernels."""

from __future__ import annotations

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.reductions import lines
from danlu._native import sorting
from danlu._ops.order_statistics import PlaceOfRank
from danlu._ops.sorting import SearchSorted, Sort, Topk, UnstableSort

_METHODS: dict[type, sorting.Method] = {
    Sort: sorting.Method.STABLE,
    UnstableSort: sorting.Method.UNSTABLE,
    Topk: sorting.Method.SELECT,
}


@rule(*_METHODS)
def _sort(call: Call) -> Step | None:
    (x,), (values, indices), dim = call.inputs, call.outputs, call.params["dim"]
    if not values.numel or x.dtype is dtypes.uint64:
        return None
    dtype = dtypes.widened(x.dtype) if x.dtype.is_floating_point else dtypes.int64
    method = _METHODS[type(call.primitive)]
    kernel = sorting.sort(method, dtype._code, *lines(x.like(), dim), call.params["count"], call.params["descending"])
    return kernel and Step(kernel, [x.like(dtype=dtype)], [values.like(dtype=dtype), indices])


@rule(PlaceOfRank)
def _rank(call: Call) -> Step | None:
    x, rank = call.inputs
    if x.dtype is dtypes.uint64:
        return None
    dense = x.like(dtype=dtypes.widened(x.dtype) if x.dtype.is_floating_point else dtypes.int64)
    kernel = sorting.ranking(dense.dtype._code, *lines(dense, call.params["dim"]))
    return kernel and Step(kernel, [dense, rank.like()])


@rule(SearchSorted)
def _search(call: Call) -> Step | None:
    (bounds, values), common = call.inputs, call.operand_dtypes[0]
    if common is None or common is dtypes.uint64 or not values.ndim or not bounds.numel:
        return None
    dtype, length = dtypes.widened(common) if common.is_floating_point else dtypes.int64, bounds.shape[-1]
    count = bounds.numel // length
    kernel = sorting.search(dtype._code, count, length, values.numel // count, call.params["right"])
    return kernel and Step(kernel, [bounds.like(dtype=dtype), values.like(dtype=dtype)])
