"""Elementary functions of two arguments, and the parts of floating-point numbers."""

from __future__ import annotations

import math
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind, bind_several
from danlu._core.dtypes import Category
from danlu._core.primitive import FLOATS, REALS, Elementwise, Kind, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.families import Pairwise, apply, binary
from danlu._ops.operands import conjugate, result_type
from danlu._ops.registry import DANLU, METHOD, Operand, in_place, operator, publish, returns
from danlu._ops.selection import where


def tensor_like(x: Operand, like: Tensor) -> Tensor:
    """A tensor or a number, as a tensor with the dtype of `like`."""
    return x.to(like.dtype) if isinstance(x, Tensor) else like.new_full((), x)


class RealPair(Pairwise):
    """A function of two real numbers that NumPy has under the name `ufunc`."""

    accepts = REALS
    floating = True


class Atan2(RealPair):
    """the angle of the point (b, a), from -π to π."""

    ufunc = "arctan2"

    def gradient(self, g: Tensor, a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
        a, b = tensor_like(a, g), tensor_like(b, g)
        squared = a * a + b * b
        scale = g / squared.masked_fill(squared == 0, math.inf)
        return scale * b, -scale * a


class Hypot(RealPair):
    """√(a² + b²), without overflow."""

    ufunc = "hypot"

    def gradient_a(self, g: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return g * (a / y.masked_fill(y == 0, 1))

    def gradient_b(self, g: Tensor, b: Tensor, y: Tensor) -> Tensor:
        return self.gradient_a(g, b, y)


class Copysign(RealPair):
    """the magnitude of a with the sign of b."""

    ufunc = "copysign"

    def gradient_a(self, g: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return g * (a.sign() * y.sign())

    def gradient_b(self, g: Tensor) -> Tensor:
        return g.new_zeros(g.shape)


class Logaddexp(RealPair):
    """ln(e^a + e^b), without overflow."""

    ufunc = "logaddexp"
    log_base = 1.0

    def gradient_a(self, g: Tensor, a: Tensor, b: Operand) -> Tensor:
        return g * ((a - b) * self.log_base).sigmoid()

    def gradient_b(self, g: Tensor, a: Operand, b: Tensor) -> Tensor:
        return self.gradient_a(g, b, a)


class Logaddexp2(Logaddexp):
    """log2(2^a + 2^b), without overflow."""

    ufunc = "logaddexp2"
    log_base = math.log(2)


class Gcd(Pairwise):
    """the greatest common divisor."""

    ufunc = "gcd"
    accepts = frozenset({Category.INTEGER})


class Lcm(Gcd):
    """the least common multiple."""

    ufunc = "lcm"


binary(Atan2, "atan2", "arctan2")
binary(Hypot)
binary(Copysign)
for _integral in (Gcd, Lcm):
    publish(in_place(binary(_integral)), DANLU, f"{_integral.name}_")
for _primitive in (Logaddexp, Logaddexp2):
    binary(_primitive, inplace=False)


class Nextafter(Elementwise):
    """The number that follows a in the direction of b."""

    accepts = FLOATS

    def compute(self, xp: ArrayModule, a: Array, b: Array, *, kind: dtypes.dtype) -> Array:
        return xp.nextafter(a.astype(kind._numpy), b.astype(kind._numpy))  # 16-bit floats arrive widened

    def gradient_a(self, g: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return g.masked_fill(a == b, 0)

    def gradient_b(self, g: Tensor) -> Tensor:
        return g.new_zeros(g.shape)


@operator(inplace=True)
def nextafter(input: Tensor, other: Tensor, *, into: Any = None) -> Tensor:
    """The floating-point number that follows `input` in the direction of `other`."""
    return apply(Nextafter, (input, other), into, (result_type(input, other),))


@operator(inplace=True)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 where `input` is negative, 1 where it is positive, and `values` where it is zero."""
    if require(input.dtype, REALS) is not values.dtype:
        raise RuntimeError(f"input is {input.dtype} and values is {values.dtype}, but they must have one dtype.")
    return where(input == 0, values, (input > 0).to(input.dtype))


class Ldexp(Elementwise):
    """y = a 2^b."""

    floating = True

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        half = xp.where(xp.isfinite(b), xp.floor(b.real / 2), 0)  # 2^b alone may overflow where the product does not
        return a * xp.exp2(half) * xp.exp2(b - half)

    def gradient_a(self, g: Tensor, b: Operand) -> Any:
        return bind(Ldexp, (g, conjugate(b)))

    def gradient_b(self, g: Tensor, y: Tensor) -> Tensor:
        return g * conjugate(y * math.log(2))


@operator(inplace=DANLU | METHOD)
def ldexp(input: Tensor, other: Tensor, *, into: Any = None) -> Tensor:
    """input * 2 ** other."""
    return apply(Ldexp, (input, other), into)


class Frexp(Primitive):
    """x = y 2^y1, where 1/2 <= |y| < 1."""

    kind = Kind.ELEMENTWISE

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        return x.like(dtype=require(x.dtype, FLOATS)), x.like(dtype=dtypes.int32)

    def compute(self, xp: ArrayModule, x: Array) -> Any:
        return xp.frexp(x)

    def gradient_x(self, g: Tensor, y1: Tensor) -> Tensor:
        return ldexp(g, -y1)


_MantissaAndExponent = returns("frexp", "mantissa exponent")


@operator()
def frexp(input: Tensor) -> Any:
    """(mantissa, exponent) such that input = mantissa * 2 ** exponent, with a mantissa from 1/2 to below 1 in size."""
    return _MantissaAndExponent(*bind_several(Frexp, (input,)))
