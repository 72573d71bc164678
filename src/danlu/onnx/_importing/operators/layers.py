"""Products, norms, softmax and attention, with the nodes that fusion makes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import danlu
from danlu import Tensor
from danlu.nn import functional as F
from danlu.onnx._importing.table import Fixed, Weight, operator
from danlu.onnx._importing.values import dtype_of


@operator("MatMul")
def matmul(a: Tensor, b: Weight) -> Tensor:
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Weight,
    c: Weight | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    dtype, a, b = a.dtype, a.mT if transA and a.ndim > 1 else a, b.t() if transB else b
    c = c if beta else None
    if not broadcast and c is not None and c.shape != (a.shape[0], b.shape[1]):
        raise RuntimeError(f"C is {tuple(c.shape)}, but broadcast is 0.")
    if alpha == beta == 1:
        return linear(a, b, c)
    return ((a @ b) * alpha if c is None else (a @ b) * alpha + c * beta).to(dtype)


@operator("danlu.Linear")
def linear(x: Tensor, weight: Weight, bias: Weight | None) -> Tensor:
    if bias is None:
        return x @ weight
    return F.linear(x, weight.t(), bias) if weight.ndim == 2 and bias.shape == weight.shape[1:] else x @ weight + bias


@operator("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return danlu.einsum(equation.replace(" ", ""), *inputs).to(inputs[0].dtype)


@operator("Det")
def det(x: Tensor) -> Tensor:
    return danlu.linalg.det(x)


def _along_rows(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(x.flatten(1 if axis is None else axis), -1).reshape(x.shape)  # all later axes were one row

    return apply


softmax = operator("Softmax")(_along_rows(danlu.softmax))
operator("LogSoftmax")(_along_rows(danlu.log_softmax))
operator("Hardmax")(_along_rows(lambda x, axis: danlu.zeros_like(x).scatter(axis, x.argmax(axis, True), 1)))


@operator("danlu.Attention")
def spelled_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    *,
    factor: float = 1.0,
    divisor: float = 1.0,
    guarded: bool = False,
    axis: int | None = None,
    opset: int,
) -> Tensor:
    """softmax(query @ keys · factor / divisor + mask) @ values. With `guarded`, NaN among the weights becomes 0."""
    if query.ndim >= 3 and divisor and query.shape[:-2] == keys.shape[:-2] == values.shape[:-2]:
        shape = (*query.shape[:-1], keys.shape[-1])
        last = axis in (-1, query.ndim - 1) or (axis is None and opset >= 13)
        if last and (mask is None or danlu.broadcast_shapes(mask.shape, shape) == shape):
            mask = None if mask is None else danlu.atleast_2d(mask).to(query.dtype)
            return F.scaled_dot_product_attention(query, keys.mT, values, mask, scale=factor / divisor)
    scores = query @ keys * factor / divisor
    weights = softmax(scores if mask is None else scores + mask, axis=axis, opset=opset)
    return (weights.masked_fill(weights.isnan(), 0) if guarded else weights) @ values


@operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    outputs: int,
) -> Any:
    """The forms that the fused kernel takes. Caches, windows and the like go through ONNX's definition."""
    if outputs > 1 or softcap or qk_matmul_output_mode:
        return NotImplemented
    if mask is not None and (is_causal or mask.shape[-1] != key.shape[-2] or mask.dtype not in (danlu.bool, key.dtype)):
        return NotImplemented
    joined = query.ndim == 3
    if joined:
        query = query.unflatten(2, (q_num_heads, -1)).transpose(1, 2)
        key, value = (x.unflatten(2, (kv_num_heads, -1)).transpose(1, 2) for x in (key, value))
    grouped = query.shape[1] != key.shape[1]
    y = F.scaled_dot_product_attention(query, key, value, mask, 0.0, bool(is_causal), scale=scale, enable_gqa=grouped)
    return y.transpose(1, 2).flatten(2) if joined else y


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """In the precision that a norm's statistics are asked for, where that is more than the kernels' own."""
    return x.double() if dtype_of(stash_type) is danlu.float64 else x


def _affine(y: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


@operator("LayerNormalization", "danlu.LayerNorm")
def layer_norm(
    x: Tensor,
    scale: Weight | None,
    bias: Weight | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
) -> Any:
    if outputs > 1:
        return NotImplemented
    shape, wide = x.shape[axis:], _stashed(x, stash_type)
    if wide is x and all(part is None or part.shape == shape for part in (scale, bias)):
        return F.layer_norm(x, shape, scale, bias, epsilon)
    return _affine(F.layer_norm(wide, shape, eps=epsilon).to(x.dtype), scale, bias)


@operator("RMSNormalization", "danlu.RMSNorm")
def rms_norm(x: Tensor, scale: Weight | None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    shape, wide = x.shape[axis:], _stashed(x, stash_type)
    if scale is None:
        return F.rms_norm(wide, shape, eps=epsilon).to(x.dtype)
    if wide is x and scale.shape == shape and scale.dtype is x.dtype:
        return F.rms_norm(x, shape, scale, epsilon)
    return F.rms_norm(wide, shape, eps=epsilon).to(scale.dtype) * scale


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Weight, bias: Weight, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide, repeats = _stashed(x, stash_type), x.shape[1] // len(scale)  # opset 18 has one entry for each group
    scale, bias = (part[:, None].expand(-1, repeats).reshape(-1).to(wide.dtype) for part in (scale, bias))
    return F.group_norm(wide, num_groups, scale, bias, epsilon).to(x.dtype)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Weight, bias: Weight, *, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, bias, epsilon)


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Weight,
    bias: Weight,
    mean: Fixed,
    variance: Fixed,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    is_test: int = 1,
    spatial: int = 1,
    outputs: int,
) -> Any:
    if not spatial and scale.ndim > 1:  # statistics for each element
        return (x - mean) * (variance + epsilon).rsqrt() * scale + bias
    if is_test and not training_mode and outputs == 1:
        return F.batch_norm(x, mean.detach(), variance.detach(), scale, bias, eps=epsilon)
    spread, centre = danlu.var_mean(x.detach(), [0, *range(2, x.ndim)], correction=0)
    y = F.batch_norm(x, None, None, scale, bias, True, eps=epsilon)
    return y, centre.lerp(mean, momentum), spread.lerp(variance, momentum), centre, spread


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = danlu.linalg.vector_norm(x, p, axis, True)
    return x / norm.masked_fill(norm == 0, 1)


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype.itemsize < 4 else x


@operator("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    spread, mean = danlu.std_mean(_widened(x), list(axes or range(x.ndim)), correction=0, keepdim=True)
    return ((x - mean) / (spread + epsilon)).to(x.dtype)


@operator("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    squares = F.pad(_widened(x).square(), [0, 0] * (x.ndim - 2) + [(size - 1) // 2, size // 2])
    total = functools.reduce(danlu.add, (squares.narrow(1, start, x.shape[1]) for start in range(size)))
    return (x * (total * (alpha / size) + bias).pow(-beta)).to(x.dtype)
