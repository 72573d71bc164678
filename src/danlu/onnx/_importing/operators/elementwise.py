"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import danlu
from danlu import Tensor
from danlu.nn import functional as F
from danlu.onnx._importing.table import Operand, Setting, Weight, choose, from_front, operator
from danlu.onnx._importing.values import Known, Value, as_tensor, dtype_of, known, number

_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Neg Reciprocal Relu Round
    Sigmoid Sin Sinh Sqrt Tan Tanh
"""
_BINARY = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt",
    "LessOrEqual": "le", "And": "bitwise_and", "Or": "bitwise_or", "Xor": "bitwise_xor", "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor",
}  # fmt: skip


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def _binary(function: Callable[[Tensor, Any], Tensor]) -> Callable[..., Tensor]:
    def apply(a: Tensor, b: Operand, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        if broadcast and axis is not None and isinstance(b, Tensor):  # before opset 7, b started at this axis
            b = b.reshape(*b.shape, *[1] * (a.ndim - from_front(axis, a.ndim) - b.ndim))
        return function(a, b)

    return apply


def _variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: functools.reduce(function, inputs)


def _divide(a: Tensor, b: Any) -> Tensor:
    return danlu.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _power(a: Tensor, b: Any) -> Tensor:
    return danlu.pow(a, b).to(a.dtype)


for _name in _UNARY.split():
    operator(_name)(_unary(getattr(danlu, _name.lower())))
for _name, _own in _BINARY.items():
    operator(_name)(_binary(getattr(danlu, _own)))
operator("Not", "BitwiseNot")(_unary(danlu.bitwise_not))
operator("Softplus")(_unary(F.softplus))
operator("Softsign")(_unary(F.softsign))
operator("Mish")(_unary(F.mish))
operator("HardSwish")(_unary(F.hardswish))
operator("Sign")(_unary(lambda x: danlu.where(x.isnan(), x, x.sign())))
operator("Div")(_binary(_divide))
operator("Pow")(_binary(_power))
operator("Sum")(_variadic(danlu.add))
operator("Max")(_variadic(danlu.maximum))
operator("Min")(_variadic(danlu.minimum))


@operator("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return functools.reduce(danlu.add, inputs) / len(inputs)


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if fmod:
        return danlu.fmod(a, b)
    rest = danlu.remainder(a, b)
    return rest.copysign(b) if rest.is_floating_point() else rest


@operator("BitShift")
def bit_shift(x: Tensor, by: Tensor, *, direction: str) -> Tensor:
    shift = choose("direction", direction, {"LEFT": danlu.bitwise_left_shift, "RIGHT": danlu.bitwise_right_shift})
    result: Tensor = shift(x, by)
    return result


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


@operator("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return danlu.where(condition, x, y)


@operator("Clip")
def clip(x: Tensor, min: Setting = None, max: Setting = None) -> Tensor:
    bounds = [number(bound) if type(bound) is Known else bound for bound in (min, max)]
    if any(isinstance(bound, Tensor) for bound in bounds):
        x = x if min is None else x.clamp(min=bounds[0])
        return x if max is None else x.clamp(max=bounds[1])
    return x if min is None and max is None else x.clamp(*bounds)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Weight, *, opset: int) -> Tensor:
    if opset < 7 and slope.ndim == 1:  # one for each channel
        return F.prelu(x, slope)
    return danlu.where(x < 0, x * slope, x)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.celu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return F.elu(x, alpha) * gamma


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.threshold(x, alpha, 0.0)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    if beta == 0.5 and math.isclose(alpha, 1 / 6, rel_tol=1e-7):
        return F.hardsigmoid(x)
    return (x * alpha + beta).clamp(0, 1)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return danlu.where(x < -lambd, x + bias, danlu.where(x > lambd, x - bias, 0)).to(x.dtype)


@operator("Gelu", "com.microsoft.Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return F.gelu(x, approximate=approximate)


@operator("danlu.TanhGelu")
def tanh_gelu(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.silu(x) if alpha == 1 else x * (x * alpha).sigmoid()


def converted(x: Tensor, dtype: danlu.dtype, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` concerns 8-bit floats, and `round_mode` the one that holds only powers of two."""
    if x.dtype is dtype or not (dtype.is_floating_point and dtype.itemsize == 1):
        return x.to(dtype)
    x, limits = x.float(), danlu.finfo(dtype)
    if dtype is danlu.float8_e8m0fnu:
        exact = x.double().log2()
        nearest = (x.double() / 1.5).log2().floor() + 1
        exponent = choose("round_mode", round_mode, {"up": exact.ceil(), "down": exact.floor(), "nearest": nearest})
        x = (exponent.clamp(-127, 127) if saturate else exponent).exp2().float()
    elif saturate:
        x = x.clamp(-limits.max, limits.max)
    return x.to(dtype)


@operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, dtype_of(to), saturate, round_mode)


@operator("CastLike")
def cast_like(x: Value, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Value:
    if type(x) is Known and like.dtype.itemsize > 1:
        with np.errstate(all="ignore"):
            return known(x.array.astype(like.dtype._numpy))
    return converted(as_tensor(x, like.device), like.dtype, saturate, round_mode)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    if dtype_of(to).itemsize != x.dtype.itemsize:
        raise TypeError(f"{x.dtype} and {dtype_of(to)} differ in size.")
    return x.view(dtype_of(to))
