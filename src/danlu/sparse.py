"""Operations on sparse tensors whose gradients are sparse too. `sparse_coo_tensor` and `to_sparse` make them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import danlu
from danlu._core import dtypes
from danlu._core.devices import DeviceLike
from danlu._core.geometry import as_sizes, wrap_dim
from danlu._core.tensor import Tensor
from danlu._ops.products import add_product
from danlu._ops.reductions import in_dtype, reduced_dims
from danlu._ops.registry import Number
from danlu._ops.sparse.arithmetic import summed
from danlu._ops.sparse.coordinates import assembled, positions
from danlu._ops.sparse.products import sparse_mm as mm

__all__ = ["DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "addmm", "log_softmax", "mm", "softmax", "sum"]


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1.0, alpha: Number = 1.0) -> Tensor:
    """beta mat + alpha `mm(mat1, mat2)`."""
    return add_product(mat, mm(mat1, mat2), beta, alpha)


def sum(input: Tensor, dim: int | Sequence[int] | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum over `dim`, by default over all. It is dense when no sparse dimension is left."""
    return summed(in_dtype(input, dtype), reduced_dims(input, dim), keepdim=False)


def _log_softmax(x: Tensor, dim: int) -> Tensor:
    """The values of the result, for a coalesced x."""
    indices, values, dim = x.indices(), x.values(), wrap_dim(dim, x.ndim)
    if dim >= len(indices):
        return values.log_softmax(dim - len(indices) + 1)
    others = indices.clone()
    others[dim] = 0
    lines, line = positions(others, x.shape).unique(return_inverse=True)
    zeros = values.new_zeros(len(lines), *values.shape[1:])
    shifted = values - zeros.index_reduce(0, line, values.detach(), "amax", include_self=False)[line]
    return shifted - zeros.index_add(0, line, shifted.exp()).log()[line]


def log_softmax(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax` at the stored entries."""
    x = in_dtype(input, dtype).coalesce()
    return assembled(x.indices(), _log_softmax(x, dim), x.shape, coalesced=True)


def softmax(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Softmax along `dim` over the stored entries, as if all others were minus infinity."""
    x = in_dtype(input, dtype).coalesce()
    return assembled(x.indices(), _log_softmax(x, dim).exp(), x.shape, coalesced=True)


def _constructor(dtype: dtypes.dtype) -> Callable[..., Tensor]:
    def construct(*args: Any, device: DeviceLike = None) -> Tensor:
        """The older form of `sparse_coo_tensor`: from (indices, values), (indices, values, size), or sizes."""
        if args and isinstance(args[0], Tensor):
            return danlu.sparse_coo_tensor(*args, dtype=dtype, device=device)
        return danlu.sparse_coo_tensor(size=as_sizes(*args) or (0,), dtype=dtype, device=device)

    return construct


FloatTensor, DoubleTensor, IntTensor, LongTensor = map(
    _constructor, (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64)
)
