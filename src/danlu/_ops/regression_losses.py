"""Losses on the difference between a prediction and a target of the same shape."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import FLOATS, Elementwise, Primitive, require
from danlu._core.spec import Spec, result_dtype
from danlu._core.tensor import Tensor
from danlu._ops.distances import floored
from danlu._ops.families import apply
from danlu._ops.loss_reduction import chosen_reduction, reduced
from danlu._ops.registry import FUNCTIONAL, operator
from danlu._ops.selection import where
from danlu._ops.value_checks import checked
from danlu._ops.views import broadcast_tensors


class _Error(Primitive):
    """A function of x - target, reduced. Further inputs are numbers."""

    def infer(self, x: Spec, target: Spec, *settings: Spec, reduction: str) -> Spec:
        return x.like(x.shape if reduction == "none" else (), require(result_dtype(x, target), FLOATS))

    def operand_dtypes(self, x: Spec, target: Spec, *settings: Spec, reduction: str) -> Sequence[dtypes.dtype | None]:
        return [result_dtype(x, target)] * (2 + len(settings))

    @staticmethod
    def share(count: int, reduction: str) -> float:
        """What each of `count` terms weighs."""
        return 1 / max(count, 1) if reduction == "mean" else 1

    @staticmethod
    def combined(terms: Array, reduction: str) -> Array:
        return terms if reduction == "none" else terms.sum() / (terms.size if reduction == "mean" else 1)


class ScaledDifference(Elementwise):
    """y = (a - b) c factor, where `factor` is a number."""

    accepts = FLOATS

    def compute(self, xp: ArrayModule, a: Array, b: Array, c: Array, factor: Array) -> Array:
        return (a - b) * (c * factor)

    def gradient_a(self, g: Tensor, c: Tensor, factor: float) -> Tensor:
        return g * (c * factor)

    def gradient_b(self, g: Tensor, c: Tensor, factor: float) -> Tensor:
        return g * (c * -factor)

    def gradient_c(self, g: Tensor, a: Tensor, b: Tensor, factor: float) -> Tensor:
        return bind(ScaledDifference, (a, b, g, factor))


class MseLoss(_Error):
    """(x - target)^2, reduced."""

    def compute(self, xp: ArrayModule, x: Array, target: Array, *, reduction: str) -> Array:
        return self.combined(xp.square(x - target), reduction)

    def gradient_x(self, g: Tensor, x: Tensor, target: Tensor, reduction: str) -> Tensor:
        return bind(ScaledDifference, (x, target, g, 2.0 * self.share(x.numel(), reduction)))

    def gradient_target(self, g: Tensor, x: Tensor, target: Tensor, reduction: str) -> Tensor:
        return self.gradient_x(g, target, x, reduction)


class HuberLoss(_Error):
    """scale n (e - n / 2), reduced, where e = |x - target| and n = min(e, delta)."""

    def compute(self, xp: ArrayModule, x: Array, target: Array, delta: Array, scale: Array, *, reduction: str) -> Array:
        error = xp.abs(x - target)
        near = xp.minimum(error, delta)
        return self.combined(scale * near * (error - near / 2), reduction)

    def gradient_x(self, g: Tensor, x: Tensor, target: Tensor, delta: float, scale: float, reduction: str) -> Tensor:
        return (x - target).clamp(-delta, delta) * (g * (scale * self.share(x.numel(), reduction)))

    def gradient_target(
        self, g: Tensor, x: Tensor, target: Tensor, delta: float, scale: float, reduction: str
    ) -> Tensor:
        return self.gradient_x(g, target, x, delta, scale, reduction)


class SmoothL1Loss(HuberLoss):
    """`HuberLoss` with scale = 1 / delta."""


def _paired(input: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    if input._spec.shape == target._spec.shape:
        return input, target
    warnings.warn(
        f"the input has the shape {tuple(input.shape)} and the target {tuple(target.shape)}. They are broadcast, "
        "which is rarely what is meant: give both the same shape.",
        stacklevel=4,
    )
    return broadcast_tensors(input, target)


def _weighted(terms: Tensor, weight: Tensor, reduction: str) -> Tensor:
    """The reduced weighted terms. A mean divides by the sum of the weights."""
    if weight.shape != terms.shape:
        raise ValueError(f"the weight has the shape {tuple(weight.shape)}, but the input {tuple(terms.shape)}.")
    terms = terms * weight
    return terms.sum() / weight.sum() if reduction == "mean" else reduced(terms, reduction)


@operator(FUNCTIONAL)
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    reduction, pair = chosen_reduction(size_average, reduce, reduction), _paired(input, target)
    if weight is None:
        return apply(MseLoss, pair, None, (reduction,))
    return _weighted((pair[0] - pair[1]).square(), weight, reduction)


@operator(FUNCTIONAL)
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    reduction, (x, y) = chosen_reduction(size_average, reduce, reduction), _paired(input, target)
    terms = (x - y).abs()
    return reduced(terms, reduction) if weight is None else _weighted(terms, weight, reduction)


@operator(FUNCTIONAL)
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """For an error e: e^2 / (2 beta) where |e| < beta, and |e| - beta / 2 elsewhere."""
    if beta < 0:
        raise RuntimeError(f"beta cannot be negative, but is {beta}.")
    reduction, (x, y) = chosen_reduction(size_average, reduce, reduction), _paired(input, target)
    return (
        apply(SmoothL1Loss, (x, y, beta, 1 / beta), None, (reduction,)) if beta else reduced((x - y).abs(), reduction)
    )


@operator(FUNCTIONAL)
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """For an error e: e^2 / 2 where |e| < delta, and delta (|e| - delta / 2) elsewhere."""
    if delta <= 0:
        raise RuntimeError(f"delta must be positive, but is {delta}.")
    reduction, (x, y) = chosen_reduction(None, None, reduction), _paired(input, target)
    if weight is None:
        return apply(HuberLoss, (x, y, delta, 1), None, (reduction,))
    return reduced(_weighted(apply(HuberLoss, (x, y, delta, 1), None, ("none",)), weight, "none"), reduction)


@operator(FUNCTIONAL)
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of counts under a Poisson rate. `full` adds log(target!) by Stirling's formula."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    terms = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        n = where(target > 1, target, 1)
        terms = terms + where(target > 1, n * n.log() - n + 0.5 * (2 * math.pi * n).log(), 0)
    return reduced(terms, reduction)


def _variances(var: Tensor | float, input: Tensor) -> Tensor:
    variances = var if isinstance(var, Tensor) else input.new_full(input.shape, var)
    if variances.shape == input.shape[:-1] and input.ndim:
        variances = variances.unsqueeze(-1)
    differing = [a for a, b in zip(variances.shape, input.shape, strict=False) if a != b]
    if variances.ndim != input.ndim or differing not in ([], [1]):
        raise ValueError(
            f"var has the shape {tuple(variances.shape)}. It must be {tuple(input.shape)}, "
            "or that with one size of 1 or without the last dimension."
        )
    return checked(variances, ~(variances < 0), ValueError, "var cannot be negative")


@operator(FUNCTIONAL)
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """The negative log-likelihood of targets under normal distributions. `full` adds the constant log(2 pi) / 2."""
    reduction, variances = chosen_reduction(None, None, reduction), floored(_variances(var, input), eps)
    terms = 0.5 * (variances.log() + (input - target).square() / variances)
    return reduced(terms + 0.5 * math.log(2 * math.pi) if full else terms, reduction)
