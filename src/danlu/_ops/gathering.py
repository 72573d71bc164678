"""Reading and writing single elements along a dimension: gather, scatter and their relatives."""

from __future__ import annotations

import math
from typing import Any

from danlu._core import devices, dtypes, geometry
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import as_size, replaced, wrap_dim
from danlu._core.modes import local
from danlu._core.primitive import Kind, Primitive
from danlu._core.primitives import full
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.families import apply
from danlu._ops.joining import stack
from danlu._ops.lines import as_lines, lifted, lowered, positions
from danlu._ops.operands import conjugate, number_for
from danlu._ops.registry import FUNCTIONAL, Operand, operator
from danlu._ops.selection import where

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def check_index_dtype(index: Spec) -> None:
    if index.is_number:
        raise TypeError("the index must be a tensor, not a number. Wrap it in torch.tensor().")
    if index.dtype not in (dtypes.int64, dtypes.int32) and index.numel != 0:
        raise RuntimeError(f"the index must hold int64 or int32, not {index.dtype}. Convert it with .long().")


def checked_index(xp: ArrayModule, index: Array, dim: int, size: int, error: type[Exception]) -> Array:
    """`index`, if all of it lies in [0, size)."""
    if not index.size:
        return index.astype(xp.int64)
    for extreme in (index.min(), index.max()):
        if not 0 <= extreme < size:
            raise error(f"index {extreme} is out of bounds for dimension {dim} with size {size}.")
    return index


def _check_index(index: Spec, x: Spec, dim: int) -> None:
    check_index_dtype(index)
    if index.ndim != x.ndim or any(
        a > b for a, b in zip(replaced(index.shape, dim), replaced(x.shape, dim), strict=True)
    ):
        raise RuntimeError(
            f"an index of shape {index.shape} does not fit a tensor of shape {x.shape}: it needs as many dimensions, "
            f"and may be larger in dimension {dim} only."
        )


def _coordinates(xp: ArrayModule, x: Array, index: Array, dim: int) -> tuple[Array, ...]:
    grid = xp.ix_(*[xp.arange(size) for size in index.shape])
    return (*grid[:dim], checked_index(xp, index, dim, x.shape[dim], RuntimeError), *grid[dim + 1 :])


class Gather(Primitive):
    """y[i, j, k] = x[i, index[i, j, k], k], for dim = 1."""

    kind = Kind.ALONG

    def infer(self, x: Spec, index: Spec, *, dim: int) -> Spec:
        if index.numel != 0:
            _check_index(index, x, dim)
        return x.like(index.shape)

    def compute(self, xp: ArrayModule, x: Array, index: Array, *, dim: int) -> Array:
        return x[_coordinates(xp, x, index, dim)] if index.size else xp.empty(index.shape, x.dtype)

    def gradient_x(self, g: Tensor, x_spec: Spec, index: Tensor, dim: int) -> Tensor:
        return added_to_zeros(x_spec, dim, index, g)


class SparselyTrainedGather(Gather):
    """`Gather`, whose gradient is a sparse tensor with an element for each one that was read."""

    name, node_name = "gather", "GatherBackward0"

    def gradient_x(self, g: Tensor, x_spec: Spec, index: Tensor, dim: int) -> Tensor:
        from danlu._ops.sparse.coordinates import assembled  # sparse tensors are built on this module

        axes = [
            index.long() if axis == dim else positions(index, axis).expand(index.shape) for axis in range(index.ndim)
        ]
        return assembled(stack(axes).flatten(1), g.reshape(-1), x_spec.shape)


class Scatter(Primitive):
    """x with x[i, index[i, j, k], k] replaced by src[i, j, k], for dim = 1. `src` is a number or shaped as `index`."""

    kind, updates_first = Kind.ALONG, True
    ufunc: str | None = None

    def infer(self, x: Spec, index: Spec, src: Spec, *, dim: int) -> Spec:
        if index.numel != 0:
            _check_index(index, x, dim)
        if not src.is_number and src.dtype is not x.dtype:
            raise RuntimeError(f"the source is {src.dtype}, but the tensor is {x.dtype}. Convert it with .to().")
        return x.formatted(devices.preserve_format)

    def compute(self, xp: ArrayModule, x: Array, index: Array, src: Array, *, dim: int) -> Array:
        if index.size:
            places, values = _coordinates(xp, x, index, dim), xp.asarray(src).astype(x.dtype, copy=False)
            if self.ufunc is None:
                # NumPy walks in the order of memory, and the last write to a place must be the last in the index.
                x[replaced(places, dim, places[dim].copy())] = values.copy()
            else:
                getattr(xp, self.ufunc).at(x, places, values)
        return x

    def gradient_x(self, g: Tensor, index: Tensor, dim: int) -> Any:
        return bind(Scatter, (g, index, 0), (dim,))

    def gradient_src(self, g: Tensor, index: Tensor, dim: int) -> Tensor:
        return gather(g, dim, index)


class ScatterAdd(Scatter):
    """As `Scatter`, but the values are added, once for each time that a place is named."""

    ufunc = "add"

    def gradient_x(self, g: Tensor) -> Tensor:  # type: ignore[override]
        return g


class ScatterProduct(Scatter):
    """As `Scatter`, but the values are multiplied in."""

    ufunc, node_name = "multiply", "ScatterReduceBackward0"

    def gradient_x(self, g: Tensor, index: Tensor, src: Operand, dim: int) -> Any:  # type: ignore[override]
        return bind(ScatterProduct, (g, index, conjugate(src)), (dim,))

    def gradient_src(self, g: Tensor, x: Tensor, index: Tensor, src: Tensor, dim: int) -> Tensor:  # type: ignore[override]
        if local.mode.grad:
            return gather(g, dim, index) * conjugate(gather(x, dim, index) * _products_of_others(src, index, dim))
        # Cheaper, but right to first order only: the product of the non-zero factors, unless another one is zero.
        is_zero = src == 0
        safe = where(is_zero, 1, src)
        others = gather(bind(ScatterProduct, (x, index, safe), (dim,)), dim, index) / safe
        zeros = gather(added_to_zeros(x._spec, dim, index, is_zero.long()), dim, index)
        return where(zeros > is_zero, 0, gather(g, dim, index) * conjugate(others))


def _products_of_others(src: Tensor, index: Tensor, dim: int) -> Tensor:
    """For each factor, the product of the others that go to its place. Nothing is divided, so any may be zero.

    Sorted by place, those are its neighbours. Their products, on one side and on the other, grow by doubling.
    """
    places, order = index.sort(dim)
    factors, position, count = gather(src, dim, order), positions(index, dim), index.shape[dim]

    def shifted(values: Tensor, steps: int) -> Tensor:
        together = (position >= steps) & (position < count + steps) & (places.roll(steps, dim) == places)
        return where(together, values.roll(steps, dim), 1)

    def on_side(steps: int) -> Tensor:
        product = shifted(factors, steps)
        while abs(steps) < count - 1:
            product, steps = product * shifted(product, steps), 2 * steps
        return product

    return gather(on_side(1) * on_side(-1), dim, order.argsort(dim))


class ScatterMaximum(Scatter):
    """As `Scatter`, but the largest value stays. Those that tie for it share its gradient."""

    ufunc, node_name = "maximum", "ScatterReduceBackward0"

    def gradient(self, g: Tensor, x: Tensor, index: Tensor, src: Tensor, y: Tensor, dim: int) -> Any:
        kept, won = (x == y).to(g.dtype), (src == gather(y, dim, index)).to(g.dtype)
        share = g / scatter_add(kept, dim, index, won)
        return kept * share, None, won * gather(share, dim, index)


class ScatterMinimum(ScatterMaximum):
    """As `Scatter`, but the smallest value stays."""

    ufunc, node_name = "minimum", "ScatterReduceBackward0"


_SCATTERS = dict(
    zip(_REDUCTIONS, (ScatterAdd, ScatterProduct, ScatterAdd, ScatterMaximum, ScatterMinimum), strict=True)
)


def added_to_zeros(like: Spec, dim: int, index: Tensor, values: Tensor, by: type[Primitive] = ScatterAdd) -> Tensor:
    """The adjoint of reading through `index` from a tensor of the shape of `like`."""
    given = values._spec
    spec = given.like(like.shape)
    zeros = full(spec.ordered(given.order) if given.reported is not None and given.ndim == spec.ndim else spec, 0)
    in_place = index._spec.device is given.device  # under vmap, the index may be batched where the values are not
    return apply(by, (zeros, index, values), zeros if in_place else None, (dim,))


def _scattered(
    primitive: type[Scatter], input: Tensor, dim: int, index: Tensor, src: Operand, into: Tensor | None
) -> Tensor:
    x, dim = as_lines(input, dim)
    index = lifted(index)
    if not isinstance(src, Tensor):
        src = number_for(src, x._spec.dtype)
    elif (src := lifted(src))._spec.shape != (shape := index._spec.shape):
        if not index.numel():
            src = src.flatten()[:0].view(shape)
        elif src.ndim != len(shape) or any(a > b for a, b in zip(shape, src.shape, strict=True)):
            raise RuntimeError(f"the source of shape {tuple(src.shape)} does not cover the index of shape {shape}.")
        else:
            src = src[tuple(map(slice, shape))]
    if into is None:
        return lowered(bind(primitive, (x, index, src), (dim,)), input)
    apply(primitive, (x, index, src), x if into is input else lifted(into), (dim,))
    return into


@operator()
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """The elements that `index` names along `dim`, in the shape of `index`. `sparse_grad` gives a sparse gradient."""
    x, dim = as_lines(input, dim)
    return lowered(
        bind(SparselyTrainedGather if sparse_grad and input.ndim else Gather, (x, lifted(index)), (dim,)), index
    )


@operator(inplace=True)
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
    into: Any = None,
) -> Tensor:
    """Writes `src`, or a number, to the places that `index` names along `dim`; `reduce` may "add" or "multiply"."""
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("exactly one of src and value must be given.")
    primitive = {None: Scatter, "add": ScatterAdd, "multiply": ScatterProduct}.get(reduce)
    if primitive is None:
        raise RuntimeError(f"reduce must be 'add' or 'multiply', not {reduce!r}. scatter_reduce() has more.")
    return _scattered(primitive, input, dim, index, source, into)


@operator(inplace=True)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, into: Any = None) -> Tensor:
    """Adds `src` to the places that `index` names along `dim`."""
    return _scattered(ScatterAdd, input, dim, index, src, into)


def _neutral(reduce: str, dtype: dtypes.dtype) -> Any:
    """The value that a reduction starts from."""
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype is dtypes.bool:
        return reduce == "amin"
    low, high = (-math.inf, math.inf) if dtype._differentiable else (dtypes.iinfo(dtype).min, dtypes.iinfo(dtype).max)
    return low if reduce == "amax" else high


def _without_repeats(index: Tensor, x: Tensor, dim: int) -> tuple[Tensor, geometry.Shape]:
    """An index that is expanded over whole rows of `x`, with size 1 there; and the shape of `x`, likewise."""
    shape, spec = x._spec.shape, index._spec
    if spec.ndim == len(shape) > 1 and not local.mode.interceptors:  # which may change the sizes
        for axis in range(spec.ndim):
            if axis != wrap_dim(dim, spec.ndim) and not spec.strides[axis] and spec.shape[axis] == shape[axis] > 1:
                index, shape = index.narrow(axis, 0, 1), replaced(shape, axis, 1)
    return index, shape


@operator(inplace=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Combines `src` into the places that `index` names along `dim`, by "sum", "prod", "mean", "amax" or "amin"."""
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if reduce not in _SCATTERS:
        raise RuntimeError(f"reduce must be one of {', '.join(_REDUCTIONS)}, not {reduce!r}.")
    lean, shape = _without_repeats(index, input, dim)
    if include_self:
        start = input
    elif lean is index:
        start = scatter(input, dim, index, _neutral(reduce, input.dtype))
    else:
        named = scatter(full(input._spec.like(shape, dtypes.bool), False), dim, lean, True)
        start = input.masked_fill(named, _neutral(reduce, input.dtype))
    unseen = not (include_self or local.mode.interceptors or start.requires_grad or src.requires_grad)
    result = _scattered(_SCATTERS[reduce], start, dim, index, src, start if unseen else None)
    if reduce != "mean":
        return result
    counts = scatter(full(input._spec.like(shape, dtypes.int64), int(include_self)), dim, lean, 1, reduce="add")
    rounding = None if input.dtype._differentiable else "floor"
    return result.div(counts.clamp_min(1), rounding_mode=rounding).to(input.dtype)


@operator()
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast; without `dim`, from the flattened tensor."""
    if dim is None:
        return gather(input.reshape(-1), 0, indices.reshape(-1))
    if input.ndim != indices.ndim:
        raise RuntimeError(f"the shapes {tuple(input.shape)} and {tuple(indices.shape)} need as many dimensions.")
    x, dim = as_lines(input, dim)
    index, size = lifted(indices), x.shape[dim]
    common = geometry.broadcast(replaced(x.shape, dim, 1), replaced(index.shape, dim, 1))
    index = where(index < 0, index + size, index).expand(replaced(common, dim, index.shape[dim]))
    return lowered(gather(x.expand(replaced(common, dim, size)), dim, index), input)


@operator(FUNCTIONAL)
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Class numbers as rows of zeros with a single 1, in a new last dimension. By default, up to the largest class."""
    if tensor.dtype is not dtypes.int64:
        raise RuntimeError(f"the classes must be int64, not {tensor.dtype}. Convert them with .long().")
    count = as_size(num_classes)
    if count == -1 and tensor.numel():
        count = int(tensor.max()) + 1
    if count < 1:
        raise RuntimeError(f"the number of classes must be positive, but is {count}. Pass num_classes.")
    result = full(tensor._spec.like((*tensor.shape, count)), 0)
    try:
        return scatter(result, wrap_dim(-1, result.ndim), tensor.unsqueeze(-1), 1, into=result)
    except RuntimeError as error:
        raise RuntimeError(f"every class must lie from 0 to num_classes - 1 = {count - 1}, but {error}") from None
