"""Collectives that return new tensors. Their gradients are collectives too, so every rank must go backward."""

from __future__ import annotations

from typing import Any

import danlu
import danlu.distributed as dist
from danlu._core.tensor import Tensor
from danlu.autograd.function import Function
from danlu.distributed import ProcessGroup, ReduceOp

__all__ = ["all_gather", "all_reduce", "broadcast"]


class _AllReduce(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, op: ReduceOp, group: ProcessGroup | None) -> Tensor:
        ctx.op, ctx.group, y = op, group, x.clone()
        dist.all_reduce(y, op, group)
        return y

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise NotImplementedError(f"all_reduce: the gradient of {ctx.op} is not implemented.")
        return all_reduce(g, ctx.op, ctx.group), None, None


class _Broadcast(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, src: int, group: ProcessGroup | None) -> Tensor:
        ctx.src, ctx.group, y = src, group, x.clone()
        dist.broadcast(y, src, group)
        return y

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        total = all_reduce(g, group=ctx.group)
        return total if dist.get_rank() == ctx.src else danlu.zeros_like(total), None, None


class _AllGather(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: ProcessGroup | None) -> Tensor:
        ctx.group, y = group, x.new_empty((dist.get_world_size(group), *x.shape))
        dist.all_gather_into_tensor(y, x, group)
        return y

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        return all_reduce(g, group=ctx.group)[dist.get_rank(ctx.group)], None


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: ProcessGroup | None = None) -> Tensor:
    """`tensor`, combined over all ranks."""
    result: Tensor = _AllReduce.apply(tensor, op, group)
    return result


def broadcast(tensor: Tensor, src: int, group: ProcessGroup | None = None) -> Tensor:
    """The `tensor` of rank `src`."""
    result: Tensor = _Broadcast.apply(tensor, src, group)
    return result


def all_gather(tensor: Tensor, group: ProcessGroup | None = None) -> tuple[Tensor, ...]:
    """The `tensor` of each rank."""
    stacked: Tensor = _AllGather.apply(tensor, group)
    return tuple(stacked.unbind())
