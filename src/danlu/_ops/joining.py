"""Concatenation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import attrgetter
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind, bind_several
from danlu._core.geometry import replaced, wrap_dim
from danlu._core.primitive import Kind, Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.registry import DANLU, operator
from danlu._ops.view_primitives import Split, Unbind

_NDIM = attrgetter("_spec.ndim")


class _Join(Primitive):
    def common_dtype(self, xs: Sequence[Spec]) -> dtypes.dtype:
        return reduce(dtypes.promote_types, [x.dtype for x in xs])

    def operand_dtypes(self, *xs: Spec, dim: int) -> Sequence[dtypes.dtype | None]:
        return [self.common_dtype(xs)] * len(xs)


class Cat(_Join):
    """The inputs one after the other along `dim`."""

    kind = Kind.ALONG

    def infer(self, *xs: Spec, dim: int) -> Spec:
        first = xs[0]
        for position, x in enumerate(xs):
            if x.ndim != first.ndim or replaced(x.shape, dim) != replaced(first.shape, dim):
                raise RuntimeError(
                    f"tensor {position} has the shape {x.shape} and tensor 0 has {first.shape}, "
                    f"but they may differ in dimension {dim} only."
                )
        result = first.like(replaced(first.shape, dim, sum(x.shape[dim] for x in xs)), self.common_dtype(xs))
        channels_last = first.ndim in (4, 5) and all(x.order[-1] == 1 and not x.is_contiguous for x in xs)
        return result.channels_last() if channels_last else result

    def compute(self, xp: ArrayModule, *xs: Array, dim: int) -> Array:
        return xp.concatenate(xs, dim)

    def gradient(self, g: Tensor, xs_spec: Sequence[Spec], dim: int) -> Any:
        return bind_several(Split, (g,), (dim, tuple([x.shape[dim] for x in xs_spec])))


class Stack(_Join):
    """The inputs as the entries of a new dimension `dim`."""

    def infer(self, *xs: Spec, dim: int) -> Spec:
        shape = xs[0].shape
        for position, x in enumerate(xs):
            if x.shape != shape:
                raise RuntimeError(
                    f"tensor {position} has the shape {x.shape} and tensor 0 has {shape}; they must be equal."
                )
        return xs[0].like((*shape[:dim], len(xs), *shape[dim:]), self.common_dtype(xs))

    def compute(self, xp: ArrayModule, *xs: Array, dim: int) -> Array:
        return xp.stack(xs, dim)

    def gradient(self, g: Tensor, dim: int) -> Any:
        return bind_several(Unbind, (g,), (dim,))


def tensor_list(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """A list or tuple of at least one tensor, checked."""
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"expected a list or tuple of tensors, but got a {type(tensors).__name__}.")
    if not tensors:
        raise ValueError("expected at least one tensor.")
    for x in tensors:
        if not isinstance(x, Tensor):
            position = [own is x for own in tensors].index(True)
            raise TypeError(f"expected tensors, but element {position} is a {type(x).__name__}.")
    return tuple(tensors)


@operator(DANLU, aliases=["concat", "concatenate"])
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along an existing dimension. Those of shape (0,) fit anywhere."""
    parts = tensor_list(tensors)
    ndim = parts[0]._spec.ndim
    for x in parts:
        if x._spec.ndim != ndim:
            break
    else:
        if type(dim) is int and ndim > 1 and -ndim <= dim < ndim:
            return bind(Cat, parts, (dim % ndim,))
    ranks = set(map(_NDIM, parts))
    ndim = max(ranks)
    if len(ranks) > 1 or not ndim:
        if not all(x.ndim for x in parts):
            raise RuntimeError("a tensor without dimensions cannot be concatenated. Use stack().")
        model = next(x for x in parts if x.ndim == ndim)
        nothing = replaced(model.shape, wrap_dim(dim, ndim), 0)
        parts = tuple(x.view(nothing) if x.shape == (0,) else x for x in parts)
    elif ndim == 1 and all(x._spec.shape == (0,) for x in parts):
        dim = 0
    return bind(Cat, parts, (wrap_dim(dim, ndim),))


@operator(DANLU)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension."""
    if isinstance(tensors, (tuple, list)) and not tensors:
        raise RuntimeError("expected at least one tensor.")
    parts = tensor_list(tensors)
    return bind(Stack, parts, (wrap_dim(dim, parts[0]._spec.ndim + 1),))
