"""Functions that reshape, reorder and cut a tensor without copying it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from danlu._core import dtypes, geometry
from danlu._core.dispatch import bind, bind_several
from danlu._core.geometry import Shape, as_size, as_sizes, replaced, wrap_dim, wrap_dims
from danlu._core.modes import local
from danlu._core.primitive import View
from danlu._core.primitives import Copy, StridedView
from danlu._core.private_layout import publish as publish_layout
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._core.writes import check_writable
from danlu._ops import view_primitives as views
from danlu._ops.memory import check_inside
from danlu._ops.operands import Sizes, given_size
from danlu._ops.registry import DANLU, METHOD, Function, attribute, method, operator, publish


@operator(METHOD)
def view(
    input: Tensor, *shape: Sizes | dtypes.dtype, size: Sizes | None = None, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The same memory under another shape, in which one size may be -1, or read as another dtype."""
    for n in shape:
        if type(n) is not int:
            break
    else:
        if shape and size is None and dtype is None:
            return bind(views.Reshape, (input,), (shape,))
    if shape and isinstance(shape[0], dtypes.dtype):
        dtype = shape[0]
    if dtype is not None:
        return _reinterpreted(input, dtype)
    return bind(views.Reshape, (input,), (given_size(shape, size),))


def _reinterpreted(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    spec, old, new = input._spec.public, input.itemsize, dtype.itemsize
    shape, strides = spec.shape, spec.strides
    if old != new:
        steps = (*spec.byte_strides[:-1], input._public_offset(), shape[-1] * old if shape else 1)
        if not shape or strides[-1] != 1 or any(step % new for step in steps):
            raise RuntimeError(
                f"{spec.dtype} of shape {shape} and strides {strides} cannot be read as {dtype}: "
                "the last dimension must be contiguous and hold whole elements."
            )
        shape, strides = (*shape[:-1], steps[-1] // new), (*(step // new for step in steps[:-2]), 1)
    return bind(StridedView, (input.detach(), 0), (shape, strides, dtype))


@operator()
def reshape(input: Tensor, *sizes: Sizes, shape: Sizes | None = None) -> Tensor:
    """The same elements under another shape: a view if the strides allow it, else a copy."""
    target = given_size(sizes, shape)
    view, copied = _reshaping(input._spec, target)
    if copied is not None:
        input = bind(Copy, (input,), (copied,))
    return bind(view, (input,), (target,))


@lru_cache(maxsize=1024)
def _reshaping(spec: Spec, shape: Shape) -> tuple[type[View], Spec | None]:
    """The view that gives `shape`, and the copy that must come first, if any."""
    shape = views.inferred(shape, spec)
    if shape == spec.shape:
        return views.Expand, None  # which leaves a private layout alone
    return views.Reshape, spec.like() if views.reshaped_strides(spec.public, shape) is None else None


@operator(METHOD)
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """A view with the shape of `other`."""
    return view(input, other.shape)


@operator(METHOD)
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return reshape(input, other.shape)


@operator()
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the dimensions from `start_dim` to `end_dim`."""
    shape = input._spec.shape
    start, end = wrap_dim(start_dim, len(shape)), wrap_dim(end_dim, len(shape))
    if start > end:
        raise RuntimeError(f"start_dim ({start_dim}) cannot come after end_dim ({end_dim}).")
    if start == end and shape:
        return input
    return reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@operator()
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Splits one dimension into several, of which one may be -1."""
    spec, dim = input._spec, wrap_dim(dim, input.ndim)
    if not spec.ndim or not len(sizes):
        raise RuntimeError("both the tensor and `sizes` need at least one dimension.")
    return view(input, replaced(spec.shape, dim, *views.inferred(as_sizes(sizes), spec.like((spec.shape[dim],)))))


@operator()
def ravel(input: Tensor) -> Tensor:
    """All elements in one contiguous dimension."""
    return view(input.contiguous(), -1)


@operator()
def permute(input: Tensor, *order: Sizes, dims: Sizes | None = None) -> Tensor:
    """The dimensions in another order."""
    wrapped = wrap_dims(given_size(order, dims), input._spec.ndim)
    if len(wrapped) != input._spec.ndim:
        raise RuntimeError(f"{len(wrapped)} dimensions were named for a tensor of shape {tuple(input.shape)}.")
    return bind(views.Permute, (input,), (wrapped,))


@operator(aliases=["swapdims"])
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swaps two dimensions."""
    return bind(views.Permute, (input,), (_swapped(input._spec.ndim, as_size(dim0), as_size(dim1)),))


@lru_cache(maxsize=256)
def _swapped(ndim: int, dim0: int, dim1: int) -> Shape:
    a, b = wrap_dim(dim0, ndim), wrap_dim(dim1, ndim)
    return tuple(b if dim == a else a if dim == b else dim for dim in range(ndim))


@operator()
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Swaps two dimensions."""
    return transpose(input, axis0, axis1)


@operator()
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. A vector or a scalar stays as it is."""
    if (ndim := input._spec.ndim) > 2:
        raise RuntimeError(f"expected at most 2 dimensions, but the shape is {tuple(input.shape)}. Use transpose().")
    return bind(views.Permute, (input,), ((1, 0)[2 - ndim :],))


@attribute("T")
def _reversed(input: Tensor) -> Tensor:
    """The dimensions in reverse order."""
    return bind(views.Permute, (input,), (tuple(range(input._spec.ndim - 1, -1, -1)),))


@attribute("mT")
def _matrix_transpose(input: Tensor) -> Tensor:
    """The last two dimensions swapped."""
    if input.ndim == 1:
        raise RuntimeError("a vector has no matrix transpose.")
    return transpose(input, -2, -1) if input.ndim else input


@operator(aliases=["moveaxis"])
def movedim(input: Tensor, source: Sizes, destination: Sizes) -> Tensor:
    """Moves dimensions to new places; the others keep their order."""
    sources, places = wrap_dims(source, input.ndim), wrap_dims(destination, input.ndim)
    if len(sources) != len(places):
        raise RuntimeError(f"{len(sources)} dimensions cannot move to {len(places)} places.")
    order = [dim for dim in range(input.ndim) if dim not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return permute(input, order[: input.ndim])


@operator(METHOD)
def expand(input: Tensor, *sizes: Sizes, size: Sizes | None = None) -> Tensor:
    """Repeats dimensions of size 1, and adds leading ones, without copying. A size of -1 stays as it is."""
    return bind(views.Expand, (input,), (given_size(sizes, size),))


@operator(METHOD)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return expand(input, other.shape)


@operator()
def broadcast_to(input: Tensor, size: Sizes) -> Tensor:
    """`expand` under NumPy's name."""
    return expand(input, size)


@operator(DANLU)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Each tensor, expanded to their common shape."""
    shape = geometry.broadcast(*[x.shape for x in tensors])
    return tuple(x if x.shape == shape else expand(x, shape) for x in tensors)


@operator(DANLU)
def broadcast_shapes(*shapes: Sizes) -> geometry.Size:
    """The shape to which all of these expand."""
    sizes = [as_sizes(shape) for shape in shapes]
    if any(size < 0 for shape in sizes for size in shape):
        raise ValueError(f"a size cannot be negative, as in {shapes}.")
    return geometry.Size(geometry.broadcast(*sizes))


@operator()
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Inserts a dimension of size 1."""
    return bind(views.Unsqueeze, (input,), (wrap_dim(dim, input._spec.ndim + 1),))


@operator()
def squeeze(input: Tensor, dim: Sizes | None = None, *more: int) -> Tensor:
    """Drops the dimensions of size 1: all, or those among `dim`."""
    shape = input._spec.shape
    asked = range(len(shape)) if dim is None else wrap_dims(as_sizes(dim, *more), len(shape))
    return bind(views.Squeeze, (input,), (tuple([d for d in asked if shape and shape[d] == 1]),))


def along(input: Tensor, dim: int) -> tuple[int, int]:
    """`dim` counted from the front, and its size."""
    shape = input._spec.shape
    if not shape:
        raise IndexError("a tensor without dimensions has no entries to choose from. Use .item() for its value.")
    dim = wrap_dim(dim, len(shape))
    return dim, shape[dim]


@operator()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """One entry along `dim`, without that dimension."""
    (dim, size), index = along(input, dim), as_size(index)
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for dimension {dim} with size {size}.")
    return bind(views.Select, (input, index + size if index < 0 else index), (dim,))


@operator()
def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """`length` entries along `dim`, from `start`."""
    (dim, size), first, length = along(input, dim), as_size(start), as_size(length)
    if not -size <= first <= size:
        raise IndexError(f"start {first} is out of bounds for dimension {dim} with size {size}.")
    first = first + size if first < 0 else first
    if length < 0 or first + length > size:
        raise RuntimeError(f"{length} entries from {first} do not fit in dimension {dim} with size {size}.")
    return bind(views.Slice, (input, first), (dim, length, 1))


@operator()
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive views of these sizes along `dim`."""
    (dim, size), sizes = along(input, dim), as_sizes(split_sizes)
    if sum(sizes) != size or any(part < 0 for part in sizes):
        raise RuntimeError(f"the sizes {list(sizes)} must add up to {size}, the size of dimension {dim}.")
    return bind_several(views.Split, (input,), (dim, sizes)) if sizes else ()


@operator(METHOD)
def split(input: Tensor, split_size: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim`: of one size, the last perhaps smaller, or of each size in a list."""
    if isinstance(split_size, (tuple, list)):
        return split_with_sizes(input, split_size, dim)
    size, part = along(input, dim)[1], as_size(split_size)
    if part < 0 or (part == 0 and size != 0):
        raise RuntimeError(f"a dimension of size {size} cannot be split into parts of {part}.")
    sizes, left = [], size
    while left > part:
        sizes.append(part)
        left = left - part
    return split_with_sizes(input, [*sizes, left], dim)


@operator(DANLU, name="split")
def _split_function(tensor: Tensor, split_size_or_sections: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim`: of one size, the last perhaps smaller, or of each size in a list."""
    return split(tensor, split_size_or_sections, dim)


@operator()
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views along `dim`, of equal size but for the last."""
    if chunks < 1:
        raise RuntimeError(f"the number of chunks must be positive, not {chunks}.")
    dim, size = along(input, dim)
    if type(size) is type(chunks) is int and size and not size % chunks:  # the gates of a recurrent cell
        return bind_several(views.Split, (input,), (dim, (size // chunks,) * chunks))
    return split(input, (size + chunks - 1) // chunks if size != 0 else [0] * chunks, dim)


@operator()
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Every entry along `dim`."""
    dim, size = along(input, dim)
    return bind_several(views.Unbind, (input,), (dim,)) if size != 0 else ()


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if not self._spec.ndim:
        raise TypeError("iteration over a tensor without dimensions.")
    return iter(self.unbind(0))


@method
def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0) if self._spec.ndim else self


@operator()
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A diagonal of the planes that `dim1` and `dim2` span, as the last dimension."""
    dim1, dim2 = wrap_dims((dim1, dim2), input.ndim)
    return bind(views.Diagonal, (input,), (as_size(offset), dim1, dim2))


@operator(METHOD)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Sliding windows along a dimension; each window's elements form a new last dimension."""
    if not input.ndim:
        wrap_dim(dimension, 0)
        return unfold(unsqueeze(input, 0), 0, size, step)[0]
    (dim, length), size, step = along(input, dimension), as_size(size), as_size(step)
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(f"windows of size {size} and step {step} do not fit in dimension {dim} with size {length}.")
    return bind(views.Unfold, (input,), (dim, size, step))


@operator()
def as_strided(input: Tensor, size: Sizes, stride: Sizes, storage_offset: int | None = None) -> Tensor:
    """Any window on the tensor's storage."""
    shape, strides = as_sizes(size), as_sizes(stride)
    if len(shape) != len(strides):
        raise RuntimeError(f"the shape {shape} and the strides {strides} differ in length.")
    publish_layout(input)
    offset = input._offset if storage_offset is None else as_size(storage_offset) * input.itemsize
    check_inside(input._storage, input._spec.viewed(shape, strides), offset)
    return bind(StridedView, (input, offset - input._offset), (shape, strides, input.dtype))


@operator(DANLU)
def view_as_real(input: Tensor) -> Tensor:
    """A complex tensor as a real one with a last dimension of (real, imaginary)."""
    spec = input._spec.public
    if not spec.dtype.is_complex:
        raise RuntimeError(f"expected a complex tensor, not one of {spec.dtype}.")
    strides = (*(2 * stride for stride in spec.strides), 1)
    return bind(StridedView, (input, 0), ((*spec.shape, 2), strides, spec.dtype.to_real()))


@operator(DANLU)
def view_as_complex(input: Tensor) -> Tensor:
    """A real tensor with a last dimension of (real, imaginary) as a complex one."""
    spec = input._spec.public
    if spec.dtype not in (dtypes.float32, dtypes.float64) or spec.shape[-1:] != (2,):
        raise RuntimeError(
            f"expected float32 or float64 with a last size of 2, not {spec.dtype} of shape {spec.shape}."
        )
    outer = [stride for size, stride in zip(spec.shape[:-1], spec.strides, strict=False) if size != 1]
    if spec.numel and (spec.strides[-1] != 1 or any(step % 2 for step in (*outer, input.storage_offset()))):
        raise RuntimeError(f"the strides {spec.strides} do not keep the pairs together. Call .contiguous() first.")
    strides = tuple(stride // 2 for stride in spec.strides[:-1])
    return bind(StridedView, (input, 0), (spec.shape[:-1], strides, spec.dtype.to_complex()))


def _becoming(function: Function) -> Function:
    """The in-place form of a view function: the tensor turns into that view of itself."""

    def become(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if local.mode.grad and input.requires_grad:
            check_writable(input)
        publish_layout(input)
        result = function(input, *args, **kwargs)
        if input.is_leaf and input._edge is not None:
            input._edge[0]._outputs = (result._spec,)
        elif input._edge is not None:
            input._edge = result._edge or input._edge
        input._adopt(result)
        input._clock.version += 1
        return input

    become.__wrapped__, become.__doc__ = function, f"The in-place form of `{function.__name__}`."  # type: ignore[attr-defined]
    return become


for _function in (squeeze, unsqueeze, t, transpose, swapaxes, as_strided):
    publish(_becoming(_function), METHOD, f"{_function.__name__}_")
publish(_becoming(transpose), METHOD, "swapdims_")
