"""Sums, products and truth over dimensions, and what all reductions share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape, wrap_dim, wrap_dims
from danlu._core.modes import local
from danlu._core.primitive import ALL, Kind, Primitive, require
from danlu._core.primitives import cast
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.joining import cat
from danlu._ops.operands import conjugate
from danlu._ops.registry import operator
from danlu._ops.selection import where

Dims = int | Sequence[int] | None


def reduced_dims(input: Tensor, dim: Dims) -> Shape:
    """The dimensions that `dim` names, ascending. None and the empty sequence name all of them."""
    ndim = input._spec.ndim
    if dim is None:
        return tuple(range(ndim))
    dims = (wrap_dim(dim, ndim),) if type(dim) is int else tuple(sorted(wrap_dims(dim, ndim)))
    return dims if dims and ndim else tuple(range(ndim))


def reduced_shape(shape: Shape, dims: Shape, keepdim: bool) -> Shape:
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape) if keepdim or dim not in dims)


def reduced_count(shape: Shape, dims: Shape) -> int:
    """How many elements go into each result."""
    return math.prod([shape[dim] for dim in dims])


def restored(result: Tensor, dims: Shape, keepdim: bool) -> Tensor:
    """A reduction's result, or its gradient, in a shape that broadcasts against the input."""
    if not keepdim and result._spec.ndim:
        for dim in dims:
            result = result.unsqueeze(dim)
    return result


def in_dtype(input: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """The input of a function that takes `dtype=`."""
    return input if dtype is None else cast(input, dtypes.as_dtype(dtype))


def require_inexact(input: Tensor) -> Tensor:
    if not input._spec.dtype._differentiable:
        raise RuntimeError(f"it needs floating-point or complex values, not {input.dtype}. Convert them with .float().")
    return input


def precise(xp: ArrayModule, x: Array) -> Any:
    """The type in which to sum an array. NumPy sums pairwise along one axis only, so precision must come from width."""
    return {"f": xp.float64, "c": xp.complex128}.get(x.dtype.kind, xp.int64)


class Reduction(Primitive):
    """Combines the elements along `dims`, which stay with size 1 if `keepdim`."""

    kind = Kind.REDUCTION
    accepts: ClassVar[frozenset[dtypes.Category]] = ALL

    def output_dtype(self, given: dtypes.dtype) -> dtypes.dtype:
        return given

    def infer(self, x: Spec, *, dims: Shape, keepdim: bool, **params: Any) -> Any:
        return x.like(reduced_shape(x.shape, dims, keepdim), self.output_dtype(require(x.dtype, self.accepts)))


class Sum(Reduction):
    """y = Σ x. Integers are summed in int64."""

    def output_dtype(self, given: dtypes.dtype) -> dtypes.dtype:
        return given if given._differentiable else dtypes.int64

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool) -> Array:
        return x.sum(dims, precise(xp, x), keepdims=keepdim)

    def gradient_x(self, g: Tensor, x_spec: Spec, dims: Shape, keepdim: bool) -> Tensor:
        return restored(g, dims, keepdim).expand(x_spec.shape)


class Mean(Reduction):
    """y = Σ x / count."""

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool) -> Array:
        return x.sum(dims, precise(xp, x), keepdims=keepdim) / reduced_count(x.shape, dims)

    def gradient_x(self, g: Tensor, x_spec: Spec, dims: Shape, keepdim: bool) -> Tensor:
        return restored(g / reduced_count(x_spec.shape, dims), dims, keepdim).expand(x_spec.shape)


class Prod(Reduction):
    """y = Π x. Integers are multiplied in int64."""

    output_dtype = Sum.output_dtype

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool) -> Array:
        return x.prod(dims, None if x.dtype.kind in "fc" else xp.int64, keepdims=keepdim)

    def gradient_x(self, g: Tensor, x: Tensor, dims: Shape, keepdim: bool) -> Tensor:
        if local.mode.grad:
            front = tuple(range(len(dims)))
            moved = x.movedim(dims, front)
            others = _products_of_others(moved.reshape(reduced_count(x.shape, dims), *moved.shape[len(dims) :]))
            return restored(g, dims, keepdim) * conjugate(others.reshape(moved.shape).movedim(front, dims))
        # Cheaper, but right to first order only: the product of the non-zero elements, unless another one is zero.
        is_zero = x == 0
        nonzero = where(is_zero, 1, x)
        others = where(bind(Sum, (is_zero,), (dims, True)) > is_zero, 0, bind(Prod, (nonzero,), (dims, True)) / nonzero)
        return restored(g, dims, keepdim) * conjugate(others)


def _products_of_others(x: Tensor) -> Tensor:
    """For each row, the product of those before it and those after it. Nothing is divided, so any may be zero."""

    def of_earlier(rows: Tensor) -> Tensor:
        return cat([rows.new_ones((1, *rows.shape[1:])), rows]).cumprod(0)[:-1]

    return of_earlier(x) * of_earlier(x.flip(0)).flip(0)


class AnyTrue(Reduction):
    """Whether any element is non-zero. For uint8 the answer is uint8 too."""

    def output_dtype(self, given: dtypes.dtype) -> dtypes.dtype:
        return given if given is dtypes.uint8 else dtypes.bool

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool) -> Array:
        return x.any(dims, keepdims=keepdim)


class AllTrue(AnyTrue):
    """Whether every element is non-zero."""

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool) -> Array:
        return x.all(dims, keepdims=keepdim)


def reduce(primitive: type[Reduction], input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return bind(primitive, (input,), (reduced_dims(input, dim), keepdim))


@operator(name="sum")
def total(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum over `dim`, by default of everything. Integers give int64; with `dtype` the input is converted first."""
    if dtype is None:
        return reduce(Sum, input, dim, keepdim)
    return in_dtype(reduce(Sum, in_dtype(input, dtype), dim, keepdim), dtype)


@operator()
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The mean over `dim`, by default of everything."""
    return reduce(Mean, require_inexact(in_dtype(input, dtype)), dim, keepdim)


@operator()
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The product along `dim`, by default of everything. Integers give int64."""
    return in_dtype(reduce(Prod, in_dtype(input, dtype), dim, keepdim), dtype)


def _truth(primitive: type[Reduction], input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    none_named = isinstance(dim, (tuple, list)) and not dim  # here that reduces nothing
    return bind(primitive, (input,), (() if none_named else reduced_dims(input, dim), keepdim))


@operator(name="any")
def any_true(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element over `dim` is non-zero."""
    return _truth(AnyTrue, input, dim, keepdim)


@operator(name="all")
def all_true(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element over `dim` is non-zero."""
    return _truth(AllTrue, input, dim, keepdim)


@operator()
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements over `dim` are not zero."""
    return total(input != 0, dim)


@operator()
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    return total(input.masked_fill(input.isnan(), 0), dim, keepdim, dtype=dtype)


@operator()
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    sums = require_inexact(nansum(require_inexact(input), dim, keepdim, dtype=dtype))
    return sums / total(~input.isnan(), dim, keepdim)
