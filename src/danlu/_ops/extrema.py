"""The largest and smallest elements, and where they are. NaN counts as both."""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape, as_size
from danlu._core.primitive import REALS
from danlu._core.primitives import full
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.families import apply
from danlu._ops.gathering import Scatter
from danlu._ops.reductions import Dims, Reduction, Sum, reduce, reduced_dims, restored
from danlu._ops.registry import Function, operator, returns
from danlu._ops.selection import maximum, minimum, where


class Extreme(Reduction):
    """A reduction that picks an element, and so needs one to pick."""

    accepts = REALS
    largest: bool

    def infer(self, x: Spec, *, dims: Shape, keepdim: bool, **params: Any) -> Any:
        for dim in dims:
            if x.shape[dim] == 0:
                raise IndexError(f"dimension {dim} of the shape {x.shape} is empty, so it has no extreme element.")
        return super().infer(x, dims=dims, keepdim=keepdim)

    def search(self, x: Array, dims: Shape, keepdim: bool) -> Array:
        return (x.argmax if self.largest else x.argmin)(*dims, keepdims=keepdim)


class Amax(Extreme):
    """y = max x. Equal elements share the gradient evenly."""

    largest = True

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool) -> Array:
        return (x.max if self.largest else x.min)(dims, keepdims=keepdim)

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor, dims: Shape, keepdim: bool) -> Tensor:
        chosen = (x == restored(y, dims, keepdim)) | x.isnan()
        return where(chosen, restored(g, dims, keepdim) / bind(Sum, (chosen,), (dims, True)), 0)


class Amin(Amax):
    """y = min x. Equal elements share the gradient evenly."""

    largest = False


class Argmax(Extreme):
    """The position of the first largest element, along at most one dimension."""

    largest = True

    def output_dtype(self, given: dtypes.dtype) -> dtypes.dtype:
        if given is dtypes.bool:
            raise RuntimeError("a bool tensor is not supported. Convert it with .int().")
        return dtypes.int64

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool) -> Array:
        return self.search(x, dims, keepdim)


class Argmin(Argmax):
    """The position of the first smallest element, along at most one dimension."""

    largest = False


class Max(Extreme):
    """The first largest element along at most one dimension, and its position. It alone gets the gradient."""

    largest = True

    def infer(self, x: Spec, *, dims: Shape, keepdim: bool, **params: Any) -> Any:
        values = super().infer(x, dims=dims, keepdim=keepdim)
        return values, values.like(dtype=dtypes.int64)

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool) -> tuple[Array, Array]:
        return (x.max if self.largest else x.min)(dims, keepdims=keepdim), self.search(x, dims, keepdim)

    def gradient_x(self, g: Tensor, y1: Tensor, x_spec: Spec, x_order: Shape, dims: Shape, keepdim: bool) -> Tensor:
        if not dims:
            return g
        zeros = full(g._spec.like(x_spec.shape).ordered(x_order), 0)
        in_place = y1._spec.device is g._spec.device  # under vmap, the positions may be batched where g is not
        inputs = (zeros, restored(y1, dims, keepdim), restored(g, dims, keepdim))
        return apply(Scatter, inputs, zeros if in_place else None, (dims[0],))


class Min(Max):
    """The first smallest element along at most one dimension, and its position."""

    largest = False


_PAIRS = {Max: returns("max", "values indices"), Min: returns("min", "values indices")}
_Range = returns("aminmax", "min max")


def _extreme_values(primitive: type[Amax], input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    if dim in (None, (), []) and input._spec.numel == 0:
        raise RuntimeError(f"a tensor of shape {input._spec.shape} has no elements. Name a dimension that has some.")
    return reduce(primitive, input, dim, keepdim)


@operator()
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest value over `dim`, by default of everything."""
    return _extreme_values(Amax, input, dim, keepdim)


@operator()
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest value over `dim`, by default of everything."""
    return _extreme_values(Amin, input, dim, keepdim)


@operator()
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    """The smallest and the largest value along `dim`, by default of everything."""
    return _Range(amin(input, dim, keepdim), amax(input, dim, keepdim))


def _position(primitive: type[Argmax], input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is not None:
        return reduce(primitive, input, as_size(dim), keepdim)
    position = reduce(primitive, input.flatten(), 0, False)
    return position.view([1] * input.ndim) if keepdim else position


@operator()
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest element along `dim`, by default in the flattened tensor."""
    return _position(Argmax, input, dim, keepdim)


@operator()
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest element along `dim`, by default in the flattened tensor."""
    return _position(Argmin, input, dim, keepdim)


def _any_form(
    forms: tuple[Function, type[Max], Function], input: Tensor, dim: Any, keepdim: bool, other: Tensor | None
) -> Any:
    of_all, along, of_pair = forms
    if other is None and isinstance(dim, Tensor):
        dim, other = None, dim
    if dim is None and not keepdim:
        return of_all(input) if other is None else of_pair(input, other)
    if dim is None or other is not None:
        raise TypeError("give either a dimension, with or without keepdim, or another tensor, or neither.")
    return _PAIRS[along](bind(along, (input,), (reduced_dims(input, as_size(dim)), keepdim)))


@operator(name="max")
def largest(
    input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """The largest element; with a dimension, (values, indices) along it; with a tensor, the larger of each pair."""
    return _any_form((amax, Max, maximum), input, dim, keepdim, other)


@operator(name="min")
def smallest(
    input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """The smallest element; with a dimension, (values, indices) along it; with a tensor, the smaller of each pair."""
    return _any_form((amin, Min, minimum), input, dim, keepdim, other)
