"""Moving pixels between the plane and the channels: sliding patches and the shuffles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape, as_size, as_sizes
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.families import apply
from danlu._ops.operands import Sizes
from danlu._ops.rearranging import packed
from danlu._ops.registry import DANLU, FUNCTIONAL, operator


@dataclass(frozen=True)
class Patches:
    """Where patches lie in an image. Each field is a (height, width)."""

    image: Shape
    kernel: Shape
    dilation: Shape
    padding: Shape
    stride: Shape

    @property
    def padded(self) -> Shape:
        return tuple(size + 2 * border for size, border in zip(self.image, self.padding, strict=True))

    @property
    def counts(self) -> Shape:
        axes = zip(self.padded, self.kernel, self.dilation, self.stride, strict=True)
        return tuple((size - gap * (taps - 1) - 1) // step + 1 for size, taps, gap, step in axes)

    @property
    def interior(self) -> tuple[Any, ...]:
        """The image within the padded one."""
        return (..., *[slice(border, border + size) for size, border in zip(self.image, self.padding, strict=True)])

    def taps(self) -> Iterator[tuple[Any, ...]]:
        """For each place in a patch, the elements of the padded image that stand there."""
        rows, columns = (
            [slice(tap * gap, tap * gap + (count - 1) * step + 1, step) for tap in range(taps)]
            for taps, gap, count, step in zip(self.kernel, self.dilation, self.counts, self.stride, strict=True)
        )
        return ((..., row, column) for row in rows for column in columns)


class Im2Col(Primitive):
    """(..., C, H, W) to (..., C kh kw, L): each patch as a column."""

    def infer(self, x: Spec, *, patches: Patches) -> Spec:
        return x.like((*x.shape[:-3], x.shape[-3] * math.prod(patches.kernel), math.prod(patches.counts)))

    def compute(self, xp: ArrayModule, x: Array, *, patches: Patches) -> Array:
        padded = xp.zeros((*x.shape[:-2], *patches.padded), x.dtype)
        padded[patches.interior] = x
        taps = [padded[tap] for tap in patches.taps()]
        return xp.stack(taps, -3).reshape(*x.shape[:-3], x.shape[-3] * len(taps), math.prod(patches.counts))

    def gradient_x(self, g: Tensor, patches: Patches) -> Any:
        return bind(Col2Im, (g,), (patches,))


class Col2Im(Primitive):
    """The adjoint of `Im2Col`: each column is added to its patch."""

    def infer(self, x: Spec, *, patches: Patches) -> Spec:
        taps, count = math.prod(patches.kernel), math.prod(patches.counts)
        if x.shape[-2] % taps != 0 or x.shape[-1] != count:
            raise RuntimeError(
                f"an image of {patches.image} has {count} patches of {taps} pixels, so the input must end in "
                f"(channels * {taps}, {count}), but its shape is {x.shape}."
            )
        return x.like((*x.shape[:-2], x.shape[-2] // taps, *patches.image))

    def compute(self, xp: ArrayModule, x: Array, *, patches: Patches) -> Array:
        taps = math.prod(patches.kernel)
        lead = (*x.shape[:-2], x.shape[-2] // taps)
        columns, padded = x.reshape(*lead, taps, *patches.counts), xp.zeros((*lead, *patches.padded), x.dtype)
        for number, tap in enumerate(patches.taps()):
            padded[tap] += columns[..., number, :, :]
        return padded[patches.interior]

    def gradient_x(self, g: Tensor, patches: Patches) -> Any:
        return bind(Im2Col, (g,), (patches,))


def _patches(image: Sizes, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Patches:
    named = {"the image": image, "kernel_size": kernel_size, "dilation": dilation, "padding": padding, "stride": stride}
    pairs = []
    for name, given in named.items():
        sizes, least = as_sizes(given), int(name != "padding")
        if len(sizes) not in (1, 2) or min(sizes) < least:
            raise RuntimeError(f"{name} needs one or two sizes of at least {least}, not {given}.")
        pairs.append((sizes[0], sizes[-1]))
    patches = Patches(*pairs)
    if min(patches.counts) < 1:
        raise RuntimeError(f"no patch of {patches.kernel} dilated by {patches.dilation} fits in {patches.padded}.")
    return patches


@operator(FUNCTIONAL)
def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """The sliding patches of images (N, C, H, W), as columns (N, C kh kw, L). N may be absent."""
    if input.ndim not in (3, 4):
        raise RuntimeError(f"expected (N, C, H, W) or (C, H, W), but the shape is {tuple(input.shape)}.")
    return apply(Im2Col, (input,), None, (_patches(input.shape[-2:], kernel_size, dilation, padding, stride),))


@operator(FUNCTIONAL)
def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Images (N, C, *output_size), as the sums of their patches in columns (N, C kh kw, L). N may be absent."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"expected (N, C kh kw, L) or (C kh kw, L), but the shape is {tuple(input.shape)}.")
    return apply(Col2Im, (input,), None, (_patches(output_size, kernel_size, dilation, padding, stride),))


def _checked_factor(input: Tensor, factor: int) -> int:
    if input.ndim < 3 or (factor := as_size(factor)) < 1:
        raise RuntimeError(
            f"needs 3 or more dimensions and a positive factor, but got the shape {tuple(input.shape)} and {factor}."
        )
    return factor


@operator(DANLU | FUNCTIONAL)
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C r r, H, W) to (..., C, H r, W r)."""
    r = _checked_factor(input, upscale_factor)
    *lead, channels, height, width = input.shape
    if channels % (r * r) != 0:
        raise RuntimeError(f"the {channels} channels are no multiple of {r * r}, the square of the factor.")
    blocks = input.reshape(*lead, channels // (r * r), r, r, height, width).movedim((-4, -3), (-3, -1))
    return packed(blocks).view(*lead, channels // (r * r), height * r, width * r)


@operator(DANLU | FUNCTIONAL)
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """(..., C, H r, W r) to (..., C r r, H, W)."""
    r = _checked_factor(input, downscale_factor)
    *lead, channels, height, width = input.shape
    if height % r != 0 or width % r != 0:
        raise RuntimeError(f"the height {height} and the width {width} must be multiples of the factor {r}.")
    blocks = input.reshape(*lead, channels, height // r, r, width // r, r).movedim((-3, -1), (-4, -3))
    return packed(blocks).view(*lead, channels * r * r, height // r, width // r)


@operator(DANLU | FUNCTIONAL, aliases=["native_channel_shuffle"])
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves the channels of (N, C, ...), which stand in so many groups."""
    groups, channels = _checked_factor(input, groups), input.shape[1]
    if channels % groups != 0:
        raise RuntimeError(f"the {channels} channels do not make {groups} equal groups.")
    return packed(input.unflatten(1, (groups, channels // groups)).transpose(1, 2)).view(input.shape)
