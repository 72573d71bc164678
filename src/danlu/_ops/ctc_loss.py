"""Connectionist temporal classification (Graves et al., 2006).

The states of a sample are its labels with a blank before, between and after them. A path moves through them in time:
it stays, steps to the next state, or skips a blank between two different labels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule, highest
from danlu._core.dispatch import bind, bind_several
from danlu._core.primitive import FLOATS, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.from_data import as_tensor
from danlu._ops.loss_reduction import chosen_reduction, reduced
from danlu._ops.padding import constant_pad_nd
from danlu._ops.registry import FUNCTIONAL, operator
from danlu._ops.selection import where

Lengths = Tensor | Sequence[int] | int


def _states(xp: ArrayModule, labels: Array, counts: Array, blank: int, classes: int) -> Array:
    """The class of each state, (N, 2 S + 1). Those past a sample's end are blanks."""
    states = xp.full((len(labels), 2 * labels.shape[1] + 1), blank)
    states[:, 1::2] = xp.where(xp.arange(labels.shape[1]) < counts[:, None], labels, blank)
    if (foreign := (states < 0) | (states >= classes)).any():
        raise RuntimeError(f"a target is {states[foreign][0]}, but there are {classes} classes.")
    return states


def _arrivals(xp: ArrayModule, emitted: Array, states: Array) -> Array:
    """The log-probability of arriving in each state at each time, before emitting there: (T + 1, N, states)."""
    skip = xp.where(states[:, 2:] != states[:, :-2], 0, -xp.inf).astype(emitted.dtype)
    arrivals = xp.full((len(emitted) + 1, *states.shape), -xp.inf, emitted.dtype)
    arrivals[0, :, :2] = 0
    ways = xp.full((3, *states.shape), -xp.inf, emitted.dtype)  # by staying, stepping and skipping
    for time, emission in enumerate(emitted):
        ways[0] = alpha = arrivals[time] + emission
        ways[1, :, 1:], ways[2, :, 2:] = alpha[:, :-1], alpha[:, :-2] + skip
        peak = highest(xp, ways, xp.finfo(ways.dtype).min, 0)
        arrivals[time + 1] = xp.log(xp.exp(ways - peak).sum(0)) + peak
    return arrivals


class CtcLoss(Primitive):
    """Minus the log-probability of all paths, for each sample; and the arrivals, for the gradient."""

    def infer(self, x: Spec, labels: Spec, frames: Spec, counts: Spec, *, blank: int) -> tuple[Spec, Spec]:
        times, samples, _ = x.shape
        wide = dtypes.widened(require(x.dtype, FLOATS))
        return x.like((samples,)), x.like((times + 1, samples, 2 * labels.shape[1] + 1), wide)

    def compute(self, xp: ArrayModule, x: Array, labels: Array, frames: Array, counts: Array, *, blank: int) -> Any:
        states = _states(xp, labels, counts, blank, x.shape[2])
        arrivals = _arrivals(xp, xp.take_along_axis(x, states[None], 2), states)
        # A path may end on the last label or the last blank: exactly those would arrive at that blank next.
        ends = arrivals[frames, xp.arange(len(states)), 2 * counts]
        return -ends, arrivals

    def gradient_x(
        self, g: Tensor, x: Tensor, labels: Tensor, frames: Tensor, counts: Tensor, y: Tensor, y1: Tensor, blank: int
    ) -> Any:
        slope = bind(CtcSlope, (x, labels, frames, counts, y, y1), (blank,))
        return where(g.unsqueeze(1) == 0, 0, slope * g.unsqueeze(1))  # an infinite loss that was zeroed leaves no NaN


class CtcSlope(Primitive):
    """exp(x) minus the share of the paths that emit each class at each time.

    As in PyTorch, this is the gradient by the logits under a log-softmax, which that softmax then passes on unchanged.
    """

    def infer(self, x: Spec, *others: Spec, blank: int) -> Spec:
        return x.like()

    def compute(self, xp: ArrayModule, x: Array, *others: Array, blank: int) -> Array:
        labels, frames, counts, loss, arrivals = others
        states = _states(xp, labels, counts, blank, x.shape[2])
        time, sample, state = xp.ix_(xp.arange(len(x)), xp.arange(len(states)), xp.arange(states.shape[1]))
        emitted = x[time, sample, states]
        # The backward recursion is the forward one on each sample turned round, in time and in its states.
        back_time, back_state = frames[sample] - 1 - time, 2 * counts[sample] - state
        turned = (xp.maximum(back_time, 0), sample, xp.maximum(back_state, 0))
        departures = _arrivals(xp, emitted[turned], states[turned[1:]][0])[turned]
        shares = xp.exp(arrivals[:-1] + emitted + departures + loss[sample])
        slope = xp.exp(x)
        xp.subtract.at(slope, (time, sample, states), xp.where(back_state >= 0, shares, 0))
        return xp.where(back_time >= 0, slope, 0)

    def gradient_x(self, g: Tensor) -> Tensor:
        raise NotImplementedError("ctc_loss: the second derivative is not implemented.")


def _lengths(lengths: Lengths, name: str, samples: int, most: int) -> Tensor:
    vector = as_tensor(lengths).reshape(-1)
    if vector.dtype._category is not dtypes.Category.INTEGER or len(vector) != samples:
        raise RuntimeError(f"{name} must hold {samples} integers, not {len(vector)} of {vector.dtype}.")
    if ((vector < 0) | (vector > most)).any():
        raise RuntimeError(f"{name} must lie from 0 to {most}, but is {vector.tolist()}.")
    return vector.to(dtypes.int64, copy=True)  # the gradient keeps it, and the caller may reuse their own


def _labels(targets: Tensor, counts: Tensor) -> Tensor:
    """The targets as rows, (N, S)."""
    longest = max(counts.tolist())
    if targets.ndim == 2 and len(targets) == len(counts):
        return targets[:, :longest].long()
    if targets.ndim != 1 or len(targets) != counts.sum():
        raise RuntimeError(
            f"the targets must be {len(counts)} rows, or one vector of all {int(counts.sum())} labels, "
            f"but their shape is {tuple(targets.shape)}."
        )
    return constant_pad_nd(targets.long(), (0, longest)).unfold(0, longest, 1)[counts.cumsum(0) - counts]


@operator(FUNCTIONAL)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability that frames (T, N, C) or (T, C) spell the targets, over all alignments.

    The targets are padded rows (N, S) or one vector of all labels. "mean" first divides by each target's length.
    """
    reduction = chosen_reduction(None, None, reduction)
    if log_probs.ndim not in (2, 3) or not log_probs.numel() or not 0 <= blank < log_probs.shape[-1]:
        raise RuntimeError(
            f"expected filled frames (T, N, C) or (T, C) with the blank among the C classes, "
            f"but the shape is {tuple(log_probs.shape)} and the blank {blank}."
        )
    x = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    frames = _lengths(input_lengths, "input_lengths", x.shape[1], x.shape[0])
    counts = _lengths(target_lengths, "target_lengths", x.shape[1], targets.size(-1))
    if x.is_cuda:  # these three may stay on the CPU
        targets, frames, counts = (part.to(x.device) for part in (targets, frames, counts))
    losses = bind_several(CtcLoss, (x, _labels(targets, counts), frames, counts), (blank,))[0]
    if zero_infinity:
        losses = where(losses.isposinf(), 0, losses)
    if reduction == "mean":
        losses = losses / counts.clamp_min(1).to(losses.device)
    return reduced(losses if log_probs.ndim == 3 else losses.squeeze(0), reduction)
