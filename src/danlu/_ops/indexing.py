"""`x[...]`, read and written. Integers, slices and None make a view; tensors and lists then pick from that view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from danlu._core import devices, dtypes, geometry
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape, as_size
from danlu._core.primitive import Primitive
from danlu._core.primitives import cast, full
from danlu._core.spec import Spec, Unknown
from danlu._core.tensor import Tensor
from danlu._core.writes import assign
from danlu._ops.families import apply
from danlu._ops.from_data import as_tensor
from danlu._ops.operands import number_for
from danlu._ops.registry import DANLU, METHOD, Operand, method, operator
from danlu._ops.selection import Where
from danlu._ops.view_primitives import Expand, Select, Slice, Unsqueeze, at_least

Indices = Sequence[Tensor | None]  # for the leading dimensions; None takes a whole one


def picked_shape(x: Spec, indices: Sequence[Spec | None]) -> Shape:
    """The indices broadcast together. Their shape stands where they stood if they are neighbours, else in front."""
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    shapes = [index.shape for index in indices if index is not None]
    try:
        common = geometry.broadcast(*shapes)
    except RuntimeError:
        raise IndexError(
            f"the indices have the shapes {', '.join(map(str, shapes))}, which do not broadcast."
        ) from None
    rest = [size for dim, size in enumerate(x.shape) if dim not in dims]
    at = dims[0] if dims[-1] - dims[0] + 1 == len(dims) else 0
    return (*rest[:at], *common, *rest[at:])


def _numpy_index(x: Array, indices: Sequence[Array | None]) -> tuple[Any, ...]:
    for dim, index in enumerate(indices):
        if index is not None and index.size:
            for extreme in (index.min(), index.max()):
                if not -x.shape[dim] <= extreme < x.shape[dim]:
                    raise IndexError(f"index {extreme} is out of bounds for dimension {dim} with size {x.shape[dim]}.")
    return tuple(slice(None) if index is None else index for index in indices)


class Index(Primitive):
    """y = x[indices], for integer tensors."""

    def infer(self, x: Spec, *indices: Spec | None) -> Spec:
        return x.like(picked_shape(x, indices))

    def compute(self, xp: ArrayModule, x: Array, *indices: Array | None) -> Array:
        return x[_numpy_index(x, indices)]

    def gradient_x(self, g: Tensor, x_spec: Spec, indices: Indices) -> Any:
        zeros = full(g._spec.like(x_spec.shape), 0)
        # Under vmap, an index may be batched where the gradient is not.
        in_place = all(index is None or index._spec.device is g._spec.device for index in indices)
        return apply(IndexPut, (zeros, g, *indices), zeros if in_place else None, (True,))


class IndexPut(Primitive):
    """x with x[indices] replaced by `values`, or increased by them once for each time that an index occurs."""

    updates_first = True

    def infer(self, x: Spec, values: Spec, *indices: Spec | None, accumulate: bool) -> Spec:
        shape = picked_shape(x, indices)
        if not geometry.expands_to(values.shape, shape):
            raise RuntimeError(f"values of shape {values.shape} do not broadcast to the indexed shape {shape}.")
        if not values.is_number and values.dtype is not x.dtype:
            raise RuntimeError(f"the values are {values.dtype}, but the tensor is {x.dtype}. Convert them with .to().")
        return x.formatted(devices.preserve_format)

    def compute(self, xp: ArrayModule, x: Array, values: Array, *indices: Array | None, accumulate: bool) -> Array:
        if accumulate:
            xp.add.at(x, _numpy_index(x, indices), values)
        else:
            x[_numpy_index(x, indices)] = xp.asarray(values).astype(x.dtype, copy=False)
        return x

    def gradient_x(self, g: Tensor, indices: Indices, accumulate: bool) -> Any:
        return g if accumulate else bind(IndexPut, (g, 0, *indices), (False,))

    def gradient_values(self, g: Tensor, indices: Indices) -> Any:
        return bind(Index, (g, *indices))


class Nonzero(Primitive):
    """The indices of the non-zero elements, one row for each."""

    def infer(self, x: Spec) -> Unknown:
        return Unknown(dtypes.int64)

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        places = xp.flatnonzero(x if x.dtype == xp.bool_ else x != 0)  # several times as fast as argwhere
        indices = xp.empty((len(places), x.ndim), xp.int64)
        for dim in range(x.ndim - 1, 0, -1):
            outer = places // x.shape[dim]
            indices[:, dim], places = places - outer * x.shape[dim], outer
        indices[:, :1] = places[:, None]
        return indices


@operator()
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the non-zero elements: one row for each, or with `as_tuple` one tensor for each dimension."""
    if as_tuple:
        return bind(Nonzero, (input if input.ndim else input.unsqueeze(0),)).unbind(1)
    return bind(Nonzero, (input,))


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item._spec.dtype in (dtypes.bool, dtypes.uint8)


def _item(item: Any) -> Any:
    """One part of an index as an integer, a slice, None, Ellipsis, a bool or a tensor with dimensions."""
    if item is None or item is Ellipsis or isinstance(item, (slice, int)):
        return item
    if isinstance(item, (list, tuple, range, np.ndarray)):
        item = as_tensor(item, device="cpu")
        if item.dtype.is_floating_point:
            item = item.long()
    if isinstance(item, Tensor):
        if item.dtype._differentiable:
            raise IndexError(f"a tensor used as an index must hold integers or booleans, not {item.dtype}.")
        if item.ndim or item._spec.device is not devices.CPU:  # its value cannot be read on `meta` or under vmap
            return item
        return bool(item) if _is_mask(item) else as_size(item.item())
    if isinstance(item, np.bool_):
        return bool(item)
    try:
        return as_size(item)
    except TypeError:
        raise IndexError(
            f"a {type(item).__name__} is no index: use integers, slices, ..., None, and integer or bool tensors."
        ) from None


_CONSUMING = frozenset({int, slice})  # each takes exactly one dimension
_BASIC = _CONSUMING | {type(None), type(Ellipsis)}


def _items(index: Any) -> Sequence[Any]:
    if type(index) is tuple and _BASIC.issuperset(map(type, index)):
        return index
    # A short list that holds slices, tensors or lists stands for a tuple, as it did in NumPy.
    parts = (list, tuple, slice, Tensor, np.ndarray, type(None), type(Ellipsis))
    many = isinstance(index, tuple) or (
        isinstance(index, list) and len(index) < 32 and any(isinstance(item, parts) for item in index)
    )
    return [_item(item) for item in index] if many else [_item(index)]


def _bound(value: Any, size: int, low: int, high: int) -> int:
    position: int = value if type(value) is int else as_size(value)
    if position < 0:
        position = position + size
    return -at_least(-at_least(position, low), -high)  # type: ignore[no-any-return]


def _symbolic_range(item: slice, size: int) -> tuple[int, int, int]:
    """`item.indices(size)`, by arithmetic and comparisons alone."""
    step = 1 if item.step is None else as_size(item.step)
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start, stop = (low, high) if step > 0 else (high, low)
    if item.start is not None:
        start = _bound(item.start, size, low, high)
    if item.stop is not None:
        stop = _bound(item.stop, size, low, high)
    return start, stop, step


def _sliced(x: Tensor, dim: int, item: slice) -> Tensor:
    size = x._spec.shape[dim]
    try:
        start, stop, step = item.indices(size)
    except TypeError:
        start, stop, step = _symbolic_range(item, size)
        return bind(Slice, (x, at_least(start, 0)), (dim, at_least(-((start - stop) // step), 0), step))
    length = -((start - stop) // step)
    if length > 1:
        return bind(Slice, (x, start), (dim, length, step))
    return bind(Slice, (x, max(start, 0)), (dim, max(length, 0), 1))


def _selected(x: Tensor, dim: int, index: int, named: int) -> Tensor:
    size = x._spec.shape[dim]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for dimension {named} with size {size}.")
    return bind(Select, (x, index + size if index < 0 else index), (dim,))


def _viewed(x: Tensor, index: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """Apply the basic parts of an index. Returns the view, and the tensors that remain by their dimension in it."""
    ndim = x._spec.ndim
    if type(index) is tuple and _CONSUMING.issuperset(map(type, index)):
        items: Sequence[Any] = index
        used = len(index)
    else:
        items, used = _items(index), 0
        for item in items:
            if item is not None and item is not Ellipsis and type(item) is not bool:
                used += item.ndim if type(item) not in _BASIC and _is_mask(item) else 1
    if used > ndim:
        raise IndexError(f"too many indices: {used} for a tensor of shape {tuple(x.shape)}.")
    dim, skipped, remaining = 0, ndim - used, {}
    dropped = 0  # dimensions of the original that the view lacks so far
    for item in items:
        if isinstance(item, slice):
            if item.start is not None or item.stop is not None or item.step is not None:
                x = _sliced(x, dim, item)
            dim += 1
        elif item is Ellipsis:
            dim, skipped = dim + skipped, 0
        elif item is None or type(item) is bool:
            x = bind(Unsqueeze, (x,), (dim,))
            if item is not None:
                remaining[dim] = as_tensor([item], device="cpu")
            dim, dropped = dim + 1, dropped - 1
        elif type(item) is not int and isinstance(item, Tensor):
            remaining[dim] = item
            dim += item.ndim if _is_mask(item) else 1
        else:
            x = _selected(x, dim, item, dim + dropped)
            dropped += 1
    return x, remaining


def _integer_indices(x: Tensor, remaining: dict[int, Tensor]) -> list[Tensor | None]:
    indices: list[Tensor | None] = []
    for dim, index in remaining.items():
        indices += [None] * (dim - len(indices))
        if _is_mask(index):
            _check_mask(x, dim, index)
            indices += nonzero(index, as_tuple=True)
        else:
            indices.append(index)
    return indices


def _check_mask(x: Tensor, dim: int, mask: Tensor) -> None:
    if mask.shape != x.shape[dim : dim + mask.ndim]:
        raise IndexError(
            f"a mask of shape {tuple(mask.shape)} does not match the shape {tuple(x.shape)} from dimension {dim} on."
        )


def _are_positions(items: tuple[Any, ...]) -> bool:
    """Whether an index holds nothing but int64 tensors with dimensions, which need no preparing."""
    for item in items:
        if type(item) is not Tensor or item._spec.dtype is not dtypes.int64 or not item._spec.ndim:
            return False
    return True


@operator(METHOD, name="__getitem__")
def getitem(self: Tensor, index: Any) -> Tensor:
    if self._spec.ndim:
        if type(index) is int:
            return _selected(self, 0, index, 0)
        if type(index) is slice:
            return _sliced(self, 0, index)
        items = index if type(index) is tuple else (index,)
        if items and type(items[0]) is Tensor and _are_positions(items) and len(items) <= self._spec.ndim:
            return bind(Index, (self, *items))
    x, remaining = _viewed(self, index)
    if remaining:
        return bind(Index, (x, *_integer_indices(x, remaining)))
    return bind(Expand, (x,), (x._spec.shape,)) if x is self else x


@operator(METHOD, name="__setitem__")
def setitem(self: Tensor, index: Any, value: Operand) -> None:
    x, remaining = _viewed(self, index)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Tensor):
        while value.ndim > (0 if remaining else x.ndim) and value.shape[0] == 1:  # leading sizes of 1 never matter
            value = value.squeeze(0)
        if remaining and not value.ndim:
            value = cast(value, x.dtype)
    elif isinstance(value, (int, float, complex)):
        kind = x._spec.dtype
        value = number_for(value, dtypes.float64 if kind._narrow else kind)  # 16-bit floats overflow to infinity
    else:
        raise TypeError(f"a {type(value).__name__} cannot be assigned to a tensor. Wrap it in torch.tensor().")
    if not remaining:
        assign(x, value)
        return
    _put(x, remaining, value, x)


def _put(x: Tensor, remaining: dict[int, Tensor], value: Operand, into: Tensor | None) -> Tensor:
    """One value under one mask needs no list of positions."""
    (dim, mask), *others = remaining.items()
    if (
        others
        or mask.dtype is not dtypes.bool
        or (isinstance(value, Tensor) and (value.ndim or value.dtype != x.dtype))
    ):
        return apply(IndexPut, (x, value, *_integer_indices(x, remaining)), into, (False,))
    _check_mask(x, dim, mask)
    if isinstance(value, Tensor) and value._storage is x._storage:
        value = value.clone()
    return apply(Where, (mask[(..., *[None] * (x.ndim - dim - mask.ndim))], value, x), into)


@method
def __delitem__(self: Tensor, index: Any) -> None:
    raise TypeError("elements cannot be deleted from a tensor. Index the ones that are to stay.")


@operator(inplace=DANLU | METHOD)
def index_put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False, *, into: Any = None
) -> Tensor:
    """`input` with `input[indices]` replaced by `values`, or with `accumulate` increased by them."""
    remaining, dim = {}, 0
    for index in indices:
        if index is not None:
            if index.dtype._differentiable:
                raise IndexError(f"a tensor used as an index must hold integers or booleans, not {index.dtype}.")
            remaining[dim] = index
        dim += index.ndim if index is not None and _is_mask(index) else 1
    if dim > input.ndim or not remaining:
        raise IndexError(f"{dim} indices were given for a tensor of shape {tuple(input.shape)}.")
    if not accumulate:
        return _put(input, remaining, values, into)
    return apply(IndexPut, (input, values, *_integer_indices(input, remaining)), into, (True,))
