"""Where the windows of a pooling lie, and the tables from which the array path reads them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from danlu._core.geometry import Shape, as_size
from danlu._ops.operands import per_axis


class Axis(NamedTuple):
    """Output i reads `counts[i]` elements from `starts[i]`, `step` apart. Padding is left out."""

    size: int
    step: int
    starts: list[int]
    counts: list[int]
    divisors: list[int]  # an average is divided by their product over the axes


class Sliding(NamedTuple):
    """Windows of one size at regular steps over the last `rank` dimensions."""

    rank: int
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    ceil_mode: bool
    count_padding: bool = False
    divisor: int | None = None

    def output_sizes(self, sizes: Shape) -> Shape:
        outputs = []
        for size, kernel, stride, padding, dilation in zip(
            sizes, self.kernel, self.stride, self.padding, self.dilation, strict=True
        ):
            room = size + 2 * padding - dilation * (kernel - 1) - 1
            count = (room + (stride - 1 if self.ceil_mode else 0)) // stride + 1
            if (count - 1) * stride >= size + padding:  # the last window would start in the padding
                count = count - 1
            if count < 1:
                raise RuntimeError(
                    f"a window of {self.kernel} with dilation {self.dilation} does not fit into {sizes} with padding "
                    f"{self.padding}. Use a larger input, or pool less."
                )
            outputs.append(count)
        return tuple(outputs)

    def axes(self, sizes: Shape) -> list[Axis]:
        axes = []
        for dim, (size, outputs) in enumerate(zip(sizes, self.output_sizes(sizes), strict=True)):
            kernel, padding, step = self.kernel[dim], self.padding[dim], self.dilation[dim]
            origins = np.arange(outputs) * self.stride[dim] - padding
            starts = np.where(origins < 0, origins % step, origins)
            counts = np.maximum(-((starts - np.minimum(origins + kernel * step, size)) // step), 0)
            divisors = np.minimum(kernel, size + padding - origins) if self.count_padding else counts
            if self.divisor is not None:
                divisors = np.full(outputs, 1 if dim else self.divisor)
            axes.append(Axis(size, step, np.where(counts, starts, 0).tolist(), counts.tolist(), divisors.tolist()))
        return axes


class Adaptive(NamedTuple):
    """As many windows as are asked for, spread over the last `rank` dimensions. None keeps a size."""

    rank: int
    outputs: tuple[int | None, ...]

    def output_sizes(self, sizes: Shape) -> Shape:
        return tuple(size if count is None else count for size, count in zip(sizes, self.outputs, strict=True))

    def axes(self, sizes: Shape) -> list[Axis]:
        axes = []
        for size, outputs in zip(sizes, self.output_sizes(sizes), strict=True):
            starts = [i * size // outputs for i in range(outputs)]
            counts = [-(-(i + 1) * size // outputs) - start for i, start in enumerate(starts)]
            axes.append(Axis(size, 1, starts, counts, counts))
        return axes


Windows = Sliding | Adaptive


@lru_cache(maxsize=256, typed=True)
def _sliding(rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any, *options: Any) -> Sliding:
    kernel = per_axis("kernel_size", kernel, rank, 1)
    stride = kernel if stride is None or stride == () else per_axis("stride", stride, rank, 1)
    padding = per_axis("padding", padding, rank, 0)
    if any(2 * margin > size for margin, size in zip(padding, kernel, strict=True)):
        raise RuntimeError(f"the padding {padding} must be at most half of the kernel_size {kernel}.")
    windows = Sliding(rank, kernel, stride, padding, per_axis("dilation", dilation, rank, 1), *options)
    if windows.divisor == 0:
        raise RuntimeError("divisor_override cannot be 0. Pass None to divide by the size of the window.")
    return windows


def sliding(*arguments: Any) -> Sliding:
    """`Sliding`, from its fields as users spell them."""
    try:
        return _sliding(*arguments)
    except TypeError:  # a list cannot be a key
        return _sliding(*[tuple(value) if isinstance(value, (list, np.ndarray)) else value for value in arguments])


def adaptive(rank: int, output_size: Any) -> Adaptive:
    """`Adaptive`, from its sizes as users spell them."""
    given = output_size if isinstance(output_size, (tuple, list)) else (output_size,) * rank
    outputs = tuple([size if size is None else as_size(size) for size in given])
    if len(outputs) != rank or any(size is not None and size < 0 for size in outputs):
        raise RuntimeError(f"output_size must be one size or {rank}, none of them negative, but is {output_size}.")
    return Adaptive(rank, outputs)


class Taps(NamedTuple):
    """All windows at once, as positions in the flattened input. A short window repeats elements to fill its row."""

    positions: Any  # (outputs, longest window)
    present: Any  # false at the repeats
    divisors: Any  # (outputs,)


def taps(windows: Windows, shape: Shape) -> Taps:
    positions, present, divisors = np.zeros((1, 1), np.int64), np.ones((1, 1), bool), np.ones(1, np.int64)
    for axis in windows.axes(shape[-windows.rank :]):
        starts, counts = np.array(axis.starts, np.int64)[:, None], np.array(axis.counts, np.int64)[:, None]
        numbers = np.arange(max([1, *axis.counts]))
        own = starts + axis.step * np.minimum(numbers, np.maximum(counts - 1, 0))
        merged = (len(positions) * len(own), positions.shape[1] * len(numbers))
        positions = (positions[:, None, :, None] * axis.size + own[None, :, None, :]).reshape(merged)
        present = (present[:, None, :, None] & (numbers < counts)[None, :, None, :]).reshape(merged)
        divisors = np.outer(divisors, np.array(axis.divisors, np.int64)).ravel()
    return Taps(positions, present, divisors)
