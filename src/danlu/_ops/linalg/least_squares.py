"""Matrices of any rank: the rank itself, the pseudo-inverse, and least squares."""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes, geometry
from danlu._core.arrays import Array, ArrayModule, highest
from danlu._core.dispatch import bind
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.linalg.eigenvalues import eigvalsh
from danlu._ops.linalg.matrices import holds_vectors, iterated, matrices, square, times
from danlu._ops.linalg.svd import svdvals
from danlu._ops.registry import LINALG, operator, returns

Tolerance = float | Tensor | None


def _tolerances(A: Tensor, atol: Tolerance, rtol: Tolerance) -> tuple[Tensor, Tensor]:
    """Both as tensors. A singular value counts if it is above atol, and above rtol times the largest."""

    def given(value: float | Tensor) -> Tensor:
        if isinstance(value, Tensor):
            return value.detach().to(dtypes.float64)
        return A.new_full((), value, dtype=dtypes.float64)

    absolute = given(0 if atol is None else atol)
    if rtol is not None:
        return absolute, given(rtol)
    rounding = dtypes.finfo(A.dtype).eps * max(matrices(A)[1:])
    return absolute, given(rounding).expand(absolute.shape).masked_fill(absolute > 0, 0)


class Pinv(Primitive):
    """Moore and Penrose's inverse. The gradient holds for changes that keep the rank."""

    node_name = "LinalgPinvBackward0"

    def infer(self, x: Spec, atol: Spec, rtol: Spec, *, hermitian: bool) -> Spec:
        batch, rows, columns = matrices(x)
        if hermitian:
            square(x)
        return x.like((*geometry.broadcast(batch, atol.shape, rtol.shape), columns, rows))

    def compute(self, xp: ArrayModule, x: Array, atol: Array, rtol: Array, *, hermitian: bool) -> Array:
        if hermitian:
            s, u = iterated("linalg.pinv", xp.linalg.eigh, x)
            vh = u.conj().swapaxes(-2, -1)
        else:
            u, s, vh = iterated("linalg.pinv", xp.linalg.svd, x, full_matrices=False)
        cutoff = xp.maximum(atol, rtol * highest(xp, abs(s), 0, -1))[..., None]
        inverse = xp.where(abs(s) > cutoff, 1 / s, 0)
        return ((u * inverse[..., None, :]) @ vh).conj().swapaxes(-2, -1)

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        # Golub and Pereyra: -P^H g P^H + (I - x P) g^H P P^H + P^H P g^H (I - P x), with no product larger than x.
        if x.shape[-2] > x.shape[-1]:
            return self.gradient_x(g.mH, x.mH, y.mH).mH
        mixed = g.mH @ y
        columns, rows = mixed @ y.mH, y.mH @ y
        return -mixed.mH @ y.mH + columns - (x @ y) @ columns + rows @ (g.mH - mixed @ x)


def _positional(tolerance: Tolerance, named: Tolerance, others: Tolerance) -> Tolerance:
    if tolerance is not None and (named is not None or others is not None):
        raise TypeError("give the tolerance either in its older form or as atol and rtol, not both.")
    return named if tolerance is None else tolerance


@operator(LINALG)
def pinv(
    input: Tensor, rcond: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """The pseudo-inverse. Singular values up to max(atol, rtol * the largest) count as zero; `rcond` is rtol."""
    matrices(input)
    return bind(Pinv, (input, *_tolerances(input, atol, _positional(rcond, rtol, atol))), (hermitian,))


@operator()
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The older form of `linalg.pinv`."""
    return pinv(input, rcond)


def _count_above(values: Tensor, atol: Tensor, rtol: Tensor) -> Tensor:
    largest = values.amax(-1) if values.shape[-1] else values.sum(-1)
    return (values > atol.maximum(rtol * largest).unsqueeze(-1)).sum(-1)


@operator(LINALG)
def matrix_rank(
    input: Tensor, tol: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """How many singular values are above max(atol, rtol * the largest). `tol` is atol with no rtol."""
    values = eigvalsh(input.detach()).abs() if hermitian else svdvals(input.detach())
    return _count_above(values, *_tolerances(input, _positional(tol, atol, rtol), rtol if tol is None else 0))


_Fit = returns("linalg_lstsq", "solution residuals rank singular_values")


@operator(LINALG)
def lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    """(solution, residuals, rank, singular_values) for the shortest X that minimises |A X - B|.

    Every driver solves by singular values. As in PyTorch, it decides which results are filled: the rank unless it is
    "gels", the singular values for "gelsd" and "gelss", and the squared residuals of a tall A of full rank unless it
    is "gelsy", the default.
    """
    driver = "gelsy" if driver is None else driver.lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}.")
    _, rows, columns = matrices(input)
    vectors = holds_vectors(input, b)
    targets = b.unsqueeze(-1) if vectors else b
    if targets.ndim != input.ndim or targets.shape[-2] != rows:
        raise RuntimeError(f"A of shape {tuple(input.shape)} does not fit B of shape {tuple(b.shape)}.")
    if driver == "gels":
        rcond = 0
    elif rcond is not None and rcond < 0:  # LAPACK's sign for the machine's precision
        rcond = dtypes.finfo(input.dtype).eps
    x = times(pinv(input, rcond), targets)
    values = svdvals(input.detach())
    rank = _count_above(values, *_tolerances(input, None, rcond))
    has_residuals = driver != "gelsy" and rows > columns and (driver == "gels" or bool((rank == columns).all()))
    return _Fit(
        x.squeeze(-1) if vectors else x,
        (times(input, x) - targets).abs().square().sum(-2) if has_residuals else values.new_empty(0),
        rank.new_empty(0) if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else values.new_empty(0),
    )
