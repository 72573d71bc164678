"""Gathering, scattering and sorting."""

from __future__ import annotations

import math

import danlu
from danlu import Tensor
from danlu.nn import functional as F
from danlu.onnx._importing.table import Number, Operand, choose, from_front, operator

_SCATTER_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _positive(indices: Tensor, size: int) -> Tensor:
    indices = indices.long()
    return danlu.where(indices < 0, indices + size, indices)


@operator("Gather")
def gather(x: Tensor, indices: Operand, *, axis: int = 0) -> Tensor:
    if not isinstance(indices, Tensor):
        return x.select(axis, indices)
    axis = from_front(axis, x.ndim)
    indices = _positive(indices, x.shape[axis])
    if axis == 0 and x.ndim == 2 and x.is_floating_point():
        return F.embedding(indices, x)
    return x.index_select(axis, indices.reshape(-1)).reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _positive(indices, x.shape[axis]))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [
        danlu.arange(x.shape[axis], device=x.device).reshape(-1, *[1] * (indices.ndim - 2 - axis))
        for axis in range(batch_dims)
    ]
    return x[(*batches, *indices.long().unbind(-1))]


def _scattered(x: Tensor, axis: int, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    how = choose("reduction", reduction, _SCATTER_REDUCTIONS)
    return x.scatter(axis, indices, updates) if how is None else x.scatter_reduce(axis, indices, updates, how)


@operator("ScatterElements", "Scatter")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scattered(x, axis, _positive(indices, x.shape[axis]), updates, reduction)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    slots, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    # Indexing the slots' numbers checks each coordinate against its own axis.
    places = danlu.arange(slots, device=x.device).reshape(x.shape[:depth])[tuple(indices.long().unbind(-1))]
    places = places.expand(indices.shape[:-1]).reshape(count, 1).expand(count, width)
    return _scattered(x.reshape(slots, width), 0, places, updates.reshape(count, width), reduction).reshape(x.shape)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    shape = [1] * cache.ndim
    shape[axis] = -1
    places = danlu.arange(update.shape[axis], device=cache.device).reshape(shape)
    if starts is not None:
        places = places + starts.reshape(-1, *[1] * (cache.ndim - 1))
    if choose("mode", mode, {"linear": False, "circular": True}):
        places = places % cache.shape[axis]
    return cache.scatter(axis, places.expand(update.shape), update)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    x = x.movedim((time_axis, batch_axis), (0, 1))
    steps, batch = (danlu.arange(size, device=x.device) for size in x.shape[:2])
    sources = danlu.where(steps[:, None] < lengths, lengths - 1 - steps[:, None], steps[:, None])
    return x[sources, batch].movedim((0, 1), (time_axis, batch_axis))


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (x.reshape(-1) if axis is None else x).index_select(axis or 0, condition.nonzero()[:, 0])


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    places: Tensor = x.nonzero()
    return places.t()


@operator("TopK")
def top_k(x: Tensor, k: Number, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    """ONNX breaks ties by position, so this is a stable sort. With sorted=0 any order is right, and so is that."""
    values, indices = x.sort(dim=axis, descending=bool(largest), stable=True)
    return values.narrow(axis, 0, k), indices.narrow(axis, 0, k)


@operator("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    along = None if x.ndim == 1 else axis
    values, inverse, counts = danlu.unique(x, return_inverse=True, return_counts=True, dim=along)
    positions = danlu.arange(len(inverse), device=x.device)
    firsts = danlu.zeros_like(counts).scatter_reduce(0, inverse, positions, "amin", include_self=False)
    if sorted:
        return values, firsts, inverse, counts
    order = firsts.argsort()
    return values.index_select(axis, order), firsts[order], order.argsort()[inverse], counts[order]
