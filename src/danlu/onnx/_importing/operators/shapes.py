"""Operators that read shapes, or move elements without looking at them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import danlu
from danlu import Tensor
from danlu.nn import functional as F
from danlu.onnx._importing.table import Ints, Number, choose, from_front, operator
from danlu.onnx._importing.values import Known, Value, known


@operator("Identity", folds=False)
def identity(x: Value) -> Value:
    return x


@functools.lru_cache(maxsize=4096)
def _sizes(sizes: tuple[int, ...]) -> Known:
    return known(sizes, np.int64)


@operator("Shape", folds=False)
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Known:
    return _sizes(tuple(map(int, x.shape[start:end])))


@operator("Size", folds=False)
def size_of(x: Value) -> Known:
    return known(math.prod(x.shape), np.int64)


@operator("Reshape")
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if not axes:
        return x.squeeze()
    if any(x.shape[axis] != 1 for axis in axes):
        raise RuntimeError(f"the axes {axes} of {tuple(x.shape)} are not all of size 1.")
    return x.squeeze(tuple(axes))


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted(from_front(axis, x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


@operator("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(perm or list(range(x.ndim))[::-1])


@operator("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    return x.expand(danlu.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return x.repeat(repeats)


@operator("Concat")
def concat(*inputs: Tensor, axis: int = 1) -> Tensor:
    return danlu.cat([x for x in inputs if x.numel()] or list(inputs), axis)


@operator("Split")
def split_up(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> tuple[Tensor, ...]:
    if not split:
        length, count = x.shape[axis], num_outputs or outputs
        size = -(-length // count)
        split = [max(0, min(size, length - part * size)) for part in range(count)]
    return tuple(x.split(split, axis))


@operator("Slice")
def slice_of(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
    ):
        size = x.shape[axis]
        kept = range(size)[max(start, -size) : end : step]
        index[axis] = slice(kept.start, None if kept.stop < 0 else kept.stop, kept.step) if kept else slice(0, 0)
    return x[tuple(index)]


def padded(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """With `value` around its last axes. Negative amounts crop."""
    amounts = [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair]
    return F.pad(x, amounts, value=value) if any(amounts) else x


@functools.lru_cache(maxsize=256)
def _pad_sources(size: int, before: int, after: int, mode: Any) -> Known:
    return known(np.pad(np.arange(size), (before, after), mode), np.int64)


@operator("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    value: Number = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    choose("mode", mode, dict.fromkeys(["constant", "reflect", "edge", "wrap"]))
    before, after, half = [0] * x.ndim, [0] * x.ndim, len(pads) // 2
    for axis, first, last in zip(axes or range(x.ndim), pads[:half], pads[half:], strict=True):
        before[axis], after[axis] = first, last
    if mode == "constant":
        return padded(x, before, after, value or 0)
    x = padded(x, [min(amount, 0) for amount in before], [min(amount, 0) for amount in after])
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        if first > 0 or last > 0:
            x = x.index_select(axis, _pad_sources(x.shape[axis], max(first, 0), max(last, 0), mode).on(x.device))
    return x


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if choose("mode", mode, {"DCR": True, "CRD": False}):
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    x = F.pixel_unshuffle(x, blocksize)
    if choose("mode", mode, {"DCR": True, "CRD": False}):
        x = x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2)
    return x


@operator("Trilu")
def trilu(x: Tensor, k: Number = 0, *, upper: int = 1) -> Tensor:
    return x.triu(k) if upper else x.tril(k)
