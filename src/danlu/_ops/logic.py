"""Comparisons, tests of values, and logical and bitwise operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.plans import spec_of
from danlu._core.primitive import ALL, INTEGRAL, REALS, Elementwise
from danlu._core.primitives import cast
from danlu._core.spec import Spec, result_dtype
from danlu._core.tensor import Tensor
from danlu._core.writes import bind_into
from danlu._ops.families import Pairwise, binary, unary
from danlu._ops.registry import DANLU, METHOD, Operand, operator, publish, python_operator, special_method


class Predicate(Elementwise):
    def output_dtype(self, common: dtypes.dtype) -> dtypes.dtype:
        return dtypes.bool


class Comparison(Predicate, Pairwise):
    accepts = REALS


class Eq(Comparison):
    """input == other."""

    accepts, ufunc = ALL, "equal"


class Ne(Comparison):
    """input != other."""

    accepts, ufunc = ALL, "not_equal"


class Lt(Comparison):
    """input < other."""

    ufunc = "less"


class Le(Comparison):
    """input <= other."""

    ufunc = "less_equal"


class Gt(Comparison):
    """input > other."""

    ufunc = "greater"


class Ge(Comparison):
    """input >= other."""

    ufunc = "greater_equal"


class Logical(Predicate):
    """Reads every input as true or false."""

    def common_dtype(self, *inputs: Spec | None) -> dtypes.dtype:
        return dtypes.bool


class LogicalAnd(Logical, Pairwise):
    """whether both are non-zero."""

    ufunc = "logical_and"


class LogicalOr(Logical, Pairwise):
    """whether either is non-zero."""

    ufunc = "logical_or"


class LogicalXor(Logical, Pairwise):
    """whether exactly one is non-zero."""

    ufunc = "logical_xor"


class LogicalNot(Logical):
    """whether x is zero."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.logical_not(x)


class BitwiseAnd(Pairwise):
    """input & other."""

    accepts, ufunc = INTEGRAL, "bitwise_and"


class BitwiseOr(Pairwise):
    """input | other."""

    accepts, ufunc = INTEGRAL, "bitwise_or"


class BitwiseXor(Pairwise):
    """input ^ other."""

    accepts, ufunc = INTEGRAL, "bitwise_xor"


class BitwiseLeftShift(Pairwise):
    """input << other."""

    accepts, ufunc = INTEGRAL, "left_shift"


class BitwiseRightShift(Pairwise):
    """input >> other."""

    accepts, ufunc = INTEGRAL, "right_shift"


class BitwiseNot(Elementwise):
    """~x."""

    accepts = INTEGRAL

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.invert(x)


class Test(Predicate):
    """A question about each value that NumPy answers under the primitive's name."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return getattr(xp, self.name)(x)


class Isnan(Test):
    """whether x is NaN."""


class Isinf(Test):
    """whether x is infinite."""


class Isfinite(Test):
    """whether x is neither infinite nor NaN."""


class Signbit(Test):
    """whether x is negative, or -0."""

    accepts = REALS


def _comparison(primitive: type[Comparison], *names: str) -> None:
    def function(input: Operand, other: Operand, *, into: Any = None) -> Tensor:
        operands = (input, other)
        for x in operands:
            if isinstance(x, Tensor) and x._spec.dtype._narrow:
                operands = _rounded(input, other)
                break
        return bind(primitive, operands) if into is None else bind_into(into, primitive, operands)

    function.__name__, function.__doc__ = names[0], f"Element by element: {primitive.__doc__}"
    publish(function, DANLU | METHOD, *names, inplace=True)
    special_method(f"__{names[0]}__", function)


def _rounded(*operands: Any) -> Any:
    """The operands, rounded to their common dtype if that is narrow. Kernels would read them as float32 instead, and
    a float16 tensor of 0.1 would then differ from 0.1."""
    if any(x is None for x in operands) or not (common := result_dtype(*map(spec_of, operands)))._narrow:
        return operands
    with np.errstate(over="ignore"):
        return tuple(
            cast(x, common) if isinstance(x, Tensor) else np.float32(x).astype(common._numpy).astype(np.float32)
            for x in operands
        )


_comparison(Eq, "eq")
for _ordering in (Ne, Lt, Le, Gt, Ge):
    _comparison(_ordering, _ordering.name, _ordering.ufunc)
for _logical in (LogicalAnd, LogicalOr, LogicalXor):
    binary(_logical)
for _stem, _bitwise in {"and": BitwiseAnd, "or": BitwiseOr, "xor": BitwiseXor}.items():
    python_operator(_stem, binary(_bitwise))
python_operator("lshift", binary(BitwiseLeftShift))
python_operator("rshift", binary(BitwiseRightShift))
unary(LogicalNot)
publish(unary(BitwiseNot), METHOD, "__invert__")
for _test in (Isnan, Isinf, Isfinite, Signbit):
    unary(_test, inplace=False)


@operator()
def isposinf(input: Tensor) -> Tensor:
    """Whether each element is positive infinity."""
    return input.isinf() & (input > 0)


@operator()
def isneginf(input: Tensor) -> Tensor:
    """Whether each element is negative infinity."""
    return input.isinf() & (input < 0)


@operator()
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether |input - other| <= atol + rtol * |other|, element by element."""
    if input.dtype is not other.dtype:
        raise RuntimeError(f"the dtypes {input.dtype} and {other.dtype} differ.")
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"rtol and atol cannot be negative, but are {rtol} and {atol}.")
    close = input == other
    if equal_nan:
        close = close | (input.isnan() & other.isnan())
    kind = dtypes.floating(input.dtype)
    a, b = input.detach().to(kind), other.detach().to(kind)
    error = (a - b).abs()
    return close | (error.isfinite() & (error <= atol + rtol * b.abs()))


@operator()
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@operator()
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have the same shape and the same values."""
    return input._spec.shape == other._spec.shape and bool((input == other).all())
