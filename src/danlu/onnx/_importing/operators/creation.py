"""Operators that make new tensors, random ones included."""

from __future__ import annotations

import math

import numpy as np

import danlu
from danlu import Tensor
from danlu.nn import functional as F
from danlu.onnx._importing.table import Fixed, Ints, Number, operator
from danlu.onnx._importing.values import Known, Value, as_tensor, dtype_of, known, number


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Known | None = None, device: danlu.device) -> Tensor:
    fill = (value or known(0, np.float32)).on(device)
    return fill.reshape(()).expand(shape).clone(memory_format=danlu.contiguous_format)


@operator("Range")
def arange(start: Value, limit: Number, delta: Number, *, stash_type: int = 1, device: danlu.device) -> Tensor:
    if delta == 0:
        raise ValueError("delta is 0.")
    first, dtype = number(start), as_tensor(start, device).dtype
    if dtype.is_floating_point:
        count, exact = math.ceil((limit - first) / delta), dtype_of(stash_type) if dtype.itemsize < 4 else dtype
    else:
        count, exact = len(range(first, limit, delta)), danlu.int64
    steps: Tensor = danlu.arange(max(count, 0), dtype=exact, device=device) * delta + first
    return steps.to(dtype)


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = (danlu.arange(size, device=x.device) for size in x.shape)
    diagonal: Tensor = rows[:, None] + k == columns
    return diagonal.to(dtype_of(dtype) if dtype else x.dtype)


@operator("OneHot")
def one_hot(indices: Tensor, depth: Number, values: Fixed, *, axis: int = -1) -> Tensor:
    count, indices = int(depth), indices.long()
    hot = danlu.where(indices < 0, indices + count, indices)[..., None] == danlu.arange(count, device=indices.device)
    return danlu.where(hot, values[1], values[0]).movedim(-1, axis)


def _generator(seed: float | None) -> danlu.Generator | None:
    """A node with a seed draws the same numbers in every call."""
    return None if seed is None else danlu.Generator().manual_seed(int(seed))


@operator("RandomNormal", folds=False)
def random_normal(
    *,
    shape: list[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    device: danlu.device,
) -> Tensor:
    return danlu.randn(shape, dtype=dtype_of(dtype), device=device, generator=_generator(seed)) * scale + mean


@operator("RandomUniform", folds=False)
def random_uniform(
    *,
    shape: list[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    device: danlu.device,
) -> Tensor:
    return danlu.rand(shape, dtype=dtype_of(dtype), device=device, generator=_generator(seed)) * (high - low) + low


def _blank(x: Tensor, dtype: int) -> Tensor:
    return danlu.empty(x.shape, dtype=dtype_of(dtype) if dtype else x.dtype, device=x.device)


@operator("RandomNormalLike", folds=False)
def normal_like(
    x: Tensor, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return _blank(x, dtype).normal_(mean, scale, generator=_generator(seed))


@operator("RandomUniformLike", folds=False)
def uniform_like(
    x: Tensor, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return _blank(x, dtype).uniform_(low, high, generator=_generator(seed))


@operator("Bernoulli", folds=False)
def bernoulli(x: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    return danlu.bernoulli(x, generator=_generator(seed)).to(dtype_of(dtype) if dtype else x.dtype)


@operator("Multinomial", folds=False)
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    return danlu.multinomial(logits.softmax(-1), sample_size, True, generator=_generator(seed)).to(dtype_of(dtype))


@operator("Dropout", folds=False)
def dropout(
    x: Tensor,
    ratio: Number = None,
    training_mode: Number = False,
    *,
    is_test: int = 1,
    seed: int | None = None,
    outputs: int,
) -> Tensor | tuple[Tensor, Tensor]:
    if is_test and not training_mode:
        return x if outputs == 1 else (x, danlu.ones_like(x, dtype=danlu.bool))
    ratio = 0.5 if ratio is None else ratio
    if outputs == 1 and seed is None:
        return F.dropout(x, ratio)
    kept = danlu.rand(x.shape, device=x.device, generator=_generator(seed)) >= ratio
    return x * kept / (1 - ratio), kept
