"""The error function's relatives, and the standard normal distribution."""

from __future__ import annotations

import math

from danlu._core.arrays import Array, ArrayModule
from danlu._core.primitive import REALS, Elementwise
from danlu._core.tensor import Tensor
from danlu._ops.families import unary
from danlu._ops.registry import DANLU, METHOD, SPECIAL, operator
from danlu._ops.special import series

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


class RealFunction(Elementwise):
    """A function of real numbers whose values are floats."""

    accepts = REALS
    floating = True


class Erfc(RealFunction):
    """y = 1 - erf x, exact in the tail."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return series.erfc(xp, x)

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * (-x * x).exp() * -_ERF_SLOPE


class Erfcx(RealFunction):
    """y = e^(x²) erfc x."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return series.erfcx(xp, x)

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return g * (2 * x * y - _ERF_SLOPE)


class Erfinv(RealFunction):
    """the y with erf y = x."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return series.erfinv(xp, x)

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * x.erfinv().square().exp() / _ERF_SLOPE  # from x, so that the result may be changed in place


@operator(SPECIAL)
def ndtr(input: Tensor) -> Tensor:
    """The probability that a standard normal variable is below each element."""
    return (input * -math.sqrt(0.5)).erfc() / 2


class LogNdtr(RealFunction):
    """y = ln ndtr x, exact in both tails."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return series.log_ndtr(xp, x)

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return g * (x * x * -0.5 - y).exp() / _ROOT_TWO_PI


class Ndtri(RealFunction):
    """the y with ndtr y = x."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return series.ndtri(xp, x)

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        return g * (y * y * 0.5).exp() * _ROOT_TWO_PI


for _common in (Erfc, Erfinv):
    unary(_common, places=DANLU | METHOD | SPECIAL)
for _rare in (Erfcx, LogNdtr, Ndtri):
    unary(_rare, places=SPECIAL, inplace=False)
