"""The losses of a classifier: negative log-likelihood and cross-entropy.

With class weights w and smoothing s, a row with the label t has the loss -Σ_c a_c ln p_c, where
a_c = w_c ((1 - s) [c = t] + s / classes). The mean divides by the sum of w_t over the rows that are not ignored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.modes import local
from danlu._core.primitive import FLOATS, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.loss_reduction import chosen_reduction, reduced
from danlu._ops.registry import FUNCTIONAL, operator
from danlu._ops.softmax import LogSoftmax, LogSoftmaxBackward, log_softmax


class Options(NamedTuple):
    ignore_index: int
    smoothing: float
    reduction: str


def _shares(xp: ArrayModule, target: Array, weight: Array | None, classes: int, options: Options) -> Array:
    """The coefficients a, of shape (rows, classes), already divided for a mean."""
    counted = target != options.ignore_index
    labels = target[counted]
    if (wrong := labels[(labels < 0) | (labels >= classes)]).size:
        raise IndexError(
            f"Target {wrong[0]} is out of bounds for {classes} classes. A label must lie in [0, {classes}), or equal "
            f"ignore_index ({options.ignore_index})."
        )
    weight = xp.ones(classes) if weight is None else weight.astype(xp.float64)
    own = xp.arange(classes) == target[:, None]
    shares = weight * ((1 - options.smoothing) * own + options.smoothing / max(classes, 1))
    reached = counted[:, None] & (own | bool(options.smoothing))  # elsewhere even a weight of NaN leaves 0
    return xp.where(reached, shares / weight[labels].sum() if options.reduction == "mean" else shares, 0)


def _check_weight(weight: Spec | None, classes: int) -> None:
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(
            f"the weight has the shape {weight.shape}, but there are {classes} classes, and each needs one."
        )


class NllLoss(Primitive):
    """The loss of (rows, classes) log-probabilities."""

    def infer(self, x: Spec, target: Spec, weight: Spec | None, *, options: Options) -> Any:
        require(x.dtype, FLOATS)
        if target.dtype not in (dtypes.int64, dtypes.uint8):
            raise RuntimeError(f"class labels must be torch.int64, not {target.dtype}. Convert them with .long().")
        if target.shape != x.shape[:1]:
            raise ValueError(f"the input has a batch size of {x.shape[0]}, but the target has {target.numel} labels.")
        _check_weight(weight, x.shape[1])
        if weight is not None and weight.dtype is not x.dtype:
            raise RuntimeError(f"the input is {x.dtype}, but the weight is {weight.dtype}. Convert one with .to().")
        return x.like(target.shape if options.reduction == "none" else ())

    def operand_dtypes(self, *inputs: Any, **params: Any) -> Sequence[dtypes.dtype | None]:
        return None, dtypes.int64, None

    def compute(self, xp: ArrayModule, x: Array, target: Array, weight: Array | None, *, options: Options) -> Any:
        shares = _shares(xp, target, weight, x.shape[1], options)
        losses = -xp.where(shares == 0, 0, shares * x).sum(1)
        if options.reduction == "mean" and (target == options.ignore_index).all():
            return xp.nan
        return losses if options.reduction == "none" else losses.sum()

    def gradient_x(self, g: Tensor, target: Tensor, weight: Tensor | None, x_spec: Spec, options: Options) -> Any:
        return bind(NllLossBackward, (g, target, weight), (x_spec.shape[1], options))


class NllLossBackward(Primitive):
    """-grad a: the adjoint of `NllLoss`, which is linear."""

    operand_dtypes = NllLoss.operand_dtypes

    def infer(self, grad: Spec, target: Spec, weight: Spec | None, *, classes: int, options: Options) -> Spec:
        return grad.like((target.numel, classes))

    def compute(
        self, xp: ArrayModule, grad: Array, target: Array, weight: Array | None, *, classes: int, options: Options
    ) -> Array:
        shares = _shares(xp, target, weight, classes, options)
        return xp.where(shares == 0, 0, -grad.reshape(-1, 1) * shares)

    def gradient_grad(self, g: Tensor, target: Tensor, weight: Tensor | None, options: Options) -> Any:
        return bind(NllLoss, (g, target, weight), (options,))


class CrossEntropy(NllLoss):
    """The loss of (rows, classes) logits, and their log-probabilities, which backward needs."""

    node_name = "NllLossBackward0"

    def infer(self, x: Spec, target: Spec, weight: Spec | None, *, options: Options) -> Any:
        return super().infer(x, target, weight, options=options), x.like()

    def compute(self, xp: ArrayModule, x: Array, target: Array, weight: Array | None, *, options: Options) -> Any:
        log_probabilities = LogSoftmax().compute(xp, x, dim=1)
        return super().compute(xp, log_probabilities, target, weight, options=options), log_probabilities

    def gradient_x(  # type: ignore[override]
        self, gs: Sequence[Tensor | None], y1: Tensor, target: Tensor, weight: Tensor | None, options: Options
    ) -> Any:
        of_loss, of_logarithms = gs
        if of_logarithms is None and not local.mode.grad:
            return bind(CrossEntropyBackward, (of_loss, target, weight, y1), (options,))
        if of_loss is not None:  # for higher derivatives, in two differentiable steps
            through_loss = bind(NllLossBackward, (of_loss, target, weight), (y1.shape[1], options))
            of_logarithms = through_loss if of_logarithms is None else of_logarithms + through_loss
        return bind(LogSoftmaxBackward, (of_logarithms, y1), (1,))


class CrossEntropyBackward(Primitive):
    """grad (p Σ a - a), in one pass."""

    def infer(self, grad: Spec, target: Spec, weight: Spec | None, logarithms: Spec, *, options: Options) -> Spec:
        return logarithms.like()

    def operand_dtypes(self, *inputs: Any, **params: Any) -> Sequence[dtypes.dtype | None]:
        return None, dtypes.int64, None, None

    def compute(
        self, xp: ArrayModule, grad: Array, target: Array, weight: Array | None, logarithms: Array, *, options: Options
    ) -> Array:
        of_logarithms = NllLossBackward().compute(
            xp, grad, target, weight, classes=logarithms.shape[1], options=options
        )
        return LogSoftmaxBackward().compute(xp, of_logarithms, logarithms, dim=1)


def _of_labels(
    primitive: type[NllLoss], input: Tensor, target: Tensor, weight: Tensor | None, options: Options
) -> Tensor:
    """Brings (classes,) and (batch, classes, ...) inputs to rows, and the rows' losses back to the target's shape."""
    if weight is not None and weight.requires_grad and local.mode.grad:
        raise RuntimeError("the loss is not differentiable in the class weights. Pass weight.detach().")
    shape, labels = input._spec.shape, target._spec.shape
    if len(shape) == 2 and len(labels) == 1:
        result = bind(primitive, (input, target, weight), (options,))
        return result[0] if primitive is CrossEntropy else result
    expected = shape[:1] + shape[2:] if len(shape) > 1 else ()
    if not shape or (labels != expected and (len(shape), labels) != (1, (1,))):
        fault = ValueError if len(shape) < 2 or labels[:1] != shape[:1] else RuntimeError
        raise fault(
            f"an input of shape {shape} takes labels of shape {expected}, but the target's shape is {labels}. "
            "The input is (classes,) or (batch, classes, ...), and the labels have all its dimensions but the classes."
        )
    rows = input.movedim(1, -1).flatten(0, -2) if expected else input.unsqueeze(0)
    loss = _of_labels(primitive, rows, target.flatten(), weight, options)
    return loss.view(expected) if options.reduction == "none" else loss


def _of_probabilities(input: Tensor, target: Tensor, weight: Tensor | None, options: Options) -> Tensor:
    if not target.dtype.is_floating_point:
        raise RuntimeError(f"a target of the input's shape holds probabilities, and cannot be {target.dtype}.")
    if options.ignore_index >= 0:
        raise RuntimeError(
            f"ignore_index={options.ignore_index} needs class labels, but the target holds probabilities."
        )
    if input.ndim == 0:
        raise RuntimeError("the input needs a dimension of classes, but has none.")
    dim = min(1, input.ndim - 1)
    classes = input.shape[dim]
    if options.smoothing:
        target = target * (1 - options.smoothing) + options.smoothing / classes
    terms = log_softmax(input, dim) * target
    if weight is not None:
        _check_weight(weight._spec, classes)
        terms = terms * weight.reshape(classes, *[1] * (input.ndim - 1 - dim))
    return reduced(-terms.sum(dim), options.reduction)


@operator(FUNCTIONAL)
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each label. The input is (classes,) or (batch, classes, ...)."""
    options = Options(ignore_index, 0.0, chosen_reduction(size_average, reduce, reduction))
    return _of_labels(NllLoss, input, target, weight, options)


@operator(FUNCTIONAL)
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of logits, (classes,) or (batch, classes, ...), with labels or with probabilities."""
    if label_smoothing > 1:
        raise RuntimeError(f"label_smoothing is a share of at most 1, not {label_smoothing}.")
    smoothing = float(label_smoothing) if label_smoothing > 0 else 0.0
    options = Options(ignore_index, smoothing, chosen_reduction(size_average, reduce, reduction))
    if target._spec.shape == input._spec.shape:
        return _of_probabilities(input, target, weight, options)
    return _of_labels(CrossEntropy, input, target, weight, options)
