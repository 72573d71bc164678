"""The sparse forms of copies, sums and the elementwise operations that keep zeros."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape, expands_to
from danlu._core.primitive import Primitive
from danlu._core.primitives import Add, Cast, Copy, Fill, SumToShape
from danlu._core.sparse import Entries, entries_of, sparse_form, sparse_tensor
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops import unary
from danlu._ops.activation_primitives import Relu
from danlu._ops.arithmetic import AddScaled, Div, Mul, Pow, Square, Sub
from danlu._ops.complex_numbers import Conj
from danlu._ops.joining import Cat, cat
from danlu._ops.logic import Isinf, Isnan
from danlu._ops.operands import result_type
from danlu._ops.reductions import Sum, reduced_shape
from danlu._ops.registry import Number, Operand
from danlu._ops.sparse.coordinates import assembled, coalesce, indices, look_up, merged, to_dense, values, values_at
from danlu._ops.vector_norms import VectorNorm, vector_norm
from danlu._ops.view_primitives import Permute


def _is_sparse(x: Operand) -> bool:
    return isinstance(x, Tensor) and x.is_sparse


def _refusal(what: str) -> NotImplementedError:
    return NotImplementedError(f"{what} is not implemented. Convert with .to_dense().")


def _with_values(entries: Entries, new: Tensor, like: Tensor) -> Tensor:
    return sparse_tensor(entries._replace(values=new), like.shape)


@sparse_form(Copy, Cast)
def _copy(x: Tensor, *, like: Spec) -> Tensor:
    if not x.is_sparse or x.shape != like.shape:
        raise _refusal("copying anything but a sparse tensor of the same shape to or from a sparse tensor")
    where, stored, coalesced = entries_of(x) if like.dtype._differentiable or like.dtype is x.dtype else merged(x)
    copies = where.to(like.device, copy=True), stored.to(like.device, like.dtype, copy=True)
    return sparse_tensor(Entries(*copies, coalesced), x.shape)


@sparse_form(Fill)
def _fill(value: Number, *, like: Spec, into: Any = None) -> Tensor:
    if value != 0:
        raise _refusal("filling a sparse tensor with anything but zero")
    where, stored, _ = entries_of(into)
    return sparse_tensor(Entries(where[:, :0].clone(), stored[:0].clone(), coalesced=True), like.shape)


@sparse_form(Add, AddScaled)
def _add(a: Any, b: Any, alpha: Number | None = None, *, into: Any = None) -> Tensor:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        raise _refusal("adding a number to a sparse tensor")
    dtype, b = result_type(a, b), b if alpha is None else b * alpha
    if a.is_sparse and b.is_sparse:
        first, second = entries_of(a), entries_of(b)
        if a.shape != b.shape or len(first.indices) != len(second.indices):
            raise _refusal("adding sparse tensors that differ in shape or in their sparse dimensions")
        joined = Entries(cat([first.indices, second.indices], 1), cat([first.values, second.values]).to(dtype), False)
        total = sparse_tensor(joined, a.shape)
        # Repeated sums stay smaller than the dense tensor.
        return coalesce(total) if (first.coalesced and second.coalesced) or joined.values.numel() > a.numel() else total
    dense, sparse = (b, a) if a.is_sparse else (a, b)
    where, stored, _ = entries_of(sparse)
    if not len(where):
        return dense + stored.sum(0, dtype=stored.dtype)
    if dense.shape != sparse.shape:
        return dense + to_dense(sparse)
    return (dense if dense is into else dense.to(dtype, copy=True)).index_put_(tuple(where), stored.to(dtype), True)


@sparse_form(Sub)
def _sub(a: Any, b: Any, *, into: Any = None) -> Tensor:
    return _add(a, -b, into=into)


@sparse_form(Mul)
def _mul(a: Any, b: Any) -> Tensor:
    sparse, other = (a, b) if _is_sparse(a) else (b, a)
    if not isinstance(other, Tensor) or (other.ndim == 0 and not other.is_sparse):
        return _with_values(entries_of(sparse), entries_of(sparse).values * other, sparse)
    if not other.is_sparse:
        if not expands_to(other.shape, sparse.shape):
            raise _refusal("broadcasting a sparse tensor")
        entries = entries_of(sparse)
        return _with_values(entries, entries.values * values_at(other.expand(sparse.shape), entries.indices), sparse)
    (where, stored, _), other = merged(sparse), coalesce(other)
    if other.shape != sparse.shape or other.sparse_dim() != len(where):
        raise _refusal("multiplying sparse tensors that differ in shape or in their sparse dimensions")
    place, found = look_up(other, where)
    return sparse_tensor(Entries(where[:, found], stored[found] * values(other)[place[found]], True), sparse.shape)


@sparse_form(Div)
def _div(a: Any, b: Any) -> Tensor:
    if not _is_sparse(a) or _is_sparse(b) or (isinstance(b, Tensor) and b.ndim > 0):
        raise _refusal("any division but that of a sparse tensor by one number")
    return _with_values(entries_of(a), entries_of(a).values / b, a)


@sparse_form(Pow)
def _pow(a: Any, b: Any) -> Tensor:
    if not isinstance(b, (int, float)) or b <= 0:
        raise _refusal("any power but that of a sparse tensor to a positive number")
    entries = merged(a)
    return _with_values(entries, entries.values**b, a)


def _keeps_zero(primitive: type[Primitive], *, linear: bool) -> None:
    @sparse_form(primitive)
    def form(x: Tensor) -> Tensor:
        entries = entries_of(x) if linear else merged(x)
        return _with_values(entries, bind(primitive, (entries.values,)), x)


for _linear in (unary.Neg, Conj):
    _keeps_zero(_linear, linear=True)
for _nonlinear in (
    *(unary.Abs, unary.Sign, unary.Sqrt, unary.Expm1, unary.Log1p, unary.Erf, Square, Relu, Isnan, Isinf),
    *(unary.Sin, unary.Tan, unary.Asin, unary.Atan, unary.Sinh, unary.Tanh, unary.Asinh, unary.Atanh),
    *(unary.Floor, unary.Ceil, unary.Trunc, unary.Round),
):
    _keeps_zero(_nonlinear, linear=False)


@sparse_form(Permute)
def _permute(x: Tensor, *, dims: Shape) -> Tensor:
    where, stored, _ = entries_of(x)
    count = len(where)
    if any(dim >= count for dim in dims[:count]):
        raise _refusal("swapping a sparse dimension with a dense one")
    moved = stored.permute(0, *[dim - count + 1 for dim in dims[count:]]).clone()
    return assembled(where[list(dims[:count])], moved, [x.shape[dim] for dim in dims])


@sparse_form(Cat)
def _cat(*parts: Tensor, dim: int) -> Tensor:
    entries = [entries_of(part) for part in parts]
    if any(len(own.indices) != len(entries[0].indices) or len(own.indices) <= dim for own in entries):
        raise _refusal("joining sparse tensors along a dense dimension, or with different sparse dimensions")
    shifted, shape = [own.indices.clone() for own in entries], list(parts[0].shape)
    shape[dim] = 0
    for where, part in zip(shifted, parts, strict=True):
        where[dim] += shape[dim]
        shape[dim] += part.shape[dim]
    return assembled(cat(shifted, 1), cat([own.values for own in entries]), shape)


def summed(x: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    """The sum over `dims`, which is dense when no sparse dimension is left."""
    x = coalesce(x)
    where, stored = indices(x), values(x)
    count = len(where)
    if dense_dims := [dim - count + 1 for dim in dims if dim >= count]:
        stored = stored.sum(dense_dims, keepdim)
    shape, kept = reduced_shape(x.shape, tuple(dims), keepdim), [dim not in dims for dim in range(count)]
    if not any(kept):
        return stored.sum(0).reshape(shape)
    flags = where.new_tensor(kept, dtype=dtypes.bool)
    return coalesce(assembled(where * flags[:, None] if keepdim else where[flags], stored, shape))


@sparse_form(Sum)
def _sum(x: Tensor, *, dims: Shape, keepdim: bool) -> Tensor:
    return summed(x if x.dtype._differentiable else x.long(), dims, keepdim)


@sparse_form(SumToShape)
def _sum_to_shape(x: Tensor, *, shape: Shape) -> Tensor:
    padded = (1,) * (x.ndim - len(shape)) + shape
    return to_dense(summed(x, [dim for dim, size in enumerate(padded) if size == 1], keepdim=True)).reshape(shape)


@sparse_form(VectorNorm)
def _norm(x: Tensor, *, dims: Shape, keepdim: bool, order: float) -> Tensor:
    if len(dims) != x.ndim or not 0 <= order < math.inf:
        raise _refusal("a sparse tensor's norm of negative order or over only some dimensions")
    return vector_norm(merged(x).values, order).reshape(reduced_shape(x.shape, dims, keepdim))
