"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import danlu
from danlu import Tensor
from danlu.nn import functional as F
from danlu.onnx._importing.operators.shapes import padded
from danlu.onnx._importing.table import Ints, Weight, choose, operator

Sizes = Sequence[int]


def _in_dimensions(name: str, x: Tensor) -> Callable[..., Any]:
    if not 3 <= x.ndim <= 5:
        raise NotImplementedError(f"the input {tuple(x.shape)} must have one to three axes after the channels.")
    function: Callable[..., Any] = getattr(F, f"{name}{x.ndim - 2}d")
    return function


def _halves(totals: Sizes, auto_pad: str) -> tuple[list[int], list[int]]:
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


class Window:
    """Where a kernel lies on an input of the spatial size `sizes`."""

    def __init__(
        self, sizes: Sizes, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str = "NOTSET"
    ) -> None:
        rank = len(sizes)
        if any(len(each) not in (0, rank) for each in (kernel, strides, dilations)) or len(pads) not in (0, 2 * rank):
            raise RuntimeError(f"the kernel {tuple(kernel)}, its strides or pads do not fit the size {tuple(sizes)}.")
        self.sizes, self.kernel, self.rank = list(sizes), list(kernel), rank
        self.strides, self.dilations = list(strides or [1] * rank), list(dilations or [1] * rank)
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, self.dilations, strict=True)]
        self.same = choose(
            "auto_pad", auto_pad or "NOTSET", {"NOTSET": 0, "VALID": 0, "SAME_UPPER": 1, "SAME_LOWER": 1}
        )
        self.before, self.after = list(pads[:rank] or [0] * rank), list(pads[rank:] or [0] * rank)
        if self.same:
            axes = zip(sizes, self.strides, self.spans, strict=True)
            self.before, self.after = _halves([max(0, (n - 1) // s * s + span - n) for n, s, span in axes], auto_pad)

    def counts(self, after: Sizes, ceil: int) -> list[int]:
        """How many windows fit along each axis. None starts in the padding at the end."""
        found = []
        for size, first, last, span, stride in zip(
            self.sizes, self.before, after, self.spans, self.strides, strict=True
        ):
            count = (size + first + last - span + (stride - 1 if ceil else 0)) // stride + 1
            found.append(count - bool(ceil and (count - 1) * stride >= size + first))
        return found

    def native_ceil_mode(self, ceil: int) -> bool | None:
        """The `ceil_mode` with which padding both ends by `before` gives the same windows, if there is one."""
        if any(2 * first > size for first, size in zip(self.before, self.kernel, strict=True)):
            return None
        return next((c for c in (False, True) if self.counts(self.before, c) == self.counts(self.after, ceil)), None)

    def reach(self, ceil: int) -> list[int]:
        """How far the last window goes beyond the input."""
        axes = zip(self.counts(self.after, ceil), self.strides, self.spans, self.sizes, self.before, strict=True)
        return [(count - 1) * stride + span - size - first for count, stride, span, size, first in axes]

    def cut(self, x: Tensor) -> Tensor:
        """The windows of a padded input, (N, C, *counts, *kernel)."""
        for axis, (span, stride, gap) in enumerate(zip(self.spans, self.strides, self.dilations, strict=True)):
            x = x.unfold(2 + axis, span, stride)[..., ::gap]
        return x

    def sums(self, x: Tensor) -> Tensor:
        return self.cut(x).sum(list(range(-self.rank, 0)))


def _kernel(weight: Tensor, declared: Sizes) -> Sizes:
    if declared and tuple(declared) != weight.shape[2:]:
        raise RuntimeError(f"kernel_shape is {declared}, but the weight is {tuple(weight.shape)}.")
    return weight.shape[2:]


@operator("Conv")
def conv(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window(x.shape[2:], _kernel(weight, kernel_shape), strides, dilations, pads, auto_pad)
    padding = window.before
    if window.counts(padding, 0) != window.counts(window.after, 0):
        x, padding = padded(x, window.before, window.after), [0] * window.rank
    y: Tensor = _in_dimensions("conv", x)(x, weight, bias, window.strides, padding, window.dilations, group)
    return y


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window(x.shape[2:], _kernel(weight, kernel_shape), strides, dilations, pads, auto_pad)
    extra, before, after = list(output_padding or [0] * window.rank), window.before, window.after
    if output_shape or window.same:
        wanted = output_shape[-window.rank :] or [n * s for n, s in zip(window.sizes, window.strides, strict=True)]
        axes = zip(window.sizes, window.strides, window.spans, extra, wanted, strict=True)
        totals = [(n - 1) * stride + span + more - size for n, stride, span, more, size in axes]
        before = _halves([max(total, 0) for total in totals], auto_pad)[0]
        after = [total - first for total, first in zip(totals, before, strict=True)]
    function = _in_dimensions("conv_transpose", x)
    if before == after:
        y: Tensor = function(x, weight, bias, window.strides, before, extra, group, window.dilations)
        return y
    y = function(x, weight, None, window.strides, 0, 0, group, window.dilations)
    y = padded(y, [-first for first in before], [more - last for more, last in zip(extra, after, strict=True)])
    return y if bias is None else y + bias.reshape(-1, *[1] * window.rank)


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
    outputs: int,
) -> Any:
    window, pool = Window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), _in_dimensions("max_pool", x)
    wide, ceil = x if x.is_floating_point() else x.float(), window.native_ceil_mode(ceil_mode)
    if outputs == 1 and ceil is not None:
        return pool(wide, kernel_shape, window.strides, window.before, window.dilations, ceil_mode=ceil).to(x.dtype)
    wide = padded(wide, window.before, window.reach(ceil_mode), -math.inf)
    y, places = pool(wide, kernel_shape, window.strides, 0, window.dilations, return_indices=True)
    if outputs == 1:
        return y.to(x.dtype)
    spatial = list(range(x.ndim - 1, 1, -1)) if storage_order else list(range(2, x.ndim))
    numbers = danlu.arange(x.numel(), device=x.device).reshape(x.permute(0, 1, *spatial).shape).permute(0, 1, *spatial)
    numbers = padded(numbers, window.before, window.reach(ceil_mode)).flatten(2)
    return y.to(x.dtype), numbers.gather(2, places.flatten(2)).reshape(y.shape)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    ceil, reach = window.native_ceil_mode(ceil_mode), window.reach(ceil_mode)
    if ceil is not None and window.spans == window.kernel and (window.before == window.after or not count_include_pad):
        pool = _in_dimensions("avg_pool", x)
        y: Tensor = pool(x, kernel_shape, window.strides, window.before, ceil, bool(count_include_pad))
        return y
    counted = padded(danlu.ones_like(x[:1, :1]), window.before, window.after, count_include_pad)
    counted = padded(counted, [0] * window.rank, [far - last for far, last in zip(reach, window.after, strict=True)])
    return window.sums(padded(x, window.before, reach)) / window.sums(counted)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    p: float = 2,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    return window.sums(padded(x.abs().pow(p), window.before, window.reach(ceil_mode))).pow(1 / p)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    places: Tensor,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Sizes,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window(x.shape[2:], kernel_shape, strides, (), pads)
    axes = zip(window.sizes, window.strides, window.spans, window.before, window.after, strict=True)
    shape = output_shape or [*x.shape[:2], *((n - 1) * s + span - first - last for n, s, span, first, last in axes)]
    return x.new_zeros(math.prod(shape)).scatter(0, places.reshape(-1), x.reshape(-1)).reshape(shape)


@operator("Col2Im")
def col2im(
    x: Tensor, image_shape: Ints, block_shape: Ints, *, dilations: Sizes = (), pads: Sizes = (), strides: Sizes = ()
) -> Tensor:
    window = Window(image_shape, block_shape, strides, dilations, pads)
    full = [sum(parts) for parts in zip(image_shape, window.before, window.after, strict=True)]
    numbers = danlu.arange(math.prod(full), device=x.device).reshape(1, 1, *full)
    places = window.cut(numbers).reshape(-1, math.prod(block_shape)).t().reshape(-1)
    columns = x.reshape(x.shape[0], -1, len(places))
    image = x.new_zeros((*columns.shape[:2], math.prod(full))).index_add(2, places, columns).unflatten(2, full)
    return padded(image, [-first for first in window.before], [-last for last in window.after])
