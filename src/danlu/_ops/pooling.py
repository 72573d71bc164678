"""Max and average pooling, regular and adaptive, over one, two or three dimensions."""

from __future__ import annotations

import math
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape
from danlu._core.primitive import REAL_NUMERIC, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.families import keeping_channels_last
from danlu._ops.operands import Sizes
from danlu._ops.pooling_windows import Adaptive, Taps, Windows, adaptive, sliding, taps
from danlu._ops.registry import DANLU, FUNCTIONAL, publish


def _laid_out_like(x: Spec, shape: Shape, windows: Windows, dtype: dtypes.dtype | None = None) -> Spec:
    result = x.like(shape, dtype)
    return keeping_channels_last(result, x) if x.ndim == windows.rank + 2 else result


def _pooled(x: Spec, windows: Windows, dtype: dtypes.dtype | None = None, *, any_leading: bool = False) -> Spec:
    require(x.dtype, REAL_NUMERIC)
    rank = windows.rank
    if x.ndim < rank or not (any_leading or rank < x.ndim <= rank + 2):
        raise RuntimeError(
            f"the input must have {rank + 1} dimensions, or {rank + 2} with a batch, but its shape is {x.shape}."
        )
    if any(size == 0 for size in x.shape[-rank - (not isinstance(windows, Adaptive)) :]):
        raise RuntimeError(f"only the batch may be empty, but the input's shape is {x.shape}.")
    return _laid_out_like(x, x.shape[:-rank] + windows.output_sizes(x.shape[-rank:]), windows, dtype)


def _planes(x: Array, windows: Windows) -> Array:
    """`x` with a row for each channel of each sample."""
    return x.reshape(math.prod(x.shape[: -windows.rank]), math.prod(x.shape[-windows.rank :]))


def _as_output(planes: Array, x: Array, windows: Windows) -> Array:
    return planes.reshape(x.shape[: -windows.rank] + windows.output_sizes(x.shape[-windows.rank :]))


def _taps(xp: ArrayModule, windows: Windows, shape: Shape) -> Taps:
    return Taps(*map(xp.asarray, taps(windows, shape)))


def _best_positions(xp: ArrayModule, x: Array, windows: Windows) -> tuple[Array, Array]:
    """Where each window has its first maximum or its last NaN, and whether it holds any element at all."""
    positions, present, _ = _taps(xp, windows, x.shape)
    values = _planes(x, windows)[:, positions]
    numbers = xp.arange(positions.shape[1])
    last_nan = xp.where((values != values) & present, numbers, -1).max(-1)
    best = positions[xp.arange(len(positions)), xp.where(last_nan < 0, values.argmax(-1), last_nan)]
    return best * present[:, 0], present[:, 0]


def _scattered(xp: ArrayModule, values: Array, positions: Array, shape: Shape, windows: Windows) -> Array:
    result = _planes(xp.zeros(shape, values.dtype), windows)
    xp.add.at(result, (xp.arange(len(result)).reshape(-1, *[1] * (values.ndim - 1)), positions), values)
    return result.reshape(shape)


class MaxPool(Primitive):
    """The maximum of each window. The gradient finds its place again, which is cheaper than keeping indices."""

    def infer(self, x: Spec, *, windows: Windows) -> Spec:
        return _pooled(x, windows)

    def compute(self, xp: ArrayModule, x: Array, *, windows: Windows) -> Array:
        positions, present, _ = _taps(xp, windows, x.shape)
        lowest = -math.inf if x.dtype.kind == "f" else xp.iinfo(x.dtype).min
        return _as_output(xp.where(present[:, 0], _planes(x, windows)[:, positions].max(-1), lowest), x, windows)

    def gradient_x(self, g: Tensor, x: Tensor, windows: Windows) -> Any:
        return bind(MaxPoolGradient, (g, x), (windows,))


class MaxPoolIndices(Primitive):
    """The position of each window's maximum among the flattened pooled dimensions."""

    def infer(self, x: Spec, *, windows: Windows) -> Spec:
        return _pooled(x, windows, dtypes.int64)

    def compute(self, xp: ArrayModule, x: Array, *, windows: Windows) -> Array:
        return _as_output(_best_positions(xp, x, windows)[0], x, windows)


class MaxPoolGradient(Primitive):
    """Adds each element of `dy` where its window has its maximum."""

    def infer(self, dy: Spec, x: Spec, *, windows: Windows) -> Spec:
        return _laid_out_like(x, x.shape, windows)

    def compute(self, xp: ArrayModule, dy: Array, x: Array, *, windows: Windows) -> Array:
        best, occupied = _best_positions(xp, x, windows)
        return _scattered(xp, xp.where(occupied, _planes(dy, windows), 0), best, x.shape, windows)

    def gradient_dy(self, g: Tensor, x: Tensor, windows: Windows) -> Tensor:
        indices = bind(MaxPoolIndices, (x,), (windows,))
        return g.flatten(-windows.rank).gather(-1, indices.flatten(-windows.rank)).reshape(indices.shape)


class AveragePool(Primitive):
    """The sum of each window over its divisor; truncated, for integers."""

    def infer(self, x: Spec, *, windows: Windows) -> Spec:
        return _pooled(x, windows, any_leading=isinstance(windows, Adaptive))

    def compute(self, xp: ArrayModule, x: Array, *, windows: Windows) -> Array:
        positions, present, divisors = _taps(xp, windows, x.shape)
        sums = xp.where(present, _planes(x, windows)[:, positions], 0).sum(-1)
        y = sums / divisors if x.dtype.kind == "f" else (sums - xp.fmod(sums, divisors)) // divisors
        return _as_output(y, x, windows)

    def gradient_x(self, g: Tensor, x_spec: Spec, windows: Windows) -> Any:
        return bind(AveragePoolGradient, (g,), (windows, x_spec))


class AveragePoolGradient(Primitive):
    """Spreads each element of `dy` over its window, in a tensor shaped like `source`."""

    def infer(self, dy: Spec, *, windows: Windows, source: Spec) -> Spec:
        return _laid_out_like(source, source.shape, windows)

    def compute(self, xp: ArrayModule, dy: Array, *, windows: Windows, source: Spec) -> Array:
        positions, present, divisors = _taps(xp, windows, source.shape)
        shares = xp.where(present, (_planes(dy, windows) / divisors)[..., None], 0)
        return _scattered(xp, shares, positions, source.shape, windows)

    def gradient_dy(self, g: Tensor, windows: Windows) -> Any:
        return bind(AveragePool, (g,), (windows,))


def _maxima(x: Tensor, windows: Windows, with_indices: bool) -> Any:
    y = bind(MaxPool, (x,), (windows,))
    return (y, bind(MaxPoolIndices, (x,), (windows,))) if with_indices else y


def _publish_rank(rank: int) -> None:
    """The functions of one rank. As in PyTorch, some are also in the top-level namespace."""
    places = FUNCTIONAL | DANLU if rank == 1 else FUNCTIONAL

    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The maximum of each window of (N, C, ...) or (C, ...), and with `return_indices` its flattened position."""
        return _maxima(input, sliding(rank, kernel_size, stride, padding, dilation, ceil_mode), return_indices)

    def max_pool_with_indices(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The maximum of each window and its flattened position, whatever `return_indices` says."""
        return _maxima(input, sliding(rank, kernel_size, stride, padding, dilation, ceil_mode), True)

    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """The maxima of `output_size` windows that cover the input, and with `return_indices` their positions."""
        return _maxima(input, adaptive(rank, output_size), return_indices)

    def adaptive_max_pool_with_indices(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """The maxima of `output_size` windows and their flattened positions, whatever `return_indices` says."""
        return _maxima(input, adaptive(rank, output_size), True)

    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window of (N, C, ...) or (C, ...), or its sum over `divisor_override`."""
        windows = sliding(rank, kernel_size, stride, padding, 1, ceil_mode, count_include_pad, divisor_override)
        y: Tensor = bind(AveragePool, (input,), (windows,))
        return y

    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        """The means of `output_size` windows that cover the input. A size of None is the input's."""
        windows = adaptive(rank, output_size)
        if windows.outputs == (1,) * rank:  # a reduction is faster, and its gradient is only a view
            return input.mean(tuple(range(-rank, 0)), keepdim=True)
        y: Tensor = bind(AveragePool, (input,), (windows,))
        return y

    publish(max_pool, FUNCTIONAL | DANLU, f"max_pool{rank}d")
    publish(max_pool_with_indices, places, f"max_pool{rank}d_with_indices")
    publish(adaptive_max_pool, FUNCTIONAL, f"adaptive_max_pool{rank}d")
    publish(adaptive_max_pool_with_indices, FUNCTIONAL, f"adaptive_max_pool{rank}d_with_indices")
    publish(avg_pool, places, f"avg_pool{rank}d")
    publish(adaptive_avg_pool, places, f"adaptive_avg_pool{rank}d")
    if rank == 1:
        publish(adaptive_max_pool_with_indices, DANLU, "adaptive_max_pool1d")


for _rank in (1, 2, 3):
    _publish_rank(_rank)
