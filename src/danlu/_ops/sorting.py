"""Sorting, and searching in what is sorted. NaN counts as the largest value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind_several
from danlu._core.geometry import as_size, replaced
from danlu._core.primitive import REALS, Kind, Primitive, require
from danlu._core.spec import Spec, result_dtype
from danlu._core.tensor import Tensor
from danlu._ops.families import apply
from danlu._ops.gathering import added_to_zeros, gather
from danlu._ops.lines import as_lines, lowered
from danlu._ops.registry import DANLU, Operand, operator, returns

_SORT, _TOPK = returns("sort", "values indices"), returns("topk", "values indices")


class Sort(Primitive):
    """The first `count` values of each line in order, and where they stood. Equal values keep their order."""

    kind = Kind.ALONG

    def infer(self, x: Spec, *, dim: int, descending: bool, count: int) -> tuple[Spec, Spec]:
        shape = replaced(x.shape, dim, count)
        return x.like(shape, require(x.dtype, REALS)), x.like(shape, dtypes.int64)

    def compute(self, xp: ArrayModule, x: Array, *, dim: int, descending: bool, count: int) -> tuple[Array, Array]:
        if descending:  # reversing before and after keeps equal values in their order
            order = x.shape[dim] - 1 - xp.flip(xp.argsort(xp.flip(x, dim), dim, kind="stable"), dim)
        else:
            order = xp.argsort(x, dim, kind="stable")
        order = order[(*[slice(None)] * dim, slice(count))]
        return xp.take_along_axis(x, order, dim), order

    def gradient_x(self, g: Tensor, y1: Tensor, x_spec: Spec, dim: int) -> Tensor:
        return added_to_zeros(x_spec, dim, y1, g)


class UnstableSort(Sort):
    """As `Sort`, but a back end may order equal values as it likes."""

    name, node_name = "sort", "SortBackward0"


class Topk(Sort):
    """As `UnstableSort`, where a back end need not sort what it leaves out."""


@operator()
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Any:
    """The (values, indices) in order along `dim`. With `stable`, equal values keep their order."""
    x, dim = as_lines(input, dim)
    values, indices = bind_several(Sort if stable else UnstableSort, (x,), (dim, bool(descending), x.shape[dim]))
    return _SORT(lowered(values, input), lowered(indices, input))


@operator()
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`."""
    return sort(input.detach(), dim, descending, stable=stable).indices  # type: ignore[no-any-return]


@operator()
def msort(input: Tensor) -> Tensor:
    """The values in order along the first dimension."""
    return sort(input, 0).values  # type: ignore[no-any-return]


@operator()
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """The (values, indices) of the `k` largest or smallest along `dim`: in order, even if `sorted` waives that."""
    (x, dim), k = as_lines(input, dim), as_size(k)
    if not 0 <= k <= x.shape[dim]:
        raise RuntimeError(f"k is {k}, but dimension {dim} has {x.shape[dim]} entries to choose from.")
    values, indices = bind_several(Topk, (x,), (dim, bool(largest), k if input.ndim else 1))
    return _TOPK(lowered(values, input), lowered(indices, input))


class SearchSorted(Primitive):
    """How many of the sorted `bounds` lie below each value, or with `right` not above it."""

    def infer(self, bounds: Spec, values: Spec, *, right: bool) -> Spec:
        if not bounds.ndim or (bounds.ndim > 1 and (not values.ndim or bounds.shape[:-1] != values.shape[:-1])):
            raise RuntimeError(
                f"the sorted sequence has the shape {bounds.shape} and the values {values.shape}. "
                "It must be a vector, or differ from them in the last dimension only."
            )
        return bounds.like(values.shape, dtypes.int64)

    def operand_dtypes(self, bounds: Spec, values: Spec, *, right: bool) -> Sequence[dtypes.dtype | None]:
        return [require(result_dtype(bounds, values), REALS)] * 2

    def compute(self, xp: ArrayModule, bounds: Array, values: Array, *, right: bool) -> Array:
        if bounds.ndim == 1:
            return xp.searchsorted(bounds, values, "right" if right else "left")
        size, found = bounds.shape[-1], xp.zeros(values.shape, xp.int64)
        for bit in reversed(range(size.bit_length())):  # a bisection of all lines at once
            trial = xp.minimum(found + (1 << bit), size)
            bound = xp.take_along_axis(bounds, trial - 1, -1)
            found = xp.where(bound > values if right else bound >= values, found, trial)
        return found


@operator(DANLU)
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the last dimension of a sorted sequence: before its equals, or `right` of them."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"side must be 'left' or 'right' and agree with right={right}, but is {side!r}.")
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape:
            raise RuntimeError(
                f"the sorter has the shape {tuple(sorter.shape)}, but the sequence {tuple(sorted_sequence.shape)}."
            )
        sorted_sequence = gather(sorted_sequence, -1, sorter)
    found = apply(SearchSorted, (sorted_sequence, input), None, (bool(right) or side == "right",))
    return found.int() if out_int32 else found


@operator(DANLU)
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The bucket of each value, where the sorted vector `boundaries` separates the buckets."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"the boundaries must be a vector, but their shape is {tuple(boundaries.shape)}.")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)
