"""The LU factorisation with partial pivoting."""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind, bind_several
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import eye
from danlu._ops.joining import cat
from danlu._ops.linalg import elimination
from danlu._ops.linalg.matrices import Fallible, matrices, square, times
from danlu._ops.linalg.solving import SINGULAR, solve_triangular
from danlu._ops.registry import DANLU, LINALG, operator, returns


class LuFactor(Fallible):
    """(LU, pivots, info) with x = P L U. LU holds U, and below the diagonal L, whose own diagonal is ones."""

    node_name = "LinalgLuFactorExBackward0"
    failure = "linalg.lu_factor", SINGULAR

    def infer(self, x: Spec, *, pivot: bool, check: bool) -> tuple[Spec, Spec, Spec]:
        batch, rows, columns = matrices(x)
        return x.like(), x.like((*batch, min(rows, columns)), dtypes.int32), x.like(batch, dtypes.int32)

    def compute(self, xp: ArrayModule, x: Array, *, pivot: bool, check: bool) -> tuple[Array, Array, Array]:
        packed, pivots, info = elimination.lu_factor(xp, x, pivot)
        if check:
            self.check(info)
        return packed, pivots, info

    def gradient_x(self, g: Tensor, y: Tensor, y1: Tensor) -> Tensor:
        _, rows, columns = matrices(y)
        k = min(rows, columns)
        lower, upper = (factor.mH for factor in _triangles(y[..., :k, :k]))
        of_lower = of_upper = g[..., :k, :k]
        # Beyond the leading square, U2 = L^-1 A2 in a wide matrix, and L2 = A2 U^-1 in a tall one.
        if columns > k:
            of_rest = solve_triangular(lower, g[..., k:], upper=True)
            of_lower = of_lower - of_rest @ y[..., k:].mH
        elif rows > k:
            of_rest = solve_triangular(upper, g[..., k:, :], upper=False, left=False)
            of_upper = of_upper - y[..., k:, :].mH @ of_rest
        # L^-1 dA U^-1 = L^-1 dL + dU U^-1, of which one is strictly lower and the other upper.
        middle = (lower @ of_lower.tril(-1)).tril(-1) + (of_upper.triu() @ upper).triu()
        result = solve_triangular(upper, solve_triangular(lower, middle, upper=True), upper=False, left=False)
        if rows != columns:
            result = cat([result, of_rest], -1 if columns > k else -2)
        return _permutation(y, y1) @ result


class PivotMatrix(Primitive):
    """The permutation matrix of LAPACK's row swaps."""

    def infer(self, pivots: Spec, *, rows: int, dtype: dtypes.dtype) -> Spec:
        return pivots.like((*pivots.shape[:-1], rows, rows), dtype)

    def compute(self, xp: ArrayModule, pivots: Array, *, rows: int, dtype: dtypes.dtype) -> Array:
        if ((pivots < 1) | (pivots > rows)).any():
            raise RuntimeError(f"the pivots must be from 1 to {rows}, as lu_factor gives them.")
        return xp.arange(rows)[:, None] == elimination.row_order(xp, pivots, rows)[..., None, :]


def _permutation(packed: Tensor, pivots: Tensor) -> Tensor:
    batch, rows, columns = matrices(packed)
    expected = (*batch, min(rows, columns))
    if pivots.dtype is not dtypes.int32 or pivots.shape != expected:
        raise RuntimeError(f"the pivots must be int32 of shape {expected}, not {pivots.dtype} {tuple(pivots.shape)}.")
    return bind(PivotMatrix, (pivots,), (rows, packed.dtype))


def _triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    _, rows, columns = matrices(packed)
    k = min(rows, columns)
    return packed[..., :k].tril(-1) + eye(rows, k, dtype=packed.dtype, device=packed.device), packed[..., :k, :].triu()


_Packed = returns("linalg_lu_factor", "LU pivots")
_PackedWithInfo = returns("linalg_lu_factor_ex", "LU pivots info")
_Factors = returns("linalg_lu", "P L U")
_Unpacked = returns("lu_unpack", "P L U")


@operator(LINALG)
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    """(LU, pivots, info) of `lu_factor`. info is the place of the first zero on U's diagonal, from 1, or 0."""
    return _PackedWithInfo(*bind_several(LuFactor, (A,), (pivot, check_errors)))


@operator(LINALG)
def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    """(LU, pivots): both factors of A = P L U in one matrix, and the row swaps counted from 1, for `lu_solve`."""
    return _Packed(*bind_several(LuFactor, (A,), (pivot, True))[:2])


@operator(DANLU)
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> Any:
    """(P, L, U) from what `linalg.lu_factor` returns. The parts that are not asked for are empty."""
    permutation = _permutation(LU_data, LU_pivots) if unpack_pivots else LU_data.new_empty(0)
    return _Unpacked(permutation, *(_triangles(LU_data) if unpack_data else [LU_data.new_empty(0) for _ in "LU"]))


@operator(LINALG, name="lu")
def lu_factors(A: Tensor, *, pivot: bool = True) -> Any:
    """(P, L, U) with A = P L U. Without `pivot`, P is empty."""
    packed, pivots, _ = lu_factor_ex(A, pivot=pivot)
    return _Factors(*lu_unpack(packed, pivots, unpack_pivots=pivot))


@operator(LINALG, name="lu_solve")
def solve_factored(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """X with A X = B, or X A = B if not `left`, from `lu_factor(A)`. With `adjoint`, A^H stands for A."""
    square(LU)
    if not left:
        return solve_factored(LU, pivots, B.mH, adjoint=not adjoint).mH
    permutation = _permutation(LU, pivots)
    if adjoint:
        half = solve_triangular(LU.mH, B, upper=False)
        return times(permutation, solve_triangular(LU.mH, half, upper=True, unitriangular=True))
    matrices(B)
    half = solve_triangular(LU, times(permutation.mT, B), upper=False, unitriangular=True)
    return solve_triangular(LU, half, upper=True)


@operator()
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """The older form of `linalg.lu_factor`, and with `get_infos` of `linalg.lu_factor_ex`."""
    return tuple(lu_factor_ex(A, pivot=pivot) if get_infos else lu_factor(A, pivot=pivot))


@operator()
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """The older form of `linalg.lu_solve`."""
    return solve_factored(LU_data, LU_pivots, b)
