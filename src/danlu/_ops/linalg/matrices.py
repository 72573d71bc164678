"""What all of linear algebra shares: its error, its checks of shapes, and a few small constructions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from danlu._core import geometry
from danlu._core.arrays import Array
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape
from danlu._core.primitive import INEXACT, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import eye
from danlu._ops.products import Matmul
from danlu._ops.registry import LINALG, operator


class LinAlgError(RuntimeError):
    """A matrix is singular or not positive definite, or an iteration on it did not converge."""

    __module__ = "danlu.linalg"


def matrices(x: Spec | Tensor) -> tuple[Shape, int, int]:
    """(batch, rows, columns) of floating or complex matrices."""
    require(x.dtype, INEXACT)
    if x.ndim < 2:
        raise RuntimeError(f"expected a matrix or a batch of them, but the shape is {tuple(x.shape)}.")
    return tuple(x.shape[:-2]), x.shape[-2], x.shape[-1]


def square(x: Spec | Tensor) -> tuple[Shape, int]:
    """(batch, size) of square matrices."""
    batch, rows, columns = matrices(x)
    if rows != columns:
        raise RuntimeError(f"expected square matrices, but they are {rows} by {columns}.")
    return batch, rows


def solution_spec(a: Spec, b: Spec) -> Spec:
    """The spec of X in A X = B, for square A."""
    (batch, size), (other, rows, columns) = square(a), matrices(b)
    if a.dtype is not b.dtype:
        raise RuntimeError(f"the matrix is {a.dtype} and the right-hand side {b.dtype}, but they must have one dtype.")
    if rows != size:
        raise RuntimeError(f"the matrix has {size} equations, but the right-hand side has values for {rows}.")
    return a.like((*geometry.broadcast(batch, other), size, columns))


def holds_vectors(a: Tensor, b: Tensor) -> bool:
    """Whether the right-hand side `b` is a vector, or one for each matrix of `a`."""
    return b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])


class ExactMatmul(Matmul):
    """A matrix product within linear algebra, which autocast keeps in float32."""

    name, node_name = Matmul.name, Matmul.node_name


def times(a: Tensor, b: Tensor) -> Tensor:
    return bind(ExactMatmul, (a, b))


def identity_like(x: Tensor, size: int) -> Tensor:
    return eye(size, dtype=x.dtype, device=x.device)


def scaled_columns(x: Tensor, factors: Tensor) -> Tensor:
    """x diag(factors)."""
    return x * factors.unsqueeze(-2)


def over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """x[i, j] / (values[j] - values[i]), and zero on the diagonal."""
    diagonal = identity_like(values, values.shape[-1]) != 0
    return (x / (values.unsqueeze(-2) - values.unsqueeze(-1)).masked_fill(diagonal, 1)).masked_fill(diagonal, 0)


def report(name: str, info: Array, problem: str) -> None:
    """Raise for the first matrix whose `info` is not zero. `problem` has a place for that number."""
    if info.any():
        first = int(info.ravel().nonzero()[0][0])
        which = f"matrix {first} of the batch" if info.ndim else "the matrix"
        raise LinAlgError(f"{name}: {which} {problem.format(info.ravel()[first])}.")


class Fallible(Primitive):
    """Its last output is LAPACK's `info`. With the parameter `check`, one that is not zero raises."""

    failure: tuple[str, str]  # the name and the problem, for `report`

    def check(self, info: Array) -> None:
        report(self.failure[0], info, self.failure[1])


def iterated(name: str, routine: Callable[..., Any], x: Array, **options: Any) -> Any:
    """The result of an iterative LAPACK routine, which may never end on what is not finite."""
    report(name, ~np.isfinite(x).all((-2, -1)), "holds NaN or infinity")
    try:
        return routine(x, **options)
    except np.linalg.LinAlgError:
        raise LinAlgError(f"{name}: the iteration did not converge, as the matrix is too ill-conditioned.") from None


@operator(LINALG)
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of the diagonal of each matrix."""
    return A.diagonal(offset, dim1, dim2)
