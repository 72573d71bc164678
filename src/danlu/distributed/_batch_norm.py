"""Batch normalisation by the statistics of all ranks' batches: one small sum each way."""

from __future__ import annotations

from typing import Any

import danlu
from danlu._core import dtypes
from danlu._core.dispatch import bind_several
from danlu._core.tensor import Tensor
from danlu._ops.norm_primitives import NormGradient, Scheme
from danlu._ops.normalization import batch_norm
from danlu._ops.value_checks import checked
from danlu.autograd.function import Function, once_differentiable
from danlu.distributed._groups import ProcessGroup
from danlu.distributed._operands import sum_over


def _moments(x: Tensor, group: ProcessGroup) -> tuple[Tensor, Tensor, Tensor]:
    """The count, mean and variance of each channel. Ranks add up their n, Σx and Σx² in float64."""
    if x.numel():
        variance, mean = danlu.var_mean(x.to(dtypes.widened(x.dtype)), [0, *range(2, x.ndim)], correction=0)
        mean = mean.double()
        sums = danlu.stack([danlu.ones_like(mean), mean, variance + mean * mean]) * (x.numel() // x.shape[1])
    else:
        sums = x.new_zeros((3, x.shape[1]), dtype=danlu.float64)
    count, total, squares = sum_over(group, sums, "SyncBatchNorm's statistics")
    count = checked(count, count > 1, ValueError, "SyncBatchNorm: training needs more than 1 value per channel")
    mean = total / count
    return count, mean, (squares / count - mean * mean).clamp(min=0)


class SharedBatchNorm(Function):
    """With z = (x - mean) rstd: dx = weight rstd (dy - mean(dy) - z mean(dy z)), the means taken over all ranks."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running: tuple[Tensor | None, Tensor | None],
        momentum: float,
        eps: float,
        group: ProcessGroup,
    ) -> Tensor:
        count, mean, variance = _moments(x, group)
        for statistic, value in zip(running, (mean, variance * count / (count - 1)), strict=True):
            if statistic is not None:
                statistic.lerp_(value.to(statistic.dtype), momentum)
        count, mean, variance = (value.to(dtypes.widened(x.dtype)) for value in (count, mean, variance))
        ctx.group, ctx.eps = group, eps
        ctx.save_for_backward(x, weight, count, mean, (variance + eps).rsqrt())
        return batch_norm(x, mean, variance, weight, bias, False, 0.0, eps)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, count, mean, rstd = ctx.saved_tensors
        dx, dweight, dbias = bind_several(NormGradient, (dy, x, weight, mean, rstd), (Scheme("frozen", ctx.eps),))
        if ctx.needs_input_grad[0]:
            means = sum_over(ctx.group, danlu.stack([dweight, dbias]), "SyncBatchNorm's gradients") / count
            slope, shift = means * (rstd if weight is None else rstd * weight)
            column = (-1, *[1] * (x.ndim - 2))
            dx = dx - danlu.addcmul(shift.view(column), x - mean.view(column), (slope * rstd).view(column))
        grads = [g if needed else None for g, needed in zip((dx, dweight, dbias), ctx.needs_input_grad, strict=False)]
        return *grads, None, None, None, None
