"""Copies whose elements are reversed, rotated or repeated."""

from __future__ import annotations

from collections.abc import Sequence

from danlu._core import devices, dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.geometry import as_size, as_sizes, replaced, wrap_dim, wrap_dims
from danlu._core.primitive import Primitive
from danlu._core.primitives import Copy, clone
from danlu._core.spec import Spec, Unknown
from danlu._core.tensor import Tensor
from danlu._ops.entries import index_select
from danlu._ops.families import apply
from danlu._ops.joining import cat
from danlu._ops.operands import Sizes, given_size
from danlu._ops.registry import METHOD, operator


def packed(x: Tensor) -> Tensor:
    """A contiguous copy, even of a tensor that is contiguous already."""
    return apply(Copy, (x,), None, (x._spec.like(),))


def reversed_view(x: Tensor, *dims: int) -> Tensor:
    """A view that runs backwards along `dims`, which are counted from the front."""
    return x[tuple([slice(None, None, -1 if dim in dims else None) for dim in range(x.ndim)])]


@operator()
def flip(input: Tensor, *order: Sizes, dims: Sizes | None = None) -> Tensor:
    """A copy that runs backwards along `dims`."""
    flipped = reversed_view(input, *wrap_dims(given_size(order, dims), input.ndim))
    return apply(Copy, (flipped,), None, (input._spec.formatted(devices.preserve_format),))


def _flip_along(input: Tensor, dim: int) -> Tensor:
    if input.ndim <= dim:
        raise RuntimeError(f"a tensor of shape {tuple(input.shape)} has no dimension {dim} to reverse.")
    return flip(input, dim)


@operator()
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    return _flip_along(input, 0)


@operator()
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return _flip_along(input, 1)


@operator()
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turns `k` times by a right angle, from the first of `dims` towards the second."""
    if len(dims) != 2 or input.ndim < 2:
        raise RuntimeError(
            f"a turn needs two dimensions, but dims={tuple(dims)} of shape {tuple(input.shape)} is given."
        )
    a, b = wrap_dims(dims, input.ndim)
    turns = as_size(k) % 4
    flipped = flip(input, ((), (b,), (a, b), (a,))[turns])
    return flipped.transpose(a, b) if turns % 2 else flipped


@operator()
def roll(input: Tensor, shifts: Sizes, dims: Sizes | None = None) -> Tensor:
    """Shifts along each of `dims`; what leaves at one end enters at the other. Without `dims`, as if flattened."""
    steps, axes = as_sizes(shifts), () if dims is None else as_sizes(dims)
    if not axes and len(steps) == 1:
        return roll(input.reshape(-1), steps, 0).view(input.shape)
    if len(steps) != len(axes) or not steps:
        raise RuntimeError(f"each dimension needs one shift, but shifts={steps} and dims={axes} are given.")
    if not input.numel():
        return clone(input)
    for step, axis in zip(steps, axes, strict=True):
        size = input.size(axis)
        head, tail = input.split([size - step % size, step % size], axis)
        input = cat([tail, head], axis)
    return input


@operator(METHOD)
def repeat(input: Tensor, *counts: Sizes, repeats: Sizes | None = None) -> Tensor:
    """The whole tensor, repeated so many times along each dimension. Further counts add leading dimensions."""
    times = given_size(counts, repeats)
    if len(times) < input.ndim or any(count < 0 for count in times):
        raise RuntimeError(
            f"a tensor of shape {tuple(input.shape)} needs at least {input.ndim} counts, none negative, not {times}."
        )
    pairs = list(zip(times, (*[1] * (len(times) - input.ndim), *input.shape), strict=True))
    spread = input.reshape([n for _, size in pairs for n in (1, size)]).expand([n for pair in pairs for n in pair])
    return packed(spread).view([count * size for count, size in pairs])


@operator()
def tile(input: Tensor, *counts: Sizes, dims: Sizes | None = None) -> Tensor:
    """`repeat`, where leading counts that are missing are 1."""
    times = given_size(counts, dims)
    return repeat(input, (*[1] * (input.ndim - len(times)), *times))


class RepeatedPositions(Primitive):
    """Each position i, counts[i] times. `total` is their sum, if it is known."""

    def infer(self, counts: Spec, *, total: int | None) -> Spec | Unknown:
        if counts.ndim != 1 or counts.dtype not in (dtypes.int64, dtypes.int32):
            raise RuntimeError(f"repeats must be a vector of integers, not {counts.dtype} of shape {counts.shape}.")
        return Unknown(counts.dtype) if total is None else counts.like((total,))

    def compute(self, xp: ArrayModule, counts: Array, *, total: int | None) -> Array:
        if (counts < 0).any():
            raise RuntimeError(f"repeats cannot be negative, but holds {counts.min()}.")
        _check_total(total, counts.sum())
        return xp.repeat(xp.arange(len(counts)), counts)


def _check_total(promised: int | None, total: int) -> None:
    if promised is not None and promised != total:
        raise RuntimeError(f"output_size is {promised}, but the repeats add up to {total}.")


@operator()
def repeat_interleave(
    input: Tensor | None = None,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each entry along `dim`, repeated in place; without `dim`, each element. Repeats alone apply to 0, 1, 2, ..."""
    if input is None or repeats is None:
        if not isinstance(counts := repeats if input is None else input, Tensor):
            raise TypeError("expected a tensor with its repeats, or a tensor of repeats alone.")
        return apply(RepeatedPositions, (counts,), None, (output_size,))
    x = input.reshape(-1) if dim is None else input
    size, axis = x.size(dim or 0), wrap_dim(dim or 0, x.ndim)
    if isinstance(repeats, Tensor):
        if repeats.ndim > 1 or repeats.numel() not in (1, size):
            raise RuntimeError(f"repeats must hold one count or {size}, but its shape is {tuple(repeats.shape)}.")
        return index_select(x, axis, repeat_interleave(repeats.expand(size), output_size=output_size))
    if (count := as_size(repeats)) < 0:
        raise RuntimeError(f"repeats cannot be negative, but is {count}.")
    _check_total(output_size, size * count)
    spread = x.unsqueeze(axis + 1).expand(replaced(x.shape, axis, size, count))
    return packed(spread).view(replaced(x.shape, axis, size * count))
