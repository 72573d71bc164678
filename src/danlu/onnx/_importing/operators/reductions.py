"""Reductions and scans along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import danlu
from danlu import Tensor
from danlu.nn import functional as F
from danlu.onnx._importing.table import Ints, Number, from_front, operator

Reduce = Callable[[Tensor, list[int], bool], Tensor]


def _extreme(largest: bool) -> Reduce:
    def reduce(x: Tensor, axes: list[int], keep: bool) -> Tensor:
        if x.numel():
            return x.amax(axes, keep) if largest else x.amin(axes, keep)
        if x.dtype is danlu.bool or x.is_floating_point():
            neutral: Any = not largest if x.dtype is danlu.bool else -math.inf if largest else math.inf
        else:
            neutral = danlu.iinfo(x.dtype).min if largest else danlu.iinfo(x.dtype).max
        return danlu.full_like(x.sum(axes, keep), neutral, dtype=x.dtype)

    return reduce


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, keep)
    return x


def _floating(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.double()


_REDUCTIONS: dict[str, Reduce] = {
    "Sum": lambda x, axes, keep: x.sum(axes, keep),
    "Mean": lambda x, axes, keep: _floating(x).mean(axes, keep),
    "Max": _extreme(True),
    "Min": _extreme(False),
    "Prod": _product,
    "L1": lambda x, axes, keep: x.abs().sum(axes, keep),
    "L2": lambda x, axes, keep: danlu.linalg.vector_norm(_floating(x), 2, axes, keep),
    "SumSquare": lambda x, axes, keep: (x * x).sum(axes, keep),
    "LogSum": lambda x, axes, keep: x.sum(axes, keep).log(),
    "LogSumExp": lambda x, axes, keep: _floating(x).logsumexp(axes, keep),
}


def _reduction(reduce: Reduce) -> Callable[..., Tensor]:
    def apply(x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not x.ndim or (noop_with_empty_axes and not axes):  # the steps around the sum still apply
            return reduce(x[None], [0], False).to(x.dtype)
        return reduce(x, [from_front(axis, x.ndim) for axis in axes or range(x.ndim)], bool(keepdims)).to(x.dtype)

    return apply


def _position(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return apply


def _scan(scan: Callable[..., Tensor], neutral: int) -> Callable[..., Tensor]:
    def apply(x: Tensor, axis: Number, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        x = x.flip(axis) if reverse else x
        y = scan(x, axis).to(x.dtype)
        if exclusive and x.numel():
            y = danlu.cat([danlu.full_like(y.narrow(axis, 0, 1), neutral), y.narrow(axis, 0, y.shape[axis] - 1)], axis)
        return y.flip(axis) if reverse else y

    return apply


for _name, _reduce in _REDUCTIONS.items():
    operator(f"Reduce{_name}")(_reduction(_reduce))
operator("ArgMax")(_position(danlu.argmax))
operator("ArgMin")(_position(danlu.argmin))
operator("CumSum")(_scan(danlu.cumsum, 0))
operator("CumProd")(_scan(danlu.cumprod, 1))


@operator("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return x.logcumsumexp(axis)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(x, 1) if x.ndim == 4 else x.mean(list(range(2, x.ndim)), True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(list(range(2, x.ndim)), True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    return danlu.linalg.vector_norm(x, p, list(range(2, x.ndim)), True)
