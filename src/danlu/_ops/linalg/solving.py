"""Square linear systems and inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind, bind_several
from danlu._core.geometry import wrap_dims
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.linalg import elimination
from danlu._ops.linalg.matrices import Fallible, holds_vectors, solution_spec, square
from danlu._ops.registry import LINALG, operator, returns

SINGULAR = "is singular: its pivot {} is zero"


class Solve(Fallible):
    """(X, info) for A X = B. With `check`, a singular A raises."""

    node_name = "LinalgSolveExBackward0"
    failure = "linalg.solve", SINGULAR

    def infer(self, a: Spec, b: Spec, *, check: bool) -> tuple[Spec, Spec]:
        return solution_spec(a, b), a.like(a.shape[:-2], dtypes.int32)

    def compute(self, xp: ArrayModule, a: Array, b: Array, *, check: bool) -> tuple[Array, Array]:
        x, info = elimination.solve_or_locate(xp, a, b)
        if check:
            self.check(info)
        return x, info

    def gradient(self, g: Tensor, a: Tensor, y: Tensor, needs: Sequence[bool]) -> tuple[Tensor | None, Tensor]:
        of_b = solved(a.mH, g)
        return -of_b @ y.mH if needs[0] else None, of_b


def solved(a: Tensor, b: Tensor) -> Tensor:
    """X with A X = B for matrices B, and no finite values where A is singular."""
    return bind_several(Solve, (a, b), (False,))[0]


class Inverse(Fallible):
    """(the inverse of x, info). With `check`, a singular x raises."""

    node_name = "LinalgInvExBackward0"
    failure = "linalg.inv", SINGULAR

    def infer(self, x: Spec, *, check: bool) -> tuple[Spec, Spec]:
        return x.like(), x.like(square(x)[0], dtypes.int32)

    def compute(self, xp: ArrayModule, x: Array, *, check: bool) -> tuple[Array, Array]:
        y, info = elimination.solve_or_locate(xp, x, xp.eye(x.shape[-1], dtype=x.dtype))
        if check:
            self.check(info)
        return y, info

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        return -(y.mH @ g @ y.mH)


def inverted(x: Tensor) -> Tensor:
    """The inverse, and no finite values where there is none."""
    return bind_several(Inverse, (x,), (False,))[0]


class SolveTriangular(Primitive):
    """X with T X = B, where T is one triangle of A, with ones on its diagonal if `unit`."""

    node_name = "LinalgSolveTriangularBackward0"

    def infer(self, a: Spec, b: Spec, *, upper: bool, unit: bool) -> Spec:
        return solution_spec(a, b)

    def compute(self, xp: ArrayModule, a: Array, b: Array, *, upper: bool, unit: bool) -> Array:
        return elimination.substitute(xp, a, b, upper, unit)

    def gradient(
        self, g: Tensor, a: Tensor, y: Tensor, needs: Sequence[bool], upper: bool, unit: bool
    ) -> tuple[Tensor | None, Tensor]:
        of_b = solve_triangular(a.mH, g, upper=not upper, unitriangular=unit)
        if not needs[0]:
            return None, of_b
        full = -of_b @ y.mH
        return full.triu(int(unit)) if upper else full.tril(-int(unit)), of_b


_Solution = returns("linalg_solve_ex", "result info")
_Inverse = returns("linalg_inv_ex", "inverse info")
_TriangularSolution = returns("triangular_solve", "solution cloned_coefficient")


@operator(LINALG)
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    """(result, info) of `solve`. Where A is singular, info is not zero, and only `check_errors` raises."""
    square(A)
    if holds_vectors(A, B):
        if not left:
            raise RuntimeError(f"left=False needs matrices, but B has the shape {tuple(B.shape)} of vectors.")
        x, info = bind_several(Solve, (A, B.unsqueeze(-1)), (check_errors,))
        return _Solution(x.squeeze(-1), info)
    x, info = bind_several(Solve, (A, B) if left else (A.mT, B.mT), (check_errors,))
    return _Solution(x if left else x.mT, info)


@operator(LINALG)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X with A X = B, or with X A = B if not `left`. A is (*, n, n); B is (*, n, k), or vectors (*, n)."""
    return solve_ex(A, B, left=left, check_errors=True)[0]  # type: ignore[no-any-return]


@operator(LINALG)
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    """(inverse, info). Where A is singular, info is not zero, and only `check_errors` raises."""
    return _Inverse(*bind_several(Inverse, (A,), (check_errors,)))


@operator(LINALG)
def inv(A: Tensor) -> Tensor:
    """The inverse of each square matrix."""
    return bind_several(Inverse, (A,), (True,))[0]


@operator()
def inverse(input: Tensor) -> Tensor:
    """The inverse of each square matrix."""
    return inv(input)


@operator(LINALG)
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """X with A X = B, or X A = B, reading one triangle of A; with `unitriangular`, ones stand for its diagonal."""
    if not left:
        return solve_triangular(input.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    return bind(SolveTriangular, (input, B), (bool(upper), bool(unitriangular)))


@operator()
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    """The older form of `linalg.solve_triangular`: (X with A X = input or A^T X = input, a copy of A)."""
    x = solve_triangular(A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular)
    return _TriangularSolution(x, A.expand(*x.shape[:-2], *A.shape[-2:]).clone())


def _as_square(A: Tensor, split: int) -> Tensor:
    rows, columns = math.prod(A.shape[:split]), math.prod(A.shape[split:])
    if rows != columns:
        raise RuntimeError(
            f"the first {split} dimensions of {tuple(A.shape)} hold {rows} elements and the rest {columns}, "
            "but they must hold as many."
        )
    return A.reshape(rows, columns)


@operator(LINALG)
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse of A with respect to `tensordot(., A, ind)`."""
    if ind < 1:
        raise RuntimeError(f"ind must be positive, but is {ind}.")
    return inv(_as_square(input, ind)).reshape((*input.shape[ind:], *input.shape[:ind]))


@operator(LINALG)
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """X with `tensordot(A, X, X.ndim)` = B, after the `dims` of A have been moved to its end."""
    if dims is not None:
        moved = wrap_dims(dims, input.ndim)
        input = input.permute([*[dim for dim in range(input.ndim) if dim not in moved], *moved])
    return solve(_as_square(input, other.ndim), other.flatten()).reshape(input.shape[other.ndim :])
