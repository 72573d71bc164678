"""Losses between probabilities: binary cross-entropy and the Kullback-Leibler divergence."""

from __future__ import annotations

import warnings

from danlu._core import geometry
from danlu._core.arrays import Array, ArrayModule
from danlu._core.primitive import FLOATS, Elementwise, require
from danlu._core.tensor import Tensor
from danlu._ops.activations import logsigmoid
from danlu._ops.families import apply
from danlu._ops.loss_reduction import chosen_reduction, reduced
from danlu._ops.registry import FUNCTIONAL, operator

_LEAST_LOG = -100
_LEAST_VARIANCE = 1e-12


class BinaryCrossEntropy(Elementwise):
    """y = -t log p - (1 - t) log(1 - p), where a logarithm is at least -100."""

    accepts = FLOATS

    def compute(self, xp: ArrayModule, p: Array, t: Array) -> Array:
        for name, values in (("input", p), ("target", t)):
            if not (inside := (values >= 0) & (values <= 1)).all():
                raise RuntimeError(
                    f"the {name} must hold probabilities from 0 to 1, but holds {values[~inside][0]}. "
                    "For logits, use binary_cross_entropy_with_logits."
                )
        return (t - 1) * xp.maximum(xp.log1p(-p), _LEAST_LOG) - t * xp.maximum(xp.log(p), _LEAST_LOG)

    def gradient_p(self, g: Tensor, p: Tensor, t: Tensor) -> Tensor:
        return g * (p - t) / (p * (1 - p)).clamp_min(_LEAST_VARIANCE)

    def gradient_t(self, g: Tensor, p: Tensor) -> Tensor:
        return g * ((-p).log1p() - p.log())


def _check_shapes(input: Tensor, target: Tensor, **weights: Tensor | None) -> None:
    if input.shape != target.shape:
        raise ValueError(
            f"the input has the shape {tuple(input.shape)} and the target {tuple(target.shape)}; they must be equal."
        )
    for name, weight in weights.items():
        if weight is not None and not geometry.expands_to(weight.shape, input.shape):
            raise RuntimeError(f"{name} of shape {tuple(weight.shape)} does not broadcast to {tuple(input.shape)}.")


@operator(FUNCTIONAL)
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy between the probabilities `target` and `input` of independent events."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_shapes(input, target, weight=weight)
    terms = apply(BinaryCrossEntropy, (input, target), None)
    return reduced(terms if weight is None else terms * weight, reduction)


@operator(FUNCTIONAL)
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), free of overflow. `pos_weight` scales the term of the positives."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_shapes(input, target, weight=weight, pos_weight=pos_weight)
    log_p = logsigmoid(input)
    terms = (1 - target) * input - (log_p if pos_weight is None else log_p * (1 + (pos_weight - 1) * target))
    return reduced(terms if weight is None else terms * weight, reduction)


@operator(FUNCTIONAL)
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """log(1 + exp(-target input)), for targets of 1 and -1."""
    return reduced(-logsigmoid(input * target), chosen_reduction(size_average, reduce, reduction))


@operator(FUNCTIONAL)
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Binary cross-entropy on logits, averaged over the classes in the last dimension."""
    terms = (1 - target) * input - logsigmoid(input)
    terms = terms if weight is None else terms * weight
    return reduced(terms.mean(-1), chosen_reduction(size_average, reduce, reduction))


@operator(FUNCTIONAL)
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target (log target - input), for log-probabilities `input`. "batchmean" divides the sum by the batch size."""
    by_batch = reduction == "batchmean" and size_average is None and reduce is None
    chosen = chosen_reduction(size_average, reduce, "sum" if reduction == "batchmean" else reduction)
    if chosen == reduction == "mean":
        warnings.warn("kl_div: 'mean' divides by all elements. The divergence is reduction='batchmean'.", stacklevel=3)
    require(input.dtype, FLOATS)
    terms = target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    loss = reduced(terms, chosen)
    return loss / input.shape[0] if by_batch and input.ndim else loss
