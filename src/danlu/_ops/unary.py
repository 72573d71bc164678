"""Elementary functions of one argument."""

from __future__ import annotations

import math
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import NUMERIC, REAL_NUMERIC, REALS, Elementwise, Primitive
from danlu._core.tensor import Tensor
from danlu._ops.arithmetic import div, mul
from danlu._ops.families import apply, unary
from danlu._ops.operands import conjugate
from danlu._ops.registry import DANLU, FUNCTIONAL, METHOD, SPECIAL, operator, publish


class Analytic(Elementwise):
    """A function that NumPy has under the name `ufunc`."""

    floating = True
    ufunc: str

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return getattr(xp, self.ufunc)(x)


class Exp(Analytic):
    """y = e^x."""

    ufunc = "exp"

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        return g * conjugate(y)


class Exp2(Analytic):
    """y = 2^x."""

    ufunc = "exp2"

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        return g * conjugate(y * math.log(2))


class Expm1(Analytic):
    """y = e^x - 1, exact near zero."""

    ufunc = "expm1"

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        return g * conjugate(y + 1)


class Log(Analytic):
    """y = ln x."""

    ufunc = "log"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g / conjugate(x)


class Log2(Analytic):
    """y = ln x / ln 2."""

    ufunc = "log2"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g / conjugate(x * math.log(2))


class Log10(Analytic):
    """y = ln x / ln 10."""

    ufunc = "log10"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g / conjugate(x * math.log(10))


class Log1p(Analytic):
    """y = ln(1 + x), exact near zero."""

    ufunc = "log1p"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g / conjugate(x + 1)


class Sqrt(Analytic):
    """y = √x."""

    ufunc = "sqrt"

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        return g / conjugate(y * 2)


class Rsqrt(Analytic):
    """y = 1 / √x."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return 1 / xp.sqrt(x)

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        return g * conjugate(y * y * y * -0.5)


class Reciprocal(Analytic):
    """y = 1 / x."""

    ufunc = "reciprocal"

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        return -g * conjugate(y * y)


class Sin(Analytic):
    """y = sin x."""

    ufunc = "sin"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * conjugate(x.cos())


class Cos(Analytic):
    """y = cos x."""

    ufunc = "cos"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return -g * conjugate(x.sin())


class Tan(Analytic):
    """y = tan x."""

    ufunc = "tan"

    def gradient_x(self, g: Tensor, y: Tensor) -> Tensor:
        return g * conjugate(1 + y * y)


class Asin(Analytic):
    """y = arcsin x."""

    ufunc = "arcsin"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * conjugate((1 - x * x).rsqrt())


class Acos(Analytic):
    """y = arccos x."""

    ufunc = "arccos"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return -g * conjugate((1 - x * x).rsqrt())


class Atan(Analytic):
    """y = arctan x."""

    ufunc = "arctan"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g / conjugate(1 + x * x)


class Sinh(Analytic):
    """y = sinh x."""

    ufunc = "sinh"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * conjugate(x.cosh())


class Cosh(Analytic):
    """y = cosh x."""

    ufunc = "cosh"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * conjugate(x.sinh())


class Asinh(Analytic):
    """y = arsinh x."""

    ufunc = "arcsinh"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * conjugate((x * x + 1).rsqrt())


class Acosh(Analytic):
    """y = arcosh x."""

    ufunc = "arccosh"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        slope = (x + 1).rsqrt() * (x - 1).rsqrt() if x.dtype.is_complex else (x * x - 1).rsqrt()
        return g * conjugate(slope)


class Atanh(Analytic):
    """y = artanh x."""

    ufunc = "arctanh"

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g / conjugate(1 - x * x)


class Tanh(Analytic):
    """y = tanh x."""

    ufunc = "tanh"

    def gradient_x(self, g: Tensor, y: Tensor) -> Any:
        return bind(TanhBackward, (g, conjugate(y)))


class TanhBackward(Elementwise):
    """grad (1 - result²)."""

    def compute(self, xp: ArrayModule, grad: Array, result: Array) -> Array:
        return grad * (1 - result * result)

    def gradient_grad(self, g: Tensor, result: Tensor) -> Any:
        return bind(TanhBackward, (g, conjugate(result)))

    def gradient_result(self, g: Tensor, grad: Tensor, result: Tensor) -> Tensor:
        return g * conjugate(grad * result * -2)


class Sigmoid(Analytic):
    """y = 1 / (1 + e^-x)."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return 1 / (1 + xp.exp(-x))

    def gradient_x(self, g: Tensor, y: Tensor) -> Any:
        return bind(SigmoidBackward, (g, conjugate(y)))


class SigmoidBackward(Elementwise):
    """grad result (1 - result)."""

    def compute(self, xp: ArrayModule, grad: Array, result: Array) -> Array:
        return grad * result * (1 - result)

    def gradient_grad(self, g: Tensor, result: Tensor) -> Any:
        return bind(SigmoidBackward, (g, conjugate(result)))

    def gradient_result(self, g: Tensor, grad: Tensor, result: Tensor) -> Tensor:
        return g * conjugate(grad * (1 - 2 * result))


class Erf(Analytic):
    """y = 2 / √π times the integral of e^(-t²) from 0 to x."""

    accepts = REALS

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.vectorize(math.erf, otypes=[x.dtype])(x)

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * (-x * x).exp() * (2 / math.sqrt(math.pi))


class Neg(Elementwise):
    """y = -x."""

    accepts = NUMERIC

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.negative(x)

    def gradient_x(self, g: Tensor) -> Tensor:
        return -g


class Abs(Elementwise):
    """y = |x|."""

    accepts = NUMERIC

    def output_dtype(self, common: dtypes.dtype) -> dtypes.dtype:
        return common.to_real()

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.abs(x)

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return g * x.sgn()


class Stepped(Elementwise):
    """A function that is constant between its steps. Integers pass unchanged."""

    accepts = REAL_NUMERIC
    ufunc: str

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return getattr(xp, self.ufunc)(x) if x.dtype.kind == "f" else x

    def gradient_x(self, g: Tensor) -> Tensor:
        return g.new_zeros(g.shape)


class Floor(Stepped):
    """the largest integer that is not above x."""

    ufunc = "floor"


class Ceil(Stepped):
    """the smallest integer that is not below x."""

    ufunc = "ceil"


class Trunc(Stepped):
    """x without its fraction."""

    ufunc = "trunc"


class Round(Stepped):
    """the nearest integer, and at a tie the even one."""

    ufunc = "rint"


class Sign(Stepped):
    """-1, 0 or 1; 0 for NaN."""

    accepts = REALS

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return x if x.dtype.kind == "b" else (x > 0).astype(x.dtype) - (x < 0)


_primitive: type[Primitive]
for _primitive in (Exp, Log, Log2, Log10, Sqrt, Rsqrt, Reciprocal, Sin, Cos, Tan, Sinh, Cosh, Floor, Ceil, Sign):
    unary(_primitive)
for _primitive in (Asin, Acos, Atan, Asinh, Acosh, Atanh):
    unary(_primitive, _primitive.name, f"arc{_primitive.name[1:]}")
for _primitive in (Exp2, Expm1, Log1p, Erf):
    unary(_primitive, places=DANLU | METHOD | SPECIAL)
unary(Trunc, "trunc", "fix")
unary(Tanh, places=DANLU | METHOD | FUNCTIONAL)
publish(unary(Sigmoid, places=DANLU | METHOD | FUNCTIONAL), SPECIAL, "expit")
publish(unary(Neg, "neg", "negative"), METHOD, "__neg__")
publish(unary(Abs, "abs", "absolute"), METHOD, "__abs__")


@operator(DANLU | METHOD | SPECIAL, name="round", inplace=DANLU | METHOD)
def round_to(input: Tensor, decimals: int = 0, *, into: Any = None) -> Tensor:
    """The nearest number with `decimals` places, and at a tie the even one."""
    if decimals == 0:
        return apply(Round, (input,), into)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return div(bind(Round, (input * scale,)), scale, into=into)
    return mul(bind(Round, (input / scale,)), scale, into=into)


@operator(inplace=DANLU | METHOD)
def frac(input: Tensor) -> Tensor:
    """The fraction of each element, with its sign."""
    return input - input.detach().trunc()


@operator()
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    if input._spec.dtype is dtypes.bool:
        raise RuntimeError("a bool tensor has no sign.")
    return input


publish(positive, METHOD, "__pos__")


@operator(inplace=True)
def sgn(input: Tensor) -> Tensor:
    """The sign; for a complex number, the point of the unit circle in its direction."""
    if not input.dtype.is_complex:
        return input.sign()
    size = input.abs()
    return (input / size.masked_fill(size == 0, 1)).masked_fill(size == 0, 0)
