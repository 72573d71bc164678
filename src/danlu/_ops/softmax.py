"""Softmax and its relatives."""

from __future__ import annotations

import warnings
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule, highest
from danlu._core.dispatch import bind
from danlu._core.geometry import wrap_dim
from danlu._core.primitive import FLOATS, Kind, Primitive, require
from danlu._core.primitives import cast
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.reductions import Dims, in_dtype, reduced_dims, total
from danlu._ops.registry import DANLU, FUNCTIONAL, METHOD, SPECIAL, operator


def _sum(xp: ArrayModule, x: Array, dim: int) -> Array:
    return xp.sum(x, dim, xp.float64, keepdims=True).astype(x.dtype)


class _Along(Primitive):
    kind = Kind.ALONG

    def infer(self, *inputs: Spec, dim: int) -> Spec:
        return inputs[-1].like(dtype=require(inputs[-1].dtype, FLOATS))


class Softmax(_Along):
    """y = e^(x - max x) / Σ e^(x - max x), along `dim`."""

    def compute(self, xp: ArrayModule, x: Array, *, dim: int) -> Array:
        e = xp.exp(x - highest(xp, x, -xp.inf, dim, keepdims=True))
        return e / _sum(xp, e, dim)

    def gradient_x(self, g: Tensor, y: Tensor, dim: int) -> Any:
        return bind(SoftmaxBackward, (g, y), (dim,))


class SoftmaxBackward(_Along):
    """result (grad - Σ grad result)."""

    def compute(self, xp: ArrayModule, grad: Array, result: Array, *, dim: int) -> Array:
        return result * (grad - _sum(xp, grad * result, dim))

    def gradient_grad(self, g: Tensor, result: Tensor, dim: int) -> Any:
        return bind(SoftmaxBackward, (g, result), (dim,))

    def gradient_result(self, g: Tensor, grad: Tensor, result: Tensor, dim: int) -> Tensor:
        return g * (grad - total(grad * result, dim, True)) - grad * total(g * result, dim, True)


class LogSoftmax(_Along):
    """y = x - max x - ln Σ e^(x - max x), along `dim`."""

    def compute(self, xp: ArrayModule, x: Array, *, dim: int) -> Array:
        shifted = x - highest(xp, x, -xp.inf, dim, keepdims=True)
        return shifted - xp.log(_sum(xp, xp.exp(shifted), dim))

    def gradient_x(self, g: Tensor, y: Tensor, dim: int) -> Any:
        return bind(LogSoftmaxBackward, (g, y), (dim,))


class LogSoftmaxBackward(_Along):
    """grad - e^result Σ grad."""

    def compute(self, xp: ArrayModule, grad: Array, result: Array, *, dim: int) -> Array:
        return grad - xp.exp(result) * _sum(xp, grad, dim)

    def gradient_grad(self, g: Tensor, result: Tensor, dim: int) -> Tensor:
        return g - total(g * result.exp(), dim, True)

    def gradient_result(self, g: Tensor, grad: Tensor, result: Tensor, dim: int) -> Tensor:
        return -g * result.exp() * total(grad, dim, True)


def _along(primitive: type[_Along], input: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    return bind(primitive, (in_dtype(input, dtype),), (wrap_dim(dim, input._spec.ndim),))


@operator(DANLU | METHOD | SPECIAL)
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """e^x / Σ e^x along `dim`. With `dtype` the input is converted first."""
    return _along(Softmax, input, dim, dtype)


@operator(DANLU | METHOD | SPECIAL)
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without its overflow and underflow."""
    return _along(LogSoftmax, input, dim, dtype)


def _implied_dim(input: Tensor, stacklevel: int) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(f"softmax was given no dimension and takes {dim}. Write dim={dim}.", stacklevel=stacklevel + 1)
    return dim


@operator(FUNCTIONAL, name="softmax")
def _softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Tensor:
    """e^x / Σ e^x along `dim`. With `dtype` the input is converted first."""
    return _along(Softmax, input, _implied_dim(input, _stacklevel) if dim is None else dim, dtype)


@operator(FUNCTIONAL, name="log_softmax")
def _log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The logarithm of `softmax`, without its overflow and underflow."""
    return _along(LogSoftmax, input, _implied_dim(input, _stacklevel) if dim is None else dim, dtype)


@operator(FUNCTIONAL)
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Tensor:
    """The softmax of -x."""
    return _softmax(-input, dim, _stacklevel + 1, dtype)


@operator(FUNCTIONAL)
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A differentiable sample of the categories, at the temperature `tau`.

    If `hard`, the value is one-hot, and the gradient is that of the soft sample. `eps` is retired.
    """
    if eps != 1e-10:
        warnings.warn("gumbel_softmax: eps is retired and changes nothing.", stacklevel=3)
    soft = softmax((logits - logits.new_empty(logits.shape).exponential_().log()) / tau, dim)
    if not hard:
        return soft
    winner = soft.argmax(dim, keepdim=True)
    return soft.new_zeros(soft.shape).scatter(dim, winner, 1.0) + (soft - soft.detach())


@operator(DANLU | METHOD | SPECIAL)
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """ln Σ e^x over `dim`, without overflow."""
    result, dims = dtypes.floating(input.dtype), reduced_dims(input, dim)
    x = cast(input, dtypes.widened(result))
    if x._spec.numel == 0:
        return cast(total(x.exp(), dims, keepdim).log(), result)
    top = x.detach().real.amax(dims, keepdim=True)
    top = top.masked_fill(top.isinf(), 0)
    return cast(total((x - top).exp(), dims, keepdim).log() + (top if keepdim else top.squeeze(dims)), result)
