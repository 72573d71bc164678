"""Elementary expressions whose limits need care: x ln y, logit and sinc."""

from __future__ import annotations

import math
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import Elementwise
from danlu._core.tensor import Tensor
from danlu._ops.binary import tensor_like
from danlu._ops.families import apply, unary
from danlu._ops.operands import conjugate
from danlu._ops.registry import DANLU, METHOD, SPECIAL, Operand, operator
from danlu._ops.selection import where
from danlu._ops.special.normal import RealFunction


class Xlogy(RealFunction):
    """y = a ln b, and 0 where a is."""

    logarithm, shift = "log", 0

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.where((a == 0) & ~xp.isnan(b), 0, a * getattr(xp, self.logarithm)(b))

    def gradient_a(self, g: Tensor, a: Tensor, b: Operand) -> Any:
        b = tensor_like(b, g)
        return bind(type(self), (g, b)).masked_fill((a == 0) & (b <= -self.shift), 0)

    def gradient_b(self, g: Tensor, a: Operand, b: Tensor) -> Tensor:
        return g * a / (b + self.shift)


class Xlog1py(Xlogy):
    """y = a ln(1 + b), and 0 where a is."""

    logarithm, shift = "log1p", 1


@operator(DANLU | METHOD | SPECIAL, inplace=DANLU | METHOD)
def xlogy(input: Operand, other: Operand, *, into: Any = None) -> Tensor:
    """input * log(other), and 0 where `input` is 0."""
    return apply(Xlogy, (input, other), into)


@operator(SPECIAL)
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """input * log1p(other), and 0 where `input` is 0."""
    return apply(Xlog1py, (input, other), None)


class Entr(RealFunction):
    """y = -x ln x; 0 at 0, and minus infinity below."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.where(x < 0, -xp.inf, xp.where(x == 0, 0, -x * xp.log(x)))

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return -g * (x.log() + 1)


class Logit(RealFunction):
    """y = ln(x / (1 - x))."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.log(x / (1 - x))

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return (g / (x * (1 - x))).masked_fill((x < 0) | (x > 1), math.nan)


@operator(DANLU | METHOD | SPECIAL, inplace=DANLU | METHOD)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of sigmoid. With `eps`, the input is first held between eps and 1 - eps."""
    x = input.to(dtypes.floating(input.dtype))
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, x.clamp_max(1 - eps))
    return apply(Logit, (x,), None)


class Sinc(Elementwise):
    """y = sin(πx) / (πx), and 1 at 0."""

    floating = True

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.where(x == 0, 1, xp.sin(math.pi * x) / (math.pi * x))

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        slope = ((x * math.pi).cos() - x.sinc()) / x.masked_fill(x == 0, 1)
        return g * conjugate(where(x == 0, x * (-(math.pi**2) / 3), slope))


unary(Entr, places=SPECIAL, inplace=False)
unary(Sinc, places=DANLU | METHOD | SPECIAL)
