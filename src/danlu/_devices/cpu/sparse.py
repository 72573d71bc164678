"""The rules for products with a sparse matrix."""

from __future__ import annotations

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._devices.cpu.backend import Step, rule
from danlu._native import sparse
from danlu._ops.sparse.products import SampledProduct, SparseProduct


@rule(SparseProduct, SampledProduct)
def _product(call: Call) -> Step | None:
    dtype = dtypes.widened(call.outputs[0].dtype)
    rows, columns, first, second = call.inputs
    if isinstance(call.primitive, SparseProduct):
        height, (count, width) = call.params["height"], second.shape
        kernel = sparse.sparse_product(dtype._code, columns.numel, height, count, width, rows is None)
    else:
        kernel = sparse.sampled_product(dtype._code, rows.numel, first.shape[0], *second.shape)
    inputs = [rows and rows.like(dtype=dtypes.int64), columns.like(dtype=dtypes.int64)]
    inputs += [first.like(dtype=dtype), second.like(dtype=dtype)]
    return kernel and Step(kernel, inputs, [call.outputs[0].like(dtype=dtype)])
