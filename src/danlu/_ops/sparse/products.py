"""Matrix products with sparse matrices."""

from __future__ import annotations

from typing import Any

from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.modes import local
from danlu._core.primitive import Primitive
from danlu._core.sparse import entries_of, sparse_form
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import arange
from danlu._ops.gathering import checked_index
from danlu._ops.joining import stack
from danlu._ops.products import Linear, Matmul, OuterSum, mm
from danlu._ops.registry import DANLU, operator
from danlu._ops.sorting import searchsorted
from danlu._ops.sparse.coordinates import assembled, coalesce, values


class SparseProduct(Primitive):
    """y[rows[e]] += values[e] x[columns[e]], from `height` rows of zeros: a sparse matrix times the dense x.

    Without `rows`, the entries come row by row, as many for each.
    """

    node_name = "SparseAddmmBackward0"

    def infer(self, rows: Spec | None, columns: Spec, values: Spec, x: Spec, *, height: int) -> Spec:
        return x.like((height, x.shape[1]))

    def compute(
        self, xp: ArrayModule, rows: Array | None, columns: Array, values: Array, x: Array, *, height: int
    ) -> Array:
        terms = values[:, None] * x[checked_index(xp, columns, 1, len(x), IndexError)]
        if rows is None:
            return terms.reshape(height, len(terms) // max(height, 1), x.shape[1]).sum(1)
        y = xp.zeros((height, x.shape[1]), x.dtype)
        xp.add.at(y, checked_index(xp, rows, 0, height, IndexError), terms)
        return y

    def gradient_values(self, g: Tensor, rows: Tensor | None, columns: Tensor, x: Tensor) -> Any:
        return bind(SampledProduct, (listed(rows, columns, g.shape[0]), columns, g, x.conj()))

    def gradient_x(self, g: Tensor, rows: Tensor | None, columns: Tensor, values: Tensor, x_spec: Spec) -> Any:
        return bind(SparseProduct, (columns, listed(rows, columns, g.shape[0]), values.conj(), g), (x_spec.shape[0],))


def listed(rows: Tensor | None, columns: Tensor, height: int) -> Tensor:
    """The row of each entry, also where `SparseProduct` is given none."""
    if rows is not None:
        return rows
    return arange(height, device=columns.device).unsqueeze(1).expand(-1, columns.shape[0] // max(height, 1)).flatten()


class SampledProduct(Primitive):
    """y[e] = the sum over k of a[rows[e], k] b[columns[e], k]: chosen entries of a matrix product."""

    def infer(self, rows: Spec, columns: Spec, a: Spec, b: Spec) -> Spec:
        return a.like(rows.shape)

    def compute(self, xp: ArrayModule, rows: Array, columns: Array, a: Array, b: Array) -> Array:
        return (a[rows] * b[columns]).sum(1)

    def gradient_a(self, g: Tensor, rows: Tensor, columns: Tensor, b: Tensor, a_spec: Spec) -> Any:
        return bind(SparseProduct, (rows, columns, g, b.conj()), (a_spec.shape[0],))

    def gradient_b(self, g: Tensor, rows: Tensor, columns: Tensor, a: Tensor, b_spec: Spec) -> Any:
        return self.gradient_a(g, columns, rows, a, b_spec)


def _triples(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, columns and values of a sparse matrix. Gradients flow through the values."""
    tracked = local.mode.grad and matrix.requires_grad
    matrix = coalesce(matrix) if tracked else matrix
    indices, stored, _ = entries_of(matrix)
    if matrix.ndim != 2 or stored.ndim != 1:
        raise NotImplementedError(
            f"a sparse factor must be a matrix with two sparse dimensions, but it has the shape {tuple(matrix.shape)} "
            f"with {len(indices)}. Convert with .to_dense()."
        )
    return indices[0], indices[1], values(matrix) if tracked else stored


def _sparse_times_sparse(a: Tensor, b: Tensor) -> Tensor:
    """Pairs each entry (i, k) of a with the entries (k, j) of b, which lie together once b is coalesced."""
    (rows, inner, left), (shared, columns, right) = _triples(a), _triples(coalesce(b))
    starts = searchsorted(shared, inner)
    counts = searchsorted(shared, inner, right=True) - starts
    of_a = counts.repeat_interleave()
    of_b = arange(len(of_a), device=a.device) + (starts + counts - counts.cumsum(0))[of_a]
    return coalesce(assembled(stack([rows[of_a], columns[of_b]]), left[of_a] * right[of_b], (len(a), b.shape[1])))


@sparse_form(Matmul)
def _product(a: Tensor, b: Tensor) -> Tensor:
    if a.is_sparse and b.is_sparse:
        return _sparse_times_sparse(a, b)
    if a.is_sparse:  # batches of b stand side by side
        x = b.movedim(-2, 0)
        y: Tensor = bind(SparseProduct, (*_triples(a), x.flatten(1)), (a.shape[0],))
        return y.view(a.shape[0], *x.shape[1:]).movedim(0, -2).contiguous()
    rows, columns, stored = _triples(b)
    flipped: Tensor = bind(SparseProduct, (columns, rows, stored, a.unsqueeze(0).flatten(0, -2).T), (b.shape[1],))
    return flipped.t().contiguous().view(*a.shape[:-1], b.shape[1])


@sparse_form(OuterSum)
def _outer_sum(a: Tensor, b: Tensor) -> Tensor:
    return _product(a.T, b)


@sparse_form(Linear)
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = x @ weight.T
    return y if bias is None else y + bias


def sparse_mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices, of which either may be sparse. A sparse one gets a gradient at its entries alone."""
    if not (mat1.is_sparse or mat2.is_sparse) or mat1.ndim != 2 or mat2.ndim != 2:
        return mm(mat1, mat2)
    Matmul().infer(mat1._spec, mat2._spec)
    return _product(mat1, mat2)


@operator(DANLU, aliases=["dsmm"])
def spmm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """An older name of `mm`, for a sparse `mat1`."""
    return mm(mat1, mat2)
