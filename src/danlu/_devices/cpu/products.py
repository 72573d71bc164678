"""Matrix products on the microkernel. Operands are read with the strides that they have."""

from __future__ import annotations

import math
from itertools import pairwise

from danlu._core import dtypes, geometry
from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.channel_layout import kernel_dtype
from danlu._devices.cpu.packed_weights import with_packed_weight
from danlu._devices.cpu.walks import walk
from danlu._native.products import MatrixProduct
from danlu._ops.linalg.matrices import ExactMatmul
from danlu._ops.products import Linear, Matmul, OuterSum


def in_dtype(spec: Spec, dtype: dtypes.dtype) -> Spec:
    return spec if spec.dtype is dtype else spec.like(dtype=dtype).ordered(spec.order)


def _as_rows(spec: Spec, dtype: dtypes.dtype) -> tuple[Spec, int, int]:
    """`spec`, or that of a copy, in which the leading dimensions are one; and the strides of its rows and columns."""
    spec = in_dtype(spec, dtype)
    leading = [(size, stride) for size, stride in zip(spec.shape[:-1], spec.strides, strict=False) if size != 1]
    if any(outer != size * inner for (_, outer), (size, inner) in pairwise(leading)):
        return spec.like(), spec.shape[-1], 1
    return spec, leading[-1][1] if leading else 1, _stride(spec, -1)


def _stride(spec: Spec, dim: int) -> int:
    """A dimension of one element counts as contiguous."""
    return 1 if spec.shape[dim] == 1 else spec.strides[dim]


def _rows_times_matrix(call: Call, dtype: dtypes.dtype, summed: int) -> Step:
    """The first input's rows times the second, a matrix whose dimension `summed` is summed over; then any bias."""
    x, matrix, *bias = call.inputs
    (x, row, column), matrix, result = _as_rows(x, dtype), in_dtype(matrix, dtype), call.outputs[0]
    m, n, k = math.prod(x.shape[:-1]), result.shape[-1], x.shape[-1]
    strides = (_stride(matrix, summed), _stride(matrix, 1 - summed))
    product = MatrixProduct(dtype._code, (), m, n, k, (row, column), strides)
    inputs = (x, matrix, *[spec and spec.like(dtype=dtype) for spec in bias])
    step = Step(product.kernel(), inputs, (result.like(dtype=dtype),))
    return with_packed_weight(call, step, product.packed(), summed)


@rule(Linear)
def _linear(call: Call) -> Step | None:
    dtype = kernel_dtype(call.inputs[0].dtype)
    return None if dtype is None else _rows_times_matrix(call, dtype, summed=1)


@rule(Matmul, ExactMatmul)
def _matmul(call: Call) -> Step | None:
    if (dtype := kernel_dtype(call.inputs[0].dtype)) is None:
        return None
    if call.inputs[0].shape[-1] == 1 and call.outputs[0].ndim > 1:  # An outer product only streams its output.
        return walk(call, "mul", dtypes.widened(dtype), (0, 1), call.outputs[0])
    if call.inputs[1].ndim == 2:
        return _rows_times_matrix(call, dtype, summed=0)
    a, b = (in_dtype(spec, dtype) for spec in call.inputs)
    *batch, m, n = call.outputs[0].shape
    a_strides, b_strides = (
        (*geometry.expanded_strides(spec.shape[:-2], spec.strides[:-2], batch), _stride(spec, -2), _stride(spec, -1))
        for spec in (a, b)
    )
    product = MatrixProduct(dtype._code, batch, m, n, a.shape[-1], a_strides, b_strides)
    return Step(product.kernel(), (a, b), (call.outputs[0].like(dtype=dtype),))


@rule(OuterSum)
def _outer_sum(call: Call) -> Step | None:
    if (dtype := kernel_dtype(call.inputs[0].dtype)) is None:
        return None
    (a, a_row, a_column), (b, b_row, b_column) = (_as_rows(spec, dtype) for spec in call.inputs)
    m, n = call.outputs[0].shape
    product = MatrixProduct(dtype._code, (), m, n, math.prod(a.shape[:-1]), (a_column, a_row), (b_row, b_column))
    return Step(product.kernel(), (a, b), (call.outputs[0].like(dtype=dtype),))
