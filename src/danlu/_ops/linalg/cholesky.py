"""Cholesky's factorisation of positive-definite matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind, bind_several
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.linalg.elimination import cholesky_or_locate, substitute
from danlu._ops.linalg.matrices import Fallible, identity_like, solution_spec, square
from danlu._ops.linalg.solving import solve_triangular
from danlu._ops.registry import LINALG, operator, returns


class Cholesky(Fallible):
    """(L, info) with x = L L^H, from the lower triangle of x. With `check`, an x that has no such L raises."""

    node_name = "LinalgCholeskyExBackward0"
    failure = "linalg.cholesky", "is not positive-definite: its leading minor of order {} is not positive"

    def infer(self, x: Spec, *, check: bool) -> tuple[Spec, Spec]:
        return x.like(), x.like(square(x)[0], dtypes.int32)

    def compute(self, xp: ArrayModule, x: Array, *, check: bool) -> tuple[Array, Array]:
        factor, info = cholesky_or_locate(xp, x)
        if check:
            self.check(info)
        return factor, info

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        # L^-1 dA L^-H = W + W^H for the lower triangular W = L^-1 dL. The gradient is the Hermitian one.
        lower = (y.mH @ g).tril()
        middle = (lower + lower.tril(-1).mH) * 0.5
        return solve_triangular(y, solve_triangular(y.mH, middle, upper=True), upper=False, left=False)


_Factor = returns("linalg_cholesky_ex", "L info")


@operator(LINALG)
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    """(L, info) of `cholesky`. info is the order of the first leading minor that is not positive, or 0."""
    factor, info = bind_several(Cholesky, (input.mH if upper else input,), (check_errors,))
    return _Factor(factor.mH if upper else factor, info)


@operator(LINALG, name="cholesky")
def cholesky_factor(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with A = L L^H, or with `upper` the U with A = U^H U. Only that triangle of A is read."""
    return cholesky_ex(input, upper=upper, check_errors=True)[0]  # type: ignore[no-any-return]


@operator()
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The older form of `linalg.cholesky`."""
    return cholesky_factor(input, upper=upper)


class CholeskySolve(Primitive):
    """X with L L^H X = B."""

    def infer(self, b: Spec, factor: Spec) -> Spec:
        return solution_spec(factor, b)

    def compute(self, xp: ArrayModule, b: Array, factor: Array) -> Array:
        half = substitute(xp, factor, b, upper=False, unit=False)
        return substitute(xp, factor.conj().swapaxes(-2, -1), half, upper=True, unit=False)

    def gradient(self, g: Tensor, factor: Tensor, y: Tensor, needs: Sequence[bool]) -> tuple[Tensor, Tensor | None]:
        of_b = cholesky_solve(g, factor)
        if not needs[1]:
            return of_b, None
        outer = of_b @ y.mH
        return of_b, -(outer + outer.mH) @ factor  # as PyTorch's, this is not confined to the triangle


@operator()
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """X with A X = input, where `input2` is A's Cholesky factor."""
    return bind(CholeskySolve, (input, input2.mH if upper else input2))


@operator()
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`."""
    return cholesky_solve(identity_like(input, square(input)[1]), input, upper)
