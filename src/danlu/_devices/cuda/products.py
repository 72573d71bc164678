"""Matrix products by cuBLAS, without the copies and the widening of 16-bit floats that CuPy's `matmul` makes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from danlu._core import dtypes, geometry
from danlu._core.primitive import Call, Runner
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._devices.cuda.cublas import gemm_strided_batched
from danlu._devices.cuda.memory import allocate, pointer_to
from danlu._devices.cuda.rules import laid_out, rule, seen, writer
from danlu._ops.products import Linear, Matmul, OuterSum

# cudaDataType, cublasComputeType_t and cublasGemmAlgo_t. Sums are in float32 at least, and never in TF32.
_DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 14}
_COMPUTE_TYPES = {dtypes.float32: 68, dtypes.float64: 70}
_DEFAULT_ALGORITHM = -1


class _Matrices:
    """How cuBLAS reads an operand: as it lies if it can, and else from a dense copy of the spec `copy`."""

    def __init__(self, spec: Spec, batch: geometry.Shape) -> None:
        self.copy: Spec | None = None
        shape = (*batch, *spec.shape[-2:])
        if not self._fits(shape, geometry.expanded_strides(spec.shape, spec.strides, shape)):
            self.copy = spec.like(shape)
            self._fits(shape, self.copy.strides)

    def _fits(self, shape: geometry.Shape, strides: geometry.Shape) -> bool:
        (rows, columns), (down, across) = shape[-2:], strides[-2:]
        self.transposed = not (columns == 1 or across == 1)
        if self.transposed:
            rows, columns, down, across = columns, rows, across, down
        self.leading = down if rows > 1 else columns
        outer = [(n, stride) for n, stride in zip(shape[:-2], strides[:-2], strict=True) if n > 1]
        self.step = outer[-1][1] if outer else 0
        even = all(outer[i][1] == outer[i + 1][0] * outer[i + 1][1] for i in range(len(outer) - 1))
        return even and self.step >= 0 and columns <= self.leading < 2**31 and (columns == 1 or across == 1)


def _as_rows(spec: Spec) -> Spec:
    return spec if spec.ndim == 2 else spec.like((math.prod(spec.shape[:-1]), spec.shape[-1]))


def _turned(spec: Spec) -> Spec:
    return spec.viewed(spec.shape[::-1], spec.strides[::-1])


@rule(Matmul, Linear, OuterSum)
def product(call: Call) -> Runner | None:
    (a, b, *rest), output = call.inputs, call.outputs[0]
    if output.dtype not in _DATA_TYPES or min(a.ndim, b.ndim) < 2 or not a.dtype is b.dtype is output.dtype:
        return None
    dense, bias = output.like(), next(iter(rest), None)
    flattened = [None if isinstance(call.primitive, Matmul) or x.ndim == 2 else x.like() for x in (a, b)]
    if isinstance(call.primitive, Linear):
        a, b = _as_rows(a), _turned(b)
    elif isinstance(call.primitive, OuterSum):
        a, b = _turned(_as_rows(a)), _as_rows(b)
    batch, (m, k), n = geometry.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    if max(m, n, k, count := math.prod(batch)) >= 2**31:
        return None
    left, right, wide, kind = _Matrices(a, batch), _Matrices(b, batch), dtypes.widened(a.dtype), _DATA_TYPES[a.dtype]
    alpha, beta = np.array(1, wide._numpy), np.array(bias is not None, wide._numpy)

    def operand(x: Tensor, flat: Spec | None, seen_as: Spec, matrices: _Matrices) -> Tensor:
        x = x if flat is None else laid_out(x, flat)
        if matrices.copy is not None:
            writer(seen_as, matrices.copy)((seen(x, seen_as),), x := allocate(matrices.copy))
        return x

    def run(inputs: tuple[Any, ...]) -> Tensor:
        first, second = operand(inputs[0], flattened[0], a, left), operand(inputs[1], flattened[1], b, right)
        y = allocate(dense)
        if bias is not None:
            writer(bias, dense)(inputs[2:], y)
        # cuBLAS counts by columns, so it is asked for the transpose: y^T = b^T a^T.
        gemm_strided_batched(
            int(right.transposed), int(left.transposed), n, m, k, alpha.ctypes.data,
            pointer_to(second).ptr, kind, right.leading, right.step,
            pointer_to(first).ptr, kind, left.leading, left.step,
            beta.ctypes.data, pointer_to(y).ptr, kind, n, m * n, count, _COMPUTE_TYPES[wide], _DEFAULT_ALGORITHM,
        )  # fmt: skip
        return laid_out(y, output)

    return run
