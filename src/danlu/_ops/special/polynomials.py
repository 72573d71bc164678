"""Orthogonal polynomials, by their recurrences. As in PyTorch, they have no gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from danlu._core.arrays import Array, ArrayModule, highest
from danlu._core.dispatch import bind
from danlu._core.tensor import Tensor
from danlu._ops.registry import SPECIAL, Operand, publish
from danlu._ops.special.normal import RealFunction


def _chebyshev(x: Array, k: int, current: Array, previous: Array) -> Array:
    return 2 * x * current - previous


# name: (P1 from x; P(k + 1) from x, k, P(k) and P(k - 1)). P0 is 1.
_FAMILIES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "chebyshev_polynomial_t": (lambda x: x, _chebyshev),
    "chebyshev_polynomial_u": (lambda x: 2 * x, _chebyshev),
    "chebyshev_polynomial_v": (lambda x: 2 * x - 1, _chebyshev),
    "chebyshev_polynomial_w": (lambda x: 2 * x + 1, _chebyshev),
    "hermite_polynomial_h": (lambda x: 2 * x, lambda x, k, p, q: 2 * (x * p - k * q)),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, p, q: x * p - k * q),
    "laguerre_polynomial_l": (lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1)),
    "legendre_polynomial_p": (lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)),
}


class OrthogonalPolynomial(RealFunction):
    """The polynomial of degree n at x, or if `shifted` at 2x - 1. A negative degree gives 0."""

    def compute(self, xp: ArrayModule, x: Array, n: Array, *, family: str, shifted: bool) -> Array:
        first, following = _FAMILIES[family]
        x = x.astype(xp.float64)
        x, degree = xp.broadcast_arrays(2 * x - 1 if shifted else x, n.astype(xp.int64))
        previous, current = xp.ones_like(x), first(x)
        y = xp.where(degree == 0, previous, 0)
        for k in range(1, int(highest(xp, degree, 0)) + 1):
            y = xp.where(degree == k, current, y)
            previous, current = current, following(x, k, current, previous)
        return y


def _publish(family: str, shifted: bool) -> None:
    def polynomial(x: Operand, n: Operand) -> Tensor:
        return bind(OrthogonalPolynomial, (x, n), (family, shifted))

    person, _, letter = family.title().split("_")
    polynomial.__doc__ = f"{person}'s polynomial {letter} of degree n, at {'2x - 1' if shifted else 'x'}."
    publish(polynomial, SPECIAL, f"shifted_{family}" if shifted else family)


for _family in _FAMILIES:
    _publish(_family, shifted=False)
    if _family.startswith("chebyshev"):
        _publish(_family, shifted=True)
