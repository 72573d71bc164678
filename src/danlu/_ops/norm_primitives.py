"""y = (x - mean) rstd weight + bias, where rstd = (variance + eps)^-1/2. The norms differ in what they average over."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind_several
from danlu._core.geometry import Shape
from danlu._core.modes import local
from danlu._core.primitive import FLOATS, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.families import keeping_channels_last
from danlu._ops.operands import Values


class Scheme(NamedTuple):
    """Which elements share their statistics. "frozen" is batch norm on its running statistics."""

    kind: Literal["layer", "rms", "batch", "frozen", "group"]
    eps: float
    trailing: Shape = ()  # the sizes that layer and RMS norm average over
    groups: int = 0

    def grouped(self, shape: Sequence[int]) -> Shape:
        """`shape` as (averaged, kept, averaged)."""
        if self.trailing:
            return 1, math.prod(shape[: -len(self.trailing)]), math.prod(self.trailing)
        if self.groups:
            return 1, shape[0] * self.groups, math.prod(shape[1:]) // self.groups
        return shape[0], shape[1], math.prod(shape[2:])

    def weighted(self, shape: Sequence[int]) -> Shape:
        """`shape` as (sharing a weight, with a weight each, sharing a weight)."""
        return (*self.grouped(shape)[1:], 1) if self.trailing else (shape[0], shape[1], math.prod(shape[2:]))

    def weight_shape(self, shape: Shape) -> Shape:
        return self.trailing or (shape[1],)

    def statistics_shape(self, shape: Shape) -> Shape:
        if self.trailing:
            return shape[: -len(self.trailing)] + (1,) * len(self.trailing)
        return (shape[0], self.groups) if self.groups else (shape[1],)


def _average(values: Values) -> Values:
    return values.sum(axis=(0, 2), keepdims=True) / (values.shape[0] * values.shape[2])


def _column(values: Values) -> Values:
    return values.reshape(1, math.prod(values.shape), 1)


def _moments(x: Values, scheme: Scheme) -> tuple[Values, Values]:
    """The mean and the variance, as columns. RMS norm measures from zero."""
    x = x.reshape(scheme.grouped(x.shape))
    mean = 0.0 if scheme.kind == "rms" else _average(x)
    return mean, _average((x - mean) ** 2)


def _standardized(x: Values, mean: Values, rstd: Values, scheme: Scheme) -> Values:
    return (x.reshape(scheme.grouped(x.shape)) - mean) * rstd


def _gradients(dy: Values, x: Values, weight: Values, mean: Values, rstd: Values, scheme: Scheme) -> tuple[Any, ...]:
    """With z = (x - mean) rstd and h = dy weight: dx = rstd (h - mean(h) - z mean(h z))."""
    z, dy = _standardized(x, mean, rstd, scheme), dy.reshape(scheme.weighted(x.shape))
    dx = h = (dy if weight is None else dy * _column(weight)).reshape(z.shape)
    if scheme.kind != "frozen":
        dx = dx - z * _average(h * z)
    if scheme.kind not in ("frozen", "rms"):
        dx = dx - _average(h)
    shape = scheme.weight_shape(x.shape)
    dweight, dbias = (dy * z.reshape(dy.shape)).sum(axis=(0, 2)), dy.sum(axis=(0, 2))
    return (dx * rstd).reshape(x.shape), dweight.reshape(shape), dbias.reshape(shape)


def _laid_out_like(x: Spec, scheme: Scheme) -> Spec:
    """Batch and group norm keep images and volumes channels-last."""
    return x.like() if scheme.trailing else keeping_channels_last(x.like(), x)


def _checked(x: Spec, scheme: Scheme, **parameters: Spec | None) -> tuple[Spec, Spec, Spec]:
    """The specs of y, the mean and rstd."""
    wide = dtypes.widened(require(x.dtype, FLOATS))
    shape = scheme.weight_shape(x.shape)
    for name, spec in parameters.items():
        if spec is not None and spec.shape != shape:
            raise RuntimeError(f"for the input {x.shape}, {name} must have the shape {shape}, but has {spec.shape}.")
        if spec is not None and spec.dtype not in (x.dtype, wide) and scheme.kind != "rms":
            raise RuntimeError(f"the input is {x.dtype}, but {name} is {spec.dtype}. Convert one with .to(dtype).")
    statistics = x.like(scheme.statistics_shape(x.shape), wide)
    return _laid_out_like(x, scheme), statistics, statistics


def _require_channels(x: Spec) -> None:
    if x.ndim < 2:
        raise RuntimeError(f"the input must be (batch, channels, ...), but its shape is {x.shape}.")


class Norm(Primitive):
    """Gives y, the mean and rstd. The last two are constants to autograd, and float32 for 16-bit inputs."""

    def compute(self, xp: ArrayModule, x: Array, weight: Array, bias: Array, *, scheme: Scheme) -> Any:
        return self.affine(xp, x, weight, bias, *_moments(x.astype(xp.float64), scheme), scheme)

    def affine(
        self, xp: ArrayModule, x: Array, weight: Array, bias: Array, mean: Array, variance: Array, scheme: Scheme
    ) -> Any:
        mean, rstd = mean + xp.zeros_like(variance), 1 / xp.sqrt(variance + scheme.eps)
        y = _standardized(x, mean, rstd, scheme).reshape(scheme.weighted(x.shape))
        y = y if weight is None else y * _column(weight)
        y = y if bias is None else y + _column(bias)
        shape = scheme.statistics_shape(x.shape)
        return y.reshape(x.shape), mean.reshape(shape), rstd.reshape(shape)

    def gradient(
        self, g: Tensor, x: Tensor, weight: Tensor | None, y1: Tensor, y2: Tensor, scheme: Scheme, needs: Sequence[bool]
    ) -> Any:
        if not local.mode.grad:
            gradients = bind_several(NormGradient, (g, x, weight, y1, y2), (scheme,))
        else:  # A higher derivative must see how the statistics depend on x.
            x, mean, rstd = x.to(y1.dtype), _column(y1), _column(y2)
            if scheme.kind != "frozen":
                mean, variance = _moments(x, scheme)
                rstd = (variance + scheme.eps).rsqrt()
            gradients = _gradients(g.to(y1.dtype), x, weight, mean, rstd, scheme)
        return [gradients[position] if needed else None for position, needed in enumerate(needs)]


class LayerNorm(Norm):
    """Layer and RMS norm: statistics over the trailing dimensions, and a weight for each position in them."""

    node_name = "NativeLayerNormBackward0"

    def infer(self, x: Spec, weight: Spec | None, bias: Spec | None, *, scheme: Scheme) -> tuple[Spec, ...]:
        if not scheme.trailing or x.shape[-len(scheme.trailing) :] != scheme.trailing:
            raise RuntimeError(
                f"normalized_shape {scheme.trailing} must be one or more of the last sizes of the input {x.shape}."
            )
        return _checked(x, scheme, weight=weight, bias=bias)


class GroupNorm(Norm):
    """Statistics for each group of channels of each sample, and a weight for each channel."""

    node_name = "NativeGroupNormBackward0"

    def infer(self, x: Spec, weight: Spec | None, bias: Spec | None, *, scheme: Scheme) -> tuple[Spec, ...]:
        _require_channels(x)
        if scheme.groups < 1 or x.shape[1] % scheme.groups != 0:
            raise RuntimeError(
                f"the {x.shape[1]} channels of the input {x.shape} do not divide into {scheme.groups} groups."
            )
        return _checked(x, scheme, weight=weight, bias=bias)


class BatchNorm(Norm):
    """Statistics and a weight for each channel. Unless they are frozen, the running statistics move towards the
    batch's mean and unbiased variance by the share `momentum`."""

    node_name = "NativeBatchNormBackward0"
    writes = ("running_mean", "running_var")
    only_tracks = True

    def infer(
        self,
        x: Spec,
        weight: Spec | None,
        bias: Spec | None,
        running_mean: Spec | None,
        running_var: Spec | None,
        momentum: Spec,
        *,
        scheme: Scheme,
    ) -> tuple[Spec, ...]:
        _require_channels(x)
        if (running_mean is None) != (running_var is None):
            raise ValueError("give both running_mean and running_var, or neither.")
        if scheme.kind == "frozen" and running_mean is None:
            raise RuntimeError(
                "evaluation needs running_mean and running_var. Pass them, or use the batch's statistics."
            )
        if scheme.kind == "batch" and x.shape[0] * math.prod(x.shape[2:]) == 1:
            raise ValueError(
                f"training needs more than 1 value per channel, but the input is {x.shape}. Call .eval() to predict, "
                "or drop a last batch of one sample with drop_last=True."
            )
        if scheme.eps < 0 or (scheme.eps == 0 and scheme.kind == "batch"):
            raise ValueError(f"eps must be positive, not {scheme.eps}.")
        return _checked(x, scheme, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)

    def written(self, *inputs: Any, **params: Any) -> Sequence[int]:
        return () if params["scheme"].kind == "frozen" else super().written(*inputs, **params)

    def compute(  # type: ignore[override]
        self,
        xp: ArrayModule,
        x: Array,
        weight: Array,
        bias: Array,
        running_mean: Array,
        running_var: Array,
        momentum: float,
        *,
        scheme: Scheme,
    ) -> Any:
        if scheme.kind == "frozen":
            return self.affine(xp, x, weight, bias, _column(running_mean), _column(running_var), scheme)
        mean, variance = _moments(x.astype(xp.float64), scheme)
        if running_mean is not None and x.size:
            count = x.size // x.shape[1]
            running_mean[:] = (1 - momentum) * running_mean + momentum * mean.ravel()
            running_var[:] = (1 - momentum) * running_var + momentum * variance.ravel() * (count / (count - 1))
        return self.affine(xp, x, weight, bias, mean, variance, scheme)


class NormGradient(Primitive):
    """The first derivatives of any norm: dx, dweight and dbias."""

    def infer(
        self, dy: Spec, x: Spec, weight: Spec | None, mean: Spec, rstd: Spec, *, scheme: Scheme
    ) -> tuple[Spec, ...]:
        parameter = mean.like(scheme.weight_shape(x.shape))
        return _laid_out_like(x, scheme), parameter, parameter

    def compute(
        self, xp: ArrayModule, dy: Array, x: Array, weight: Array, mean: Array, rstd: Array, *, scheme: Scheme
    ) -> Any:
        return _gradients(dy.astype(xp.float64), x, weight, _column(mean), _column(rstd), scheme)
