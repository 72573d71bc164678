"""Reading and writing whole entries along a dimension, and elements by their flat position or by a mask."""

from __future__ import annotations

from typing import Any

from danlu._core import devices, dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import as_size, replaced
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.families import apply
from danlu._ops.gathering import added_to_zeros, check_index_dtype, checked_index, scatter_reduce
from danlu._ops.indexing import Index, IndexPut, nonzero
from danlu._ops.joining import cat
from danlu._ops.lines import as_lines, laid_along, lifted, lowered
from danlu._ops.operands import number_for
from danlu._ops.registry import Number, Operand, operator
from danlu._ops.selection import masked_fill
from danlu._ops.views import broadcast_tensors


class IndexSelect(Primitive):
    """The entries of x along `dim` that `index` names. The index's shape takes the place of that dimension."""

    def infer(self, x: Spec, index: Spec, *, dim: int) -> Spec:
        check_index_dtype(index)
        return x.like(replaced(x.shape, dim, *index.shape))

    def compute(self, xp: ArrayModule, x: Array, index: Array, *, dim: int) -> Array:
        return xp.take(x, checked_index(xp, index, dim, x.shape[dim], IndexError), dim)

    def gradient_x(self, g: Tensor, x_spec: Spec, index: Tensor, dim: int) -> Tensor:
        return added_to_zeros(x_spec, dim, index, g, IndexAdd)


class IndexCopy(Primitive):
    """x with the entries that `index` names along `dim` replaced by those of `source`."""

    updates_first = True

    def infer(self, x: Spec, index: Spec, source: Spec, *, dim: int) -> Spec:
        check_index_dtype(index)
        if source.shape != (shape := replaced(x.shape, dim, *index.shape)):
            raise RuntimeError(
                f"the source has the shape {source.shape}, but {index.numel} entries along dimension {dim} "
                f"of {x.shape} have the shape {shape}."
            )
        if source.dtype is not x.dtype:
            raise RuntimeError(f"the source is {source.dtype}, but the tensor is {x.dtype}. Convert it with .to().")
        return x.formatted(devices.preserve_format)

    def compute(self, xp: ArrayModule, x: Array, index: Array, source: Array, *, dim: int) -> Array:
        self.write(xp, x, (*[slice(None)] * dim, checked_index(xp, index, dim, x.shape[dim], IndexError)), source)
        return x

    def write(self, xp: ArrayModule, x: Array, places: tuple[Any, ...], source: Array) -> None:
        x[places] = source

    def gradient_x(self, g: Tensor, index: Tensor, dim: int) -> Tensor:
        return index_fill(g, dim, index, 0)

    def gradient_source(self, g: Tensor, index: Tensor, dim: int) -> Any:
        return bind(IndexSelect, (g, index), (dim,))


class IndexAdd(IndexCopy):
    """x with each entry of `source` along `dim` added to the entry that `index` names."""

    def write(self, xp: ArrayModule, x: Array, places: tuple[Any, ...], source: Array) -> None:
        xp.add.at(x, places, source)

    def gradient_x(self, g: Tensor) -> Tensor:  # type: ignore[override]
        return g


def _vector(index: Tensor) -> Tensor:
    if index._spec.ndim > 1:
        raise IndexError(f"the index must be a vector, but its shape is {tuple(index.shape)}.")
    return lifted(index)


def _updated(
    primitive: type[IndexCopy], input: Tensor, dim: int, index: Tensor, source: Tensor, into: Tensor | None
) -> Tensor:
    x, dim = as_lines(input, dim)
    inputs = (x, _vector(index), lifted(source))
    if into is None:
        return lowered(bind(primitive, inputs, (dim,)), input)
    apply(primitive, inputs, x if into is input else lifted(into), (dim,))
    return into


@operator()
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The entries along `dim` that the vector `index` names."""
    x, dim = as_lines(input, dim)
    return lowered(bind(IndexSelect, (x, _vector(index)), (dim,)), input)


@operator(inplace=True)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1, into: Any = None) -> Tensor:
    """Adds `alpha` times each entry of `source` along `dim` to the entry that `index` names."""
    scaled = source if alpha == 1 else source * number_for(alpha, source.dtype)
    return _updated(IndexAdd, input, dim, index, scaled, into)


@operator(inplace=True)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor, *, into: Any = None) -> Tensor:
    """Writes each entry of `source` along `dim` over the entry that `index` names."""
    return _updated(IndexCopy, input, dim, index, source, into)


@operator(inplace=True)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand, *, into: Any = None) -> Tensor:
    """Fills the entries along `dim` that `index` names with `value`."""
    x, dim = as_lines(input, dim)
    if index.dtype is not dtypes.int64:
        raise IndexError(f"the index must hold int64, not {index.dtype}. Convert it with .long().")
    if isinstance(value, Tensor):  # through a mask, so that an entry that is named twice gives its gradient once
        named = index_fill(x.new_zeros(x.shape[dim], dtype=dtypes.bool), 0, index, True)
        return masked_fill(input, lowered(laid_along(named, dim, x.ndim), input), value, into=into)
    inputs = (x, number_for(value, x.dtype), *[None] * dim, _vector(index))
    if into is None:
        return lowered(bind(IndexPut, inputs, (False,)), input)
    apply(IndexPut, inputs, x if into is input else lifted(into), (False,))
    return into  # type: ignore[no-any-return]


@operator(inplace=True)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Combines each entry of `source` into the entry that `index` names, by "prod", "mean", "amax" or "amin"."""
    x, dim = as_lines(input, dim)
    index, source = _vector(index), lifted(source)
    IndexCopy().infer(x._spec, index._spec, source._spec, dim=dim)
    if reduce == "sum":
        raise RuntimeError("reduce must be prod, mean, amax or amin. For a sum, use index_add().")
    spread = laid_along(index, dim, x.ndim).expand(source.shape)
    return lowered(scatter_reduce(x, dim, spread, source, reduce, include_self=include_self), input)


def _flat_index(index: Tensor) -> Tensor:
    if index.dtype is not dtypes.int64:
        raise RuntimeError(f"the index must hold int64, not {index.dtype}. Convert it with .long().")
    return index.reshape(-1)


@operator()
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at these positions of the flattened tensor, in the shape of `index`."""
    return apply(Index, (input.reshape(-1), _flat_index(index)), None).view(index.shape)


@operator(inplace=True)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Writes, or adds, the elements of `source` to these positions of the flattened tensor."""
    if index.numel() != source.numel():
        raise IndexError(f"the index has {index.numel()} elements, but the source has {source.numel()}.")
    inputs = (input.reshape(-1), source.reshape(-1), _flat_index(index))
    return apply(IndexPut, inputs, None, (bool(accumulate),)).view(input.shape)


def _broadcast_mask(input: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"the mask must be a bool tensor, not one of {mask.dtype}.")
    return broadcast_tensors(input, mask)


@operator()
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the mask is true."""
    x, mask = _broadcast_mask(input, mask)
    return lifted(x)[lifted(mask)]


@operator(inplace=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input` with the first elements of `source`, in order, at the places where the mask is true."""
    x, mask = _broadcast_mask(input, mask)
    places = nonzero(mask.reshape(-1)).view(-1)
    if places.numel() > source.numel():
        raise RuntimeError(f"the mask chooses {places.numel()} elements, but the source has only {source.numel()}.")
    return index_copy(x.reshape(-1), 0, places, source.reshape(-1)[: places.numel()]).view(x.shape)


@operator()
def argwhere(input: Tensor) -> Tensor:
    """The indices of the non-zero elements, one row for each."""
    return nonzero(input)  # type: ignore[no-any-return]


@operator()
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`nonzero`, cut or filled up to `size` rows."""
    if (size := as_size(size)) < 0:
        raise RuntimeError(f"size cannot be negative, but is {size}.")
    found = nonzero(input)[:size]
    return cat([found, found.new_full((size - found.shape[0], input.ndim), fill_value)])
