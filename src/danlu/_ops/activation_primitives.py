"""The activations that have kernels. Each class holds its function, its backward form and its second derivative."""

from __future__ import annotations

import math
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import FLOATS, REAL_NUMERIC, Call, Elementwise, require
from danlu._core.tensor import Tensor
from danlu._ops.selection import where

Settings = tuple[float, ...]


class Activation(Elementwise):
    """y = f(x; settings). The settings are numbers, read in the dtype of x."""

    accepts = FLOATS

    def value(self, *args: Any, **kwargs: Any) -> Array:
        """(xp, x, *settings) -> f(x), on arrays."""
        raise NotImplementedError

    def backward(self, *args: Any, **kwargs: Any) -> Array:
        """(xp, grad, x, *settings) -> grad f'(x), on arrays."""
        raise NotImplementedError

    def curvature(self, *args: Any, **kwargs: Any) -> Tensor | float:
        """(x, *settings) -> f''(x), on tensors."""
        return 0.0

    def common_dtype(self, *inputs: Any) -> dtypes.dtype:
        return require(inputs[0].dtype, self.accepts)

    def compute(self, xp: ArrayModule, x: Array, *settings: Array) -> Array:
        return self.value(xp, x, *settings)

    def gradient_x(self, g: Tensor, x: Tensor, settings: Settings) -> Any:
        return bind(ActivationBackward, (g, x, *settings), (type(self),))


class ActivationBackward(Elementwise):
    """grad f'(x), where f is the activation `of`."""

    def compute(self, xp: ArrayModule, grad: Array, x: Array, *settings: Array, of: type[Activation]) -> Array:
        return of().backward(xp, grad, x, *settings)

    def label(self, call: Call) -> str:
        return f"{call.params['of'].name}_backward"

    def gradient_grad(self, g: Tensor, x: Tensor, settings: Settings, of: type[Activation]) -> Any:
        return bind(ActivationBackward, (g, x, *settings), (of,))

    def gradient_x(self, g: Tensor, grad: Tensor, x: Tensor, settings: Settings, of: type[Activation]) -> Tensor:
        return g * grad * of().curvature(x, *settings)


def _sigmoid(xp: ArrayModule, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


class Relu(Activation):
    """max(x, 0). The result has the sign of x, so backward needs only that."""

    accepts = REAL_NUMERIC

    def value(self, xp: ArrayModule, x: Array) -> Array:
        return xp.where(x < 0, 0, x)

    def backward(self, xp: ArrayModule, grad: Array, x: Array) -> Array:
        return xp.where(x <= 0, 0, grad)

    def gradient_x(self, g: Tensor, y: Tensor) -> Any:  # type: ignore[override]
        return bind(ActivationBackward, (g, y), (Relu,))


class Threshold(Activation):
    """x above the limit, and a fixed value elsewhere."""

    accepts = REAL_NUMERIC

    def value(self, xp: ArrayModule, x: Array, limit: Array, fixed: Array) -> Array:
        return xp.where(x <= limit, fixed, x)

    def backward(self, xp: ArrayModule, grad: Array, x: Array, limit: Array, fixed: Array) -> Array:
        return xp.where(x <= limit, 0, grad)


class LeakyRelu(Activation):
    """x above zero, and slope x elsewhere."""

    def value(self, xp: ArrayModule, x: Array, slope: Array) -> Array:
        return xp.where(x > 0, x, x * slope)

    def backward(self, xp: ArrayModule, grad: Array, x: Array, slope: Array) -> Array:
        return xp.where(x > 0, grad, grad * slope)


class LeakyReluInPlace(LeakyRelu):
    """For a slope that is not negative, the result tells the sign of x, and no copy of x is kept."""

    node_name = "LeakyReluBackward1"

    def gradient_x(self, g: Tensor, y: Tensor, settings: Settings) -> Any:
        return bind(ActivationBackward, (g, y, *settings), (LeakyRelu,))


class Hardtanh(Activation):
    """x held between two bounds. Unlike clamp, it passes no gradient at the bounds themselves."""

    accepts = REAL_NUMERIC

    def value(self, xp: ArrayModule, x: Array, low: Array, high: Array) -> Array:
        return xp.minimum(xp.maximum(x, low), high)

    def backward(self, xp: ArrayModule, grad: Array, x: Array, low: Array, high: Array) -> Array:
        return xp.where((x <= low) | (x >= high), 0, grad)


class Hardsigmoid(Activation):
    """(x + 3) / 6, held between 0 and 1."""

    def value(self, xp: ArrayModule, x: Array) -> Array:
        return xp.clip(x + 3, 0, 6) / 6

    def backward(self, xp: ArrayModule, grad: Array, x: Array) -> Array:
        return xp.where(abs(x) < 3, grad / 6, 0)


class Hardswish(Activation):
    """x hardsigmoid(x)."""

    def value(self, xp: ArrayModule, x: Array) -> Array:
        return x * (xp.clip(x + 3, 0, 6) / 6)

    def backward(self, xp: ArrayModule, grad: Array, x: Array) -> Array:
        return xp.where(x <= -3, 0, xp.where(x >= 3, grad, grad * (x / 3 + 0.5)))

    def curvature(self, x: Tensor) -> Tensor:
        return (x.abs() < 3).to(x.dtype) / 3


class Elu(Activation):
    """scale x above zero, and scale alpha (e^(rate x) - 1) elsewhere."""

    def value(self, xp: ArrayModule, x: Array, alpha: Array, scale: Array, rate: Array) -> Array:
        return scale * xp.where(x > 0, x, alpha * xp.expm1(x * rate))

    def backward(self, xp: ArrayModule, grad: Array, x: Array, alpha: Array, scale: Array, rate: Array) -> Array:
        return grad * scale * xp.where(x <= 0, alpha * rate * xp.exp(x * rate), 1)

    def curvature(self, x: Tensor, alpha: float, scale: float, rate: float) -> Tensor:
        return where(x <= 0, (x.clamp(max=0) * rate).exp() * (scale * alpha * rate * rate), 0)


class Gelu(Activation):
    """x Φ(x), where Φ is the distribution function of the standard normal."""

    PEAK = 1 / math.sqrt(2 * math.pi)  # of its density

    def gate(self, xp: ArrayModule, x: Array) -> Array:
        return xp.vectorize(math.erfc, otypes=[x.dtype])(x * -math.sqrt(0.5)) / 2

    def value(self, xp: ArrayModule, x: Array) -> Array:
        return x * self.gate(xp, x)

    def backward(self, xp: ArrayModule, grad: Array, x: Array) -> Array:
        return grad * (self.gate(xp, x) + x * xp.exp(x * x / -2) * self.PEAK)

    def curvature(self, x: Tensor) -> Tensor:
        return (x * x / -2).exp() * self.PEAK * (2 - x * x)


class GeluTanh(Activation):
    """x sigmoid(u) = x (1 + tanh(u / 2)) / 2, where u = √(8 / π) (x + 0.044715 x³)."""

    node_name = "GeluBackward0"
    LINEAR = math.sqrt(8 / math.pi)
    CUBIC = 0.044715 * LINEAR

    def value(self, xp: ArrayModule, x: Array) -> Array:
        return x * _sigmoid(xp, x * (self.LINEAR + self.CUBIC * x * x))

    def backward(self, xp: ArrayModule, grad: Array, x: Array) -> Array:
        s = _sigmoid(xp, x * (self.LINEAR + self.CUBIC * x * x))
        return grad * (s + x * s * (1 - s) * (self.LINEAR + 3 * self.CUBIC * x * x))

    def curvature(self, x: Tensor) -> Tensor:
        s, slope = (x * (self.LINEAR + self.CUBIC * x * x)).sigmoid(), self.LINEAR + 3 * self.CUBIC * x * x
        return s * (1 - s) * (2 * slope + x * ((1 - 2 * s) * slope * slope + 6 * self.CUBIC * x))


class Silu(Activation):
    """x sigmoid(x)."""

    def value(self, xp: ArrayModule, x: Array) -> Array:
        return x / (1 + xp.exp(-x))

    def backward(self, xp: ArrayModule, grad: Array, x: Array) -> Array:
        s = _sigmoid(xp, x)
        return grad * s * (1 + x * (1 - s))

    def curvature(self, x: Tensor) -> Tensor:
        s = x.sigmoid()
        return s * (1 - s) * (2 + x * (1 - 2 * s))


class Softplus(Activation):
    """ln(1 + e^(beta x)) / beta, and x itself where beta x passes the threshold."""

    def value(self, xp: ArrayModule, x: Array, beta: Array, threshold: Array) -> Array:
        return xp.where(x * beta > threshold, x, xp.log1p(xp.exp(x * beta)) / beta)

    def backward(self, xp: ArrayModule, grad: Array, x: Array, beta: Array, threshold: Array) -> Array:
        return xp.where(x * beta > threshold, grad, grad * _sigmoid(xp, x * beta))

    def curvature(self, x: Tensor, beta: float, threshold: float) -> Tensor:
        s = (x * beta).sigmoid()
        return where(x * beta > threshold, 0, s * (1 - s) * beta)


class Mish(Activation):
    """x tanh(ln(1 + e^x))."""

    def value(self, xp: ArrayModule, x: Array) -> Array:
        return x * xp.tanh(xp.log1p(xp.exp(x)))

    def backward(self, xp: ArrayModule, grad: Array, x: Array) -> Array:
        gate = xp.tanh(xp.log1p(xp.exp(x)))
        return grad * (gate + x * _sigmoid(xp, x) * (1 - gate * gate))

    def curvature(self, x: Tensor) -> Tensor:
        gate: Tensor = bind(Softplus, (x, 1.0, 20.0)).tanh()
        s = x.sigmoid()
        return (1 - gate * gate) * s * (2 + x * (1 - s - 2 * gate * s))


class LogSigmoid(Activation):
    """ln sigmoid(x) = min(x, 0) - ln(1 + e^-|x|)."""

    def value(self, xp: ArrayModule, x: Array) -> Array:
        return xp.minimum(x, 0) - xp.log1p(xp.exp(-abs(x)))

    def backward(self, xp: ArrayModule, grad: Array, x: Array) -> Array:
        return grad * _sigmoid(xp, -x)

    def curvature(self, x: Tensor) -> Tensor:
        return -x.sigmoid() * (-x).sigmoid()


class Prelu(Elementwise):
    """x above zero, and slope x elsewhere, for a tensor of slopes."""

    accepts = FLOATS

    def compute(self, xp: ArrayModule, x: Array, slope: Array) -> Array:
        return LeakyRelu().value(xp, x, slope)

    def gradient_x(self, g: Tensor, x: Tensor, slope: Tensor) -> Tensor:
        return where(x > 0, g, g * slope)

    def gradient_slope(self, g: Tensor, x: Tensor) -> Tensor:
        return g * where(x > 0, 0, x)


class Gated(Elementwise):
    """x sigmoid(gate)."""

    accepts = FLOATS

    def compute(self, xp: ArrayModule, x: Array, gate: Array) -> Array:
        return x * _sigmoid(xp, gate)

    def gradient_x(self, g: Tensor, gate: Tensor) -> Any:
        return bind(Gated, (g, gate))

    def gradient_gate(self, g: Tensor, x: Tensor, gate: Tensor) -> Any:
        return bind(GateBackward, (g, x, gate))


class GateBackward(Elementwise):
    """grad x s (1 - s), where s = sigmoid(gate)."""

    accepts = FLOATS

    def compute(self, xp: ArrayModule, grad: Array, x: Array, gate: Array) -> Array:
        s = _sigmoid(xp, gate)
        return grad * x * s * (1 - s)

    def gradient_grad(self, g: Tensor, x: Tensor, gate: Tensor) -> Any:
        return bind(GateBackward, (g, x, gate))

    def gradient_x(self, g: Tensor, grad: Tensor, gate: Tensor) -> Any:
        return bind(GateBackward, (g, grad, gate))

    def gradient_gate(self, g: Tensor, y: Tensor, gate: Tensor) -> Tensor:
        return g * y * (1 - 2 * gate.sigmoid())
