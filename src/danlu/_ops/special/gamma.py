"""The gamma function's logarithm and derivatives, its incomplete forms, and zeta."""

from __future__ import annotations

import math
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.extras import import_extra
from danlu._core.geometry import as_size
from danlu._core.tensor import Tensor
from danlu._ops.binary import tensor_like
from danlu._ops.families import apply, binary, unary
from danlu._ops.registry import DANLU, METHOD, SPECIAL, Operand, operator, publish
from danlu._ops.special import series
from danlu._ops.special.normal import RealFunction

_LARGEST_ORDER = 170  # the factorial of the next one overflows a double


class Lgamma(RealFunction):
    """y = ln |Γ(x)|."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return series.lgamma(xp, x)

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * x.digamma()


class Digamma(RealFunction):
    """the derivative of ln Γ(x)."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return series.digamma(xp, x)

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * x.polygamma(1)


class Polygamma(RealFunction):
    """The n-th derivative of digamma: y = (-1)^(n + 1) n! ζ(n + 1, x), for n >= 1."""

    def compute(self, xp: ArrayModule, x: Array, *, n: int) -> Array:
        return series.zeta(xp, n + 1, x) * (float(math.factorial(n)) * (1 if n % 2 else -1))

    def gradient_x(self, g: Tensor, x: Tensor, n: int) -> Tensor:
        return g * x.polygamma(n + 1)


publish(unary(Lgamma), SPECIAL, "gammaln")
publish(unary(Digamma, places=DANLU | METHOD | SPECIAL), SPECIAL, "psi")


@operator(METHOD, name="polygamma", inplace=True)
def _polygamma_method(input: Tensor, n: int, *, into: Any = None) -> Tensor:
    """The n-th derivative of digamma."""
    if not 0 <= (n := as_size(n)) <= _LARGEST_ORDER:
        raise RuntimeError(f"the order n must be from 0 to {_LARGEST_ORDER}, but is {n}.")
    return apply(Polygamma, (input,), into, (n,)) if n else apply(Digamma, (input,), into)


@operator(DANLU | SPECIAL)
def polygamma(n: int, input: Tensor) -> Tensor:
    """The n-th derivative of digamma."""
    return _polygamma_method(input, n)


@operator(inplace=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`, for elements above (p - 1) / 2."""
    if as_size(p) < 1:
        raise RuntimeError(f"the dimension p must be at least 1, but is {p}.")
    x = input.to(dtypes.floating(input.dtype))
    return sum(((x - k / 2).lgamma() for k in range(1, p)), x.lgamma()) + p * (p - 1) / 4 * math.log(math.pi)


publish(mvlgamma, SPECIAL, "multigammaln")


class Zeta(RealFunction):
    """y = the sum of (q + k)^-s over k >= 0."""

    def compute(self, xp: ArrayModule, s: Array, q: Array) -> Array:
        return series.zeta(xp, s, q)

    def gradient_s(self) -> Tensor:
        raise NotImplementedError("zeta: the derivative by its first argument is not implemented. Detach that one.")

    def gradient_q(self, g: Tensor, s: Operand, q: Tensor) -> Tensor:
        return -g * s * zeta(s + 1, q)


@operator(SPECIAL)
def zeta(input: Operand, other: Operand) -> Tensor:
    """Hurwitz's zeta function: the sum of (other + k) ** -input over k >= 0."""
    return bind(Zeta, (input, other))


class Igamma(RealFunction):
    """the integral of t^(a - 1) e^-t from 0 to b, divided by Γ(a). It needs SciPy."""

    function, sign = "gammainc", 1

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return getattr(import_extra("scipy.special", "scipy"), self.function)(a, b)

    def gradient_a(self) -> Tensor:
        raise NotImplementedError(f"{self.name}: the derivative by its first argument is not implemented. Detach it.")

    def gradient_b(self, g: Tensor, a: Operand, b: Tensor) -> Tensor:
        a = tensor_like(a, g)
        return g * ((a - 1).xlogy(b) - b - a.lgamma()).exp() * self.sign


class Igammac(Igamma):
    """the integral of t^(a - 1) e^-t from b on, divided by Γ(a). It needs SciPy."""

    function, sign = "gammaincc", -1


for _primitive in (Igamma, Igammac):
    publish(binary(_primitive, _primitive.name), SPECIAL, _primitive.function)
