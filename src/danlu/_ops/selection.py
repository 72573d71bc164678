"""Choosing between values, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import FLOATS, REALS, Elementwise, require
from danlu._core.tensor import Tensor
from danlu._ops.families import Pairwise, apply, binary
from danlu._ops.operands import number_for, result_type
from danlu._ops.registry import DANLU, METHOD, Operand, operator
from danlu._ops.views import view_as_complex, view_as_real


class Where(Elementwise):
    """y = a where the condition holds, and b elsewhere."""

    def common_dtype(self, *inputs: Any) -> dtypes.dtype:
        condition, a, b = inputs
        if condition.dtype not in (dtypes.bool, dtypes.uint8):
            raise RuntimeError(f"the condition must be a bool tensor, not one of {condition.dtype}.")
        return super().common_dtype(a, b)

    def operand_dtypes(self, *inputs: Any, **params: Any) -> Sequence[dtypes.dtype | None]:
        common = self.common_dtype(*inputs)
        return dtypes.bool, common, common

    def compute(self, xp: ArrayModule, condition: Array, a: Array, b: Array) -> Array:
        return xp.where(condition, a, b)

    def gradient_a(self, g: Tensor, condition: Tensor) -> Any:
        return bind(Where, (condition, g, 0))

    def gradient_b(self, g: Tensor, condition: Tensor) -> Any:
        return bind(Where, (condition, 0, g))


class Maximum(Pairwise):
    """the larger of the two; NaN if either is. At a tie each gets half of the gradient."""

    accepts, ufunc = REALS, "maximum"

    def loses(self, a: Any, b: Any) -> Any:
        return a < b

    def gradient_a(self, g: Tensor, a: Tensor, b: Operand) -> Tensor:
        return where(a == b, g / 2, g).masked_fill(self.loses(a, b), 0)

    def gradient_b(self, g: Tensor, a: Operand, b: Tensor) -> Tensor:
        return self.gradient_a(g, b, a)


class Minimum(Maximum):
    """the smaller of the two; NaN if either is. At a tie each gets half of the gradient."""

    ufunc = "minimum"

    def loses(self, a: Any, b: Any) -> Any:
        return a > b


class NanToNum(Elementwise):
    """y = x where it is finite, and one of three numbers elsewhere."""

    def common_dtype(self, *inputs: Any) -> dtypes.dtype:
        return require(inputs[0].dtype, FLOATS)

    def compute(self, xp: ArrayModule, x: Array, nan: Array, high: Array, low: Array) -> Array:
        return xp.where(xp.isfinite(x), x, xp.where(x > 0, high, xp.where(x < 0, low, nan)))

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        return where(x.isfinite(), g, 0)


class Clamp(Elementwise):
    """y = min(max(x, low), high), where either bound may be absent."""

    accepts, optional, node_name = REALS, ("low", "high"), "ClampBackward1"

    def compute(self, xp: ArrayModule, x: Array, low: Array, high: Array) -> Array:
        x = x if low is None else xp.maximum(x, low)
        return x if high is None else xp.minimum(x, high)

    def gradient_x(self, g: Tensor, x: Tensor, low: Any, high: Any) -> Tensor:
        inside = x >= low if high is None else x <= high if low is None else (x >= low) & (x <= high)
        return where(inside, g, 0)

    def gradient_low(self, g: Tensor, x: Tensor, low: Tensor, high: Any) -> Tensor:
        return where(x < low if high is None else (x < low) & (low < high), g, 0)

    def gradient_high(self, g: Tensor, x: Tensor, low: Any, high: Tensor) -> Tensor:
        return where(x > high if low is None else (x > high) | (high < low), g, 0)


maximum = binary(Maximum, inplace=False)
minimum = binary(Minimum, inplace=False)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return bind(Where, (condition, a, b))


@operator(DANLU, name="where")
def _where_function(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the condition holds and `other` elsewhere; with the condition alone, the indices where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    _check_integers(input, other)
    return bind(Where, (condition, input, other))


@operator(METHOD, name="where")
def _where_method(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return _where_function(condition, input, other)  # type: ignore[no-any-return]


def _check_integers(*operands: Any) -> None:
    """Refuse a Python integer that would wrap round in the dtype that the operands share."""
    for value in operands:
        if type(value) is int and not -128 <= value < 128:
            common = result_type(*[x for x in operands if x is not None])
            if not common._differentiable:
                number_for(value, common)


@operator(inplace=True)
def masked_fill(input: Tensor, mask: Tensor, value: Operand, *, into: Any = None) -> Tensor:
    """`value` where the mask is true, and `input` elsewhere."""
    if mask._spec.dtype is not dtypes.bool:
        raise RuntimeError(f"the mask must be a bool tensor, not one of {mask.dtype}.")
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"the value must have no dimensions, but its shape is {tuple(value.shape)}.")
        return apply(Where, (mask, value.to(input.dtype, copy=value._storage is input._storage), input), into)
    return apply(Where, (mask, number_for(value, input._spec.dtype), input), into)


@operator(aliases=["clip"], inplace=DANLU | METHOD)
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None, *, into: Any = None) -> Tensor:
    """Each element, held between `min` and `max`."""
    if min is None and max is None:
        raise RuntimeError("at least one of min and max must be given.")
    _check_integers(input, min, max)
    return apply(Clamp, (input, min, max), into)


@operator(inplace=DANLU | METHOD)
def clamp_min(input: Tensor, min: Operand, *, into: Any = None) -> Tensor:
    """Each element, raised to at least `min`."""
    return clamp(input, min, None, into=into)


@operator(inplace=DANLU | METHOD)
def clamp_max(input: Tensor, max: Operand, *, into: Any = None) -> Tensor:
    """Each element, lowered to at most `max`."""
    return clamp(input, None, max, into=into)


@operator()
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, ignoring NaN."""
    return where((input >= other) | other.isnan(), input, other)


@operator()
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, ignoring NaN."""
    return where((input <= other) | other.isnan(), input, other)


@operator(inplace=DANLU | METHOD)
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities, by default with zero and the dtype's extremes."""
    if input.dtype.is_complex:
        parts = nan_to_num(view_as_real(input), nan, posinf, neginf)
        return view_as_complex(parts.contiguous())
    if not input.dtype.is_floating_point:
        return input.clone()
    limits = dtypes.finfo(input.dtype)
    high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    return bind(NanToNum, (input, nan or 0.0, high, low))
