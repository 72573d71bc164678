"""Powers, roots and the exponential of matrices, and the matrix of a vector's powers."""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule, highest
from danlu._core.dispatch import bind
from danlu._core.geometry import as_size
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import arange
from danlu._ops.joining import cat
from danlu._ops.linalg.eigenvalues import eigh
from danlu._ops.linalg.matrices import identity_like, iterated, matrices, report, square, times
from danlu._ops.linalg.solving import inv
from danlu._ops.registry import DANLU, LINALG, METHOD, operator, returns

_TAYLOR_TERMS = 18  # 1 / 19! is below the rounding of a double


class MatrixExp(Primitive):
    """y = the sum of x^k / k!, as (e^(x / 2^s))^(2^s) with an s that brings the norm of x below 1."""

    node_name = "LinalgMatrixExpBackward0"

    def infer(self, x: Spec) -> Spec:
        square(x)
        return x.like()

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        x = x.astype(xp.promote_types(x.dtype, xp.float64))
        halvings = xp.maximum(xp.frexp(highest(xp, abs(x).sum(-2, keepdims=True), 0, -1, keepdims=True))[1], 0)
        x = x * 0.5**halvings
        excess = x / _TAYLOR_TERMS  # becomes e^x - I, by Horner's rule
        for k in range(_TAYLOR_TERMS - 1, 0, -1):
            excess = (x + x @ excess) / k
        y = excess + xp.eye(x.shape[-1])
        for step in range(int(highest(xp, halvings, 0))):
            y = xp.where(step < halvings, y @ y, y)
        return y

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        # The exponential of [[X, E], [0, X]] holds the derivative at X in the direction E in its upper right block.
        size = x.shape[-1]
        scale = g.detach().abs().sum((-2, -1), keepdim=True)  # so that a large g causes no needless halvings
        scale = scale.masked_fill(scale == 0, 1)
        block = cat([cat([x.mH, g / scale], -1), cat([x.new_zeros(x.shape), x.mH], -1)], -2)
        return matrix_exp(block)[..., :size, size:] * scale


@operator(DANLU | METHOD | LINALG)
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each square matrix."""
    return bind(MatrixExp, (input,))


@operator(DANLU | METHOD | LINALG)
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The n-th power of each square matrix; for a negative n, that of its inverse."""
    if input.ndim < 2 or input.shape[-2] != input.shape[-1]:
        raise RuntimeError(f"expected square matrices, but the shape is {tuple(input.shape)}.")
    if (n := as_size(n)) == 0:  # a copy that is overwritten, so that it stays in the graph with a gradient of zero
        return input.clone().copy_(identity_like(input, input.shape[-1]))
    result = base = inv(input) if n < 0 else input
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.clone() if result is input else result


def _sylvester(root: Tensor, right: Tensor) -> Tensor:
    """X with root X + X root = right, for a Hermitian root."""
    values, vectors = eigh(root)
    return vectors @ (vectors.mH @ right @ vectors / (values.unsqueeze(-1) + values.unsqueeze(-2))) @ vectors.mH  # type: ignore[no-any-return]


class HermitianRoot(Primitive):
    """The positive semi-definite y with y y = x, from the lower triangle of x."""

    def infer(self, x: Spec) -> Spec:
        square(x)
        return x.like()

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        values, vectors = iterated("linalg.matrix_sqrth", xp.linalg.eigh, xp.tril(x))
        rounding = xp.finfo(values.dtype).eps * x.shape[-1] * highest(xp, abs(values), 0, -1, keepdims=True)
        report("linalg.matrix_sqrth", (values < -rounding).any(-1), "has a negative eigenvalue")
        return (vectors * xp.sqrt(values.clip(0))[..., None, :]) @ vectors.conj().swapaxes(-2, -1)

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        return _sylvester(y, (g + g.mH) * 0.5)


@operator(LINALG)
def matrix_sqrth(A: Tensor) -> Tensor:
    """The principal square root of each Hermitian positive semi-definite matrix."""
    return bind(HermitianRoot, (A,))


class NearestIsometry(Primitive):
    """The U of x = U H, where U has orthonormal columns and H is positive semi-definite."""

    def infer(self, x: Spec) -> Spec:
        _, rows, columns = matrices(x)
        if rows < columns:
            raise RuntimeError(f"expected at least as many rows as columns, but the shape is {x.shape}.")
        return x.like()

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        u, _, vh = iterated("linalg.polar", xp.linalg.svd, x, full_matrices=False)
        return u @ vh

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        turn, stretch = y.mH @ g, y.mH @ x
        stretch = (stretch + stretch.mH) * 0.5
        return y @ _sylvester(stretch, turn - turn.mH) + (g - y @ turn) @ inv(stretch)


_Polar = returns("linalg_polar", "U H")


@operator(LINALG)
def polar(A: Tensor) -> Any:
    """(U, H) with A = U H, where U has orthonormal columns and H is Hermitian and positive semi-definite."""
    isometry = bind(NearestIsometry, (A,))
    stretch = times(isometry.mH, A)
    return _Polar(isometry, (stretch + stretch.mH) * 0.5)


def _powers(x: Tensor, count: int) -> Tensor:
    if as_size(count) < 0:
        raise RuntimeError(f"N must not be negative, but is {count}.")
    x = x if x.dtype._differentiable else x.to(dtypes.int64)
    return x.unsqueeze(-1) ** arange(count, device=x.device)


@operator(LINALG, name="vander")
def rising_powers(x: Tensor, *, N: int | None = None) -> Tensor:
    """Vandermonde's matrix (*, n, N) of the vectors x (*, n): the powers from 0 to N - 1. N is n by default."""
    x = x if x.ndim else x.unsqueeze(0)
    return _powers(x, x.shape[-1] if N is None else N)


@operator(DANLU)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """Vandermonde's matrix of a vector: its powers from N - 1 down to 0, or `increasing`."""
    if x.ndim != 1:
        raise RuntimeError(f"expected a vector, but the shape is {tuple(x.shape)}.")
    powers = rising_powers(x, N=N)
    return powers if increasing else powers.flip(-1)
