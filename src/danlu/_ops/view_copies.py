"""Views without aliasing: `_copy` reads one into fresh memory, and `_scatter` writes through one into a copy."""

from __future__ import annotations

from collections.abc import Sequence
from functools import wraps
from typing import Any

from danlu._core import devices
from danlu._core.primitives import Copy, SumToShape, clone
from danlu._core.tensor import Tensor
from danlu._core.writes import assign
from danlu._ops import views
from danlu._ops.families import apply
from danlu._ops.operands import Sizes, given_size
from danlu._ops.rearranging import packed
from danlu._ops.registry import DANLU, METHOD, Function, operator, publish


def _slice(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return input[(*[slice(None)] * views.along(input, dim)[0], slice(start, end, step))]


def _copying(view: Function) -> Function:
    @wraps(view)
    def copy(*args: Any, **kwargs: Any) -> Any:
        result = view(*args, **kwargs)
        return packed(result) if isinstance(result, Tensor) else tuple(map(packed, result))

    copy.__doc__ = f"`{view.__name__.lstrip('_')}`, into contiguous memory of its own."
    return copy


_COPIED = "as_strided diagonal expand permute select split split_with_sizes squeeze t transpose unbind unfold unsqueeze"
for _name in (*_COPIED.split(), "view", "view_as_complex", "view_as_real"):
    publish(_copying(getattr(views, _name)), DANLU, f"{_name}_copy")
publish(_copying(views.narrow), DANLU | METHOD, "narrow_copy")
publish(_copying(_slice), DANLU, "slice_copy")


def _copy_for(input: Tensor, src: Tensor) -> Tensor:
    """A copy of `input` that can take `src`: under vmap, it is batched if either is."""
    place = input._spec.device._joined(src._spec.device)
    return apply(Copy, (input,), None, (input._spec.formatted(devices.preserve_format, device=place),))


def _write(part: Tensor, src: Tensor) -> None:
    if part.shape != src.shape:
        raise RuntimeError(
            f"the source has the shape {tuple(src.shape)}, but the part it replaces {tuple(part.shape)}."
        )
    assign(part, src)


@operator()
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy of `input` with `src` in the place of a slice along `dim`."""
    _write(_slice(result := _copy_for(input, src), dim, start, end, step), src)
    return result


@operator()
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy of `input` with `src` in the place of one entry along `dim`."""
    _write(views.select(result := _copy_for(input, src), dim, index), src)
    return result


@operator()
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy of `input` with `src` in the place of a diagonal."""
    _write(views.diagonal(result := _copy_for(input, src), offset, dim1, dim2), src)
    return result


@operator()
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A copy of `input` with `src` in the place of `input.as_strided(size, stride, storage_offset)`."""
    own = (input.shape, input.stride(), input.storage_offset())
    memory = input.new_zeros(input.untyped_storage().nbytes() // input.itemsize)
    assign(memory.as_strided(*own), input)
    _write(memory.as_strided(size, stride, own[2] if storage_offset is None else storage_offset), src)
    return clone(memory.as_strided(*own))


@operator(METHOD)
def sum_to_size(input: Tensor, *sizes: Sizes, size: Sizes | None = None) -> Tensor:
    """Sums over the dimensions along which `size` broadcasts to the shape of `input`."""
    if (shape := given_size(sizes, size)) == input.shape and shape:
        return input
    return apply(SumToShape, (input if input.dtype._differentiable else input.long(),), None, (shape,))
