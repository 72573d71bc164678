"""The poolings that are composed from other operators: power, fractional, and the inverse of max pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape, as_sizes
from danlu._core.tensor import Tensor
from danlu._ops.creation import arange
from danlu._ops.operands import Sizes, per_axis
from danlu._ops.pooling import AveragePool, MaxPool
from danlu._ops.pooling_windows import sliding
from danlu._ops.registry import FUNCTIONAL, publish


def _require_rank(x: Tensor, rank: int) -> None:
    if not rank < x.ndim <= rank + 2:
        raise RuntimeError(
            f"the input must have {rank + 1} dimensions, or {rank + 2} with a batch, but its shape is {tuple(x.shape)}."
        )


def _publish_lp_pool(rank: int) -> None:
    def lp_pool(
        input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> Tensor:
        """(sum of x^p)^(1/p) over each window. A window that `ceil_mode` cuts counts as if it were whole."""
        windows = sliding(rank, kernel_size, stride, 0, 1, ceil_mode)
        if norm_type == 0:
            raise ValueError("norm_type cannot be 0.")
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            extremes: Tensor = bind(MaxPool, (input.abs() * sign,), (windows,))
            return extremes * sign
        means: Tensor = bind(AveragePool, (input**norm_type,), (windows,))
        # The root's slope is infinite at zero; the ReLU passes no gradient there.
        return (means.abs().relu() * means.sign() * math.prod(windows.kernel)) ** (1 / norm_type)

    publish(lp_pool, FUNCTIONAL, f"lp_pool{rank}d")


def _unpooled_sizes(x: Tensor, rank: int, kernel: Sizes, stride: Sizes | None, padding: Sizes, asked: Any) -> Shape:
    kernel = per_axis("kernel_size", kernel, rank, 1)
    stride = kernel if stride is None else per_axis("stride", stride, rank, 1)
    axes = zip(x.shape[-rank:], kernel, stride, per_axis("padding", padding, rank, 0), strict=True)
    natural = tuple((size - 1) * step + width - 2 * margin for size, width, step, margin in axes)
    if asked is None:
        return natural
    sizes = as_sizes(asked)
    if len(sizes) not in (rank, rank + 2):
        raise ValueError(f"output_size must hold {rank} or {rank + 2} sizes, but is {sizes}.")
    if any(abs(size - own) >= step for size, own, step in zip(sizes[-rank:], natural, stride, strict=True)):
        raise ValueError(f"output_size {sizes} must differ from {natural} by less than the stride {stride}.")
    return sizes[-rank:]


def _publish_max_unpool(rank: int) -> None:
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Zeros of the size before max pooling, with each element of `input` put back where `indices` says."""
        _require_rank(input, rank)
        sizes = _unpooled_sizes(input, rank, kernel_size, stride, padding, output_size)
        if indices.dtype is not dtypes.int64 or indices.shape != input.shape:
            raise RuntimeError(
                f"the indices must be int64 and of the input's shape {tuple(input.shape)}, but are {indices.dtype} "
                f"of shape {tuple(indices.shape)}."
            )
        leading = input.shape[:-rank]
        zeros = input.new_zeros((*leading, math.prod(sizes)))
        return zeros.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).reshape(*leading, *sizes)

    publish(max_unpool, FUNCTIONAL, f"max_unpool{rank}d")


def _fractional_starts(samples: Tensor, room: int, count: int) -> Tensor:
    """Graham's pseudorandom sequence: floor(a (i + u)) - floor(a u) for each u of `samples`, ending at `room`."""
    numbers = arange(count, device=samples.device)
    pace = samples.new_full((), room) / max(count - 1, 1)
    starts = ((numbers + samples) * pace).long() - (samples * pace).long()
    return starts.masked_fill(numbers == count - 1, room)


def _fractional(
    x: Tensor, rank: int, kernel: Sizes, outputs: Any, ratio: Any, samples: Tensor | None
) -> tuple[Tensor, Tensor]:
    _require_rank(x, rank)
    leading, sizes = x.shape[:-rank], x.shape[-rank:]
    if outputs is None:
        ratios = ratio if isinstance(ratio, Sequence) else [ratio] * rank
        if ratio is None or len(ratios) != rank:
            raise ValueError(f"give output_size, or output_ratio as one number or {rank}.")
        outputs = [int(size * share) for size, share in zip(sizes, ratios, strict=True)]
    kernel, outputs = per_axis("kernel_size", kernel, rank, 1), per_axis("output_size", outputs, rank, 1)
    if any(count + width - 1 > size for count, width, size in zip(outputs, kernel, sizes, strict=True)):
        raise RuntimeError(f"{outputs} different windows of {kernel} do not fit into {tuple(sizes)}.")
    batch, channels = (1, *leading)[-2:]
    if samples is None:
        samples = x.new_empty((batch, channels, rank)).uniform_()
    elif samples.shape[1:] != (channels, rank) or samples.shape[0] < batch:
        raise RuntimeError(
            f"_random_samples must have the shape {(batch, channels, rank)}, not {tuple(samples.shape)}."
        )
    samples = samples.detach()[:batch].reshape(*leading, rank, 1)

    # Flattened positions, as (planes..., windows) and (taps,).
    starts, offsets = x.new_zeros((*leading, 1), dtype=dtypes.int64), x.new_zeros(1, dtype=dtypes.int64)
    for dim, (size, width, count) in enumerate(zip(sizes, kernel, outputs, strict=True)):
        own = _fractional_starts(samples[..., 1 - dim if rank == 2 else dim, :], size - width, count)
        starts = (starts[..., None] * size + own[..., None, :]).flatten(-2)
        offsets = (offsets[:, None] * size + arange(width, device=x.device)).flatten()
    positions = starts[..., None] + offsets
    best = x.detach().flatten(-rank).gather(-1, positions.flatten(-2)).reshape(positions.shape).argmax(-1)
    indices = starts + offsets[best]
    return x.flatten(-rank).gather(-1, indices).reshape(*leading, *outputs), indices.reshape(*leading, *outputs)


def _publish_fractional(rank: int, always_indices: bool) -> None:
    def fractional_max_pool(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """Max pooling with random steps, drawn for each channel so that the result has the size asked for."""
        y, indices = _fractional(input, rank, kernel_size, output_size, output_ratio, _random_samples)
        return (y, indices) if return_indices or always_indices else y

    publish(fractional_max_pool, FUNCTIONAL, f"fractional_max_pool{rank}d" + "_with_indices" * always_indices)


for _rank in (1, 2, 3):
    _publish_lp_pool(_rank)
    _publish_max_unpool(_rank)
for _rank in (2, 3):
    _publish_fractional(_rank, always_indices=False)
    _publish_fractional(_rank, always_indices=True)
