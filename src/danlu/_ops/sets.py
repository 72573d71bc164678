"""Distinct values, and membership."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import REAL_NUMERIC, Primitive, require
from danlu._core.spec import Spec, result_dtype
from danlu._core.tensor import Tensor
from danlu._ops.entries import index_copy, index_select
from danlu._ops.families import apply
from danlu._ops.padding import constant_pad_nd
from danlu._ops.registry import DANLU, Operand, operator
from danlu._ops.scans import cumsum, diff
from danlu._ops.sorting import argsort
from danlu._ops.views import along


class RowOrder(Primitive):
    """The indices that put the rows of a matrix in dictionary order."""

    def infer(self, x: Spec) -> Spec:
        return x.like(x.shape[:1], dtypes.int64)

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.lexsort(x.T[::-1]) if x.size else xp.arange(len(x))


def _distinct(input: Tensor, dim: int | None, *, sort: bool, inverse: bool, counts: bool) -> Any:
    x = input.reshape(-1) if dim is None else input
    axis, size = along(x, dim or 0)
    rows = x.detach().movedim(axis, 0).reshape(size, math.prod(x.shape) // max(size, 1))
    if sort:
        order = argsort(rows[:, 0], stable=True) if rows.shape[1] == 1 else bind(RowOrder, (rows,))
        rows = index_select(rows, 0, order)
    changes = rows[1:] != rows[:-1]
    changes = changes[:, 0] if rows.shape[1] == 1 else changes.any(1)
    begins = constant_pad_nd(changes, (min(size, 1), 0), True)  # whether a row begins a run
    firsts = begins.nonzero().view(-1)
    results = [index_select(x, axis, order[firsts] if sort else firsts)]
    if inverse:
        runs = cumsum(begins, 0) - 1
        runs = index_copy(runs, 0, order, runs) if sort else runs
        results.append(runs.view(input.shape) if dim is None else runs)
    if counts:
        results.append(diff(constant_pad_nd(firsts, (0, 1), size)))
    return tuple(results) if inverse or counts else results[0]


@operator()
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or entries along `dim`: in order, whether or not `sorted` demands it.

    On request also where each of the input's stands among them, and how often each occurs.
    """
    return _distinct(input, dim, sort=True, inverse=return_inverse, counts=return_counts)


@operator()
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """As `unique`, but only equal neighbours are merged, and nothing is sorted."""
    return _distinct(input, dim, sort=False, inverse=return_inverse, counts=return_counts)


class IsIn(Primitive):
    """Whether each element of x occurs among the `members`."""

    def infer(self, x: Spec, members: Spec) -> Spec:
        require(result_dtype(x, members), REAL_NUMERIC)
        return x.like(dtype=dtypes.bool)

    def operand_dtypes(self, x: Spec, members: Spec) -> Sequence[dtypes.dtype | None]:
        return [result_dtype(x, members)] * 2

    def compute(self, xp: ArrayModule, x: Array, members: Array) -> Array:
        return xp.isin(x, members)


@operator(DANLU)
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element occurs among the `test_elements`. The answer holds with or without `assume_unique`."""
    found = apply(IsIn, (elements, test_elements), None)
    return ~found if invert else found
