"""The four operations, powers and remainders."""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import INTEGRAL, NUMERIC, REAL_NUMERIC, Elementwise, Primitive
from danlu._core.primitives import Add
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._core.writes import bind_into
from danlu._ops.families import apply
from danlu._ops.operands import as_number, conjugate, result_type
from danlu._ops.registry import DANLU, METHOD, Number, Operand, operator, python_operator, special_method


class AddScaled(Elementwise):
    """y = a + alpha b."""

    node_name = "AddBackward0"

    def compute(self, xp: ArrayModule, a: Array, b: Array, alpha: Array) -> Array:
        return a + alpha * b

    def gradient_a(self, g: Tensor) -> Tensor:
        return g

    def gradient_b(self, g: Tensor, alpha: Number) -> Tensor:
        return mul(g, conjugate(alpha))


class Sub(Elementwise):
    """y = a - b."""

    accepts = NUMERIC

    def common_dtype(self, *inputs: Spec | None) -> dtypes.dtype:
        if any(spec is not None and spec.dtype is dtypes.bool for spec in inputs):
            raise RuntimeError("a bool tensor cannot take part in a subtraction. Use ~ to invert a mask, or ^.")
        return super().common_dtype(*inputs)

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.subtract(a, b)

    def gradient_a(self, g: Tensor) -> Tensor:
        return g

    def gradient_b(self, g: Tensor) -> Tensor:
        return -g


class Mul(Elementwise):
    """y = a b."""

    spends_numbers = True

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.multiply(a, b)

    def gradient_a(self, g: Tensor, b: Operand) -> Tensor:
        return mul(g, conjugate(b))

    def gradient_b(self, g: Tensor, a: Operand) -> Tensor:
        return mul(g, conjugate(a))


class Div(Elementwise):
    """y = a / b."""

    floating = spends_numbers = True

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.divide(a, b)

    def gradient_a(self, g: Tensor, b: Operand) -> Tensor:
        return div(g, conjugate(b))

    def gradient_b(self, g: Tensor, a: Operand, b: Tensor) -> Tensor:
        return mul(-g, conjugate(div(div(a, b), b)))


class _Division(Elementwise):
    accepts = REAL_NUMERIC

    def divisor(self, a: Array, b: Array) -> Array:
        if b.dtype.kind in "iu" and a.size and not b.all():
            raise RuntimeError("ZeroDivisionError: an integer tensor is divided by zero.")
        return b


class FloorDivide(_Division):
    """y = a / b, rounded down."""

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.floor_divide(a, self.divisor(a, b))

    def gradient_a(self, g: Tensor) -> Tensor:
        return g.new_zeros(g.shape)

    gradient_b = gradient_a


class TruncDivide(FloorDivide):
    """y = a / b, rounded towards zero."""

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.trunc(a / b) if a.dtype.kind == "f" else (a - xp.fmod(a, self.divisor(a, b))) // b


class Remainder(_Division):
    """y = a - b floor(a / b), which has the sign of b."""

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.remainder(a, self.divisor(a, b))

    def gradient_a(self, g: Tensor) -> Tensor:
        return g

    def gradient_b(self, g: Tensor, a: Operand, b: Tensor) -> Tensor:
        return -g * floor_divide(a, b)


class Fmod(Remainder):
    """y = a - b trunc(a / b), which has the sign of a."""

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.fmod(a, self.divisor(a, b))

    def gradient_b(self, g: Tensor, a: Operand, b: Tensor) -> Tensor:
        return -g * div(a, b, rounding_mode="trunc")


class Pow(Elementwise):
    """y = a to the power b."""

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        if a.dtype.kind == "b":
            return a | ~b
        if a.dtype.kind == "i":  # a negative power truncates to zero, unless the base is 1 or -1
            return xp.where((b < 0) & (abs(a) != 1), 0, xp.power(a, abs(b)))
        return xp.power(a, b)

    def gradient_a(self, g: Tensor, a: Tensor, b: Operand) -> Tensor:
        if isinstance(b, Tensor):
            return (g * conjugate(b * power(a, b + -1))).masked_fill(b == 0, 0)
        return g.new_zeros(g.shape) if b == 0 else mul(g, conjugate(mul(a if b == 2 else power(a, b - 1), b)))

    def gradient_b(self, g: Tensor, a: Operand, b: Tensor, y: Tensor) -> Tensor:
        base = a.to(y.dtype) if isinstance(a, Tensor) else y.new_full((), a)
        return (g * conjugate(y * base.log())).masked_fill((base == 0) & (b.real >= 0), 0)


class Square(Elementwise):
    """y = x x."""

    node_name = "PowBackward0"

    def common_dtype(self, *inputs: Spec | None) -> dtypes.dtype:
        common = super().common_dtype(*inputs)
        return dtypes.int64 if common is dtypes.bool else common

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return x * x

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return mul(g, conjugate(x + x))


class Lerp(Elementwise):
    """y = a + weight (b - a), exact at both ends."""

    floating = True

    def compute(self, xp: ArrayModule, a: Array, b: Array, weight: Array) -> Array:
        return xp.where(abs(weight) < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight))

    def gradient_a(self, g: Tensor, weight: Operand) -> Tensor:
        return mul(g, conjugate(1 - weight))

    def gradient_b(self, g: Tensor, weight: Operand) -> Tensor:
        return mul(g, conjugate(weight))

    def gradient_weight(self, g: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return mul(g, conjugate(b - a))


class Addcmul(Elementwise):
    """y = x + value a b."""

    def compute(self, xp: ArrayModule, x: Array, a: Array, b: Array, value: Array) -> Array:
        return x + value * a * b

    def gradient_x(self, g: Tensor) -> Tensor:
        return g

    def gradient_a(self, g: Tensor, b: Tensor, value: Number) -> Tensor:
        return mul(g, conjugate(b * value))

    def gradient_b(self, g: Tensor, a: Tensor, value: Number) -> Tensor:
        return mul(g, conjugate(a * value))


class Addcdiv(Addcmul):
    """y = x + value a / b."""

    floating = True

    def compute(self, xp: ArrayModule, x: Array, a: Array, b: Array, value: Array) -> Array:
        return x + value * a / b

    def gradient_a(self, g: Tensor, b: Tensor, value: Number) -> Tensor:
        return mul(g, conjugate(value / b))

    def gradient_b(self, g: Tensor, a: Tensor, b: Tensor, value: Number) -> Tensor:  # type: ignore[override]
        return mul(g, conjugate(-value * a / (b * b)))


def _factor(value: Any, *operands: Operand) -> Any:
    """A number that scales an operand. It takes the operands' type, and may not promote them."""
    first = operands[0]
    if type(value) is float and isinstance(first, Tensor) and first._spec.dtype._differentiable:
        return value
    common = result_type(*operands)
    value = as_number(value)
    if common._category in INTEGRAL and isinstance(value, (float, complex)):
        raise RuntimeError(f"the factor {value} must be an integer for tensors of {common}.")
    return bool(value) if common is dtypes.bool else value


@operator(DANLU, name="result_type")
def _result_type(tensor: Operand, other: Operand) -> dtypes.dtype:
    """The dtype that an arithmetic operation on the two would have."""
    return result_type(tensor, other)


@operator(inplace=True)
def add(
    input: Operand, other: Operand, scaled: Tensor | None = None, *, alpha: Operand = 1, into: Any = None
) -> Tensor:
    """input + alpha * other. The retired form `add(input, alpha, other)` works too."""
    if scaled is not None:
        alpha, other = other, scaled
    if type(alpha) is not int or alpha != 1:
        return apply(AddScaled, (input, other, _factor(alpha, input, other)), into)
    return bind(Add, (input, other)) if into is None else bind_into(into, Add, (input, other))


@operator(aliases=["subtract"], inplace=True)
def sub(
    input: Operand, other: Operand, scaled: Tensor | None = None, *, alpha: Operand = 1, into: Any = None
) -> Tensor:
    """input - alpha * other. The retired form `sub(input, alpha, other)` works too."""
    if scaled is not None:
        alpha, other = other, scaled
    if type(alpha) is not int or alpha != 1:
        return add(input, other, alpha=-alpha, into=into)
    return bind(Sub, (input, other)) if into is None else bind_into(into, Sub, (input, other))


@operator(DANLU)
def rsub(input: Tensor, other: Operand, alpha: Number = 1) -> Tensor:
    """other - alpha * input."""
    return sub(other, input, alpha=alpha)


@operator(aliases=["multiply"], inplace=True)
def mul(input: Operand, other: Operand, *, into: Any = None) -> Tensor:
    """input * other."""
    return bind(Mul, (input, other)) if into is None else bind_into(into, Mul, (input, other))


_DIVISIONS: dict[str | None, type[Primitive]] = {None: Div, "floor": FloorDivide, "trunc": TruncDivide}


@operator(aliases=["divide", "true_divide"], inplace=True)
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None, into: Any = None) -> Tensor:
    """input / other, exact or rounded by "floor" or "trunc"."""
    if rounding_mode not in _DIVISIONS:
        raise RuntimeError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}.")
    return apply(_DIVISIONS[rounding_mode], (input, other), into)


@operator(inplace=True)
def floor_divide(input: Operand, other: Operand, *, into: Any = None) -> Tensor:
    """input / other, rounded down."""
    return apply(FloorDivide, (input, other), into)


@operator(inplace=True)
def remainder(input: Operand, other: Operand, *, into: Any = None) -> Tensor:
    """The remainder with the sign of `other`, as Python's `%`."""
    return apply(Remainder, (input, other), into)


@operator(inplace=True)
def fmod(input: Operand, other: Operand, *, into: Any = None) -> Tensor:
    """The remainder with the sign of `input`, as C's `fmod`."""
    return apply(Fmod, (input, other), into)


@operator(name="pow", inplace=True)
def power(input: Operand, exponent: Operand, *, into: Any = None) -> Tensor:
    """input to the power `exponent`."""
    if isinstance(input, Tensor) and type(exponent) in (int, float):
        floating = input._spec.dtype._differentiable
        if exponent == 2 and floating:
            return apply(Square, (input,), into)
        if not floating and type(exponent) is int and exponent < 0:
            raise RuntimeError(f"integers cannot be raised to the negative integer power {exponent}.")
    return apply(Pow, (input, exponent), into)


@operator(inplace=METHOD | DANLU)
def square(input: Tensor, *, into: Any = None) -> Tensor:
    """input * input."""
    return apply(Square, (input,), into)


@operator(inplace=True)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """The power, computed and returned in double precision."""
    wide = dtypes.complex128 if result_type(input, exponent).is_complex else dtypes.float64
    return bind(Pow, tuple(x.to(wide) if isinstance(x, Tensor) else x for x in (input, exponent)))


@operator(inplace=True)
def lerp(input: Tensor, end: Tensor, weight: Operand, *, into: Any = None) -> Tensor:
    """input + weight * (end - input)."""
    return apply(Lerp, (input, end, weight), into)


def _three_operands(
    primitive: type[Primitive], input: Tensor, operands: tuple[Any, ...], value: Any, into: Any
) -> Tensor:
    if operands[2] is not None:  # the retired order (value, tensor1, tensor2)
        value, operands = operands[0], operands[1:]
    a, b = operands[:2]
    if (
        primitive is Addcmul
        and not input.dtype._differentiable
        and not result_type(input, a, b)._differentiable
        and isinstance(value, float)
    ):
        value = int(value)
    return apply(primitive, (input, a, b, _factor(value, input, a, b)), into)


@operator(inplace=True)
def addcmul(
    input: Tensor,
    tensor1: Operand,
    tensor2: Tensor,
    last: Tensor | None = None,
    *,
    value: Operand = 1,
    into: Any = None,
) -> Tensor:
    """input + value * tensor1 * tensor2. The retired form `addcmul(input, value, tensor1, tensor2)` works too."""
    return _three_operands(Addcmul, input, (tensor1, tensor2, last), value, into)


@operator(inplace=True)
def addcdiv(
    input: Tensor,
    tensor1: Operand,
    tensor2: Tensor,
    last: Tensor | None = None,
    *,
    value: Operand = 1,
    into: Any = None,
) -> Tensor:
    """input + value * tensor1 / tensor2. The retired form `addcdiv(input, value, tensor1, tensor2)` works too."""
    return _three_operands(Addcdiv, input, (tensor1, tensor2, last), value, into)


def _divided_by(dividend: Operand, divisor: Tensor) -> Tensor:
    """Through the reciprocal, whose gradient needs its own result and not the divisor."""
    return mul(divisor.reciprocal(), dividend)


python_operator("add", add)
python_operator("sub", sub)
python_operator("mul", mul)
python_operator("truediv", div)
python_operator("div", div)
special_method("__rtruediv__", _divided_by, reflected=True)
python_operator("floordiv", floor_divide)
python_operator("mod", remainder)
python_operator("pow", power)
