"""Deformable convolution (Dai et al., 2017; Zhu et al., 2019): the primitives beneath `vision.ops.deform_conv2d`.

Tap k of output pixel p reads x bilinearly at its usual place plus offset[k, p], with zeros outside, times mask[k, p].
What all taps read are the *patches*, (groups, output pixels, taps * channels of a group), and the rest is a product.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind, bind_several
from danlu._core.geometry import Shape
from danlu._core.modes import local
from danlu._core.primitive import FLOATS, Call, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import arange
from danlu._ops.joining import stack
from danlu._ops.operands import Values
from danlu._ops.products import require_one_dtype


class Deformation(NamedTuple):
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int

    def output_size(self, size: Shape) -> Shape:
        axes = zip(size, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        return tuple((n + 2 * pad - gap * (taps - 1) - 1) // step + 1 for n, taps, step, pad, gap in axes)


class _Library(NamedTuple):
    """What arrays and tensors spell differently."""

    arange: Callable[[int, Values], Values]  # 0, 1, ..., in the dtype of the second argument
    floor: Callable[[Values], Values]
    whole: Callable[[Values], Values]  # as int64
    stack: Callable[[Values, Values], Values]  # along a new last dimension
    add_rows: Callable[[int, Values, Values], Values]  # so many rows of zeros, to which each is added at its index


def _for_arrays(xp: ArrayModule) -> _Library:
    def add_rows(count: int, index: Array, rows: Array) -> Array:
        xp.add.at(sums := xp.zeros((count, rows.shape[-1]), rows.dtype), index, rows)
        return sums

    return _Library(
        lambda n, like: xp.arange(n, dtype=like.dtype),
        xp.floor,
        lambda x: x.astype(xp.int64),
        lambda a, b: xp.stack([a, b], -1),
        add_rows,
    )


_FOR_TENSORS = _Library(
    lambda n, like: arange(n, dtype=like.dtype, device=like.device),
    lambda x: x.detach().floor(),
    lambda x: x.long(),
    lambda a, b: stack([a, b], -1),
    lambda count, index, rows: rows.new_zeros((count, rows.shape[-1])).index_put((index,), rows, accumulate=True),
)


def _channels_last(x: Values) -> Values:
    return x.swapaxes(1, 2).swapaxes(2, 3)


def _channels_first(x: Values) -> Values:
    return x.swapaxes(2, 3).swapaxes(1, 2)


class _Sampler:
    """The bilinear samples of one call, each as (N, H', W', offset groups, kernel rows, kernel columns)."""

    def __init__(self, library: _Library, shape: Shape, offset: Values, mask: Values, d: Deformation) -> None:
        self.library, self.shape, self.groups, self.taps = library, shape, d.groups, math.prod(d.kernel)
        self.sets = offset.shape[1] // (2 * self.taps)
        self.grid = (shape[0], *offset.shape[2:], self.sets, *d.kernel)
        self.rows = shape[0] * shape[2] * shape[3] * self.sets
        self.mask = 1 if mask is None else _channels_last(mask).reshape(self.grid)
        offset = _channels_last(offset).reshape(*self.grid, 2)
        self.before, self.distance = [], []
        for axis in (0, 1):
            start = self._along(1 + axis, offset) * d.stride[axis] - d.padding[axis]
            place = start + self._along(4 + axis, offset) * d.dilation[axis] + offset[..., axis]
            place = place.clip(-2, shape[2 + axis] + 1)
            self.before.append(library.whole(library.floor(place)))
            self.distance.append(place - library.floor(place))

    def _along(self, dim: int, like: Values) -> Values:
        return self.library.arange(self.grid[dim], like).reshape(self.grid[dim], *[1] * (5 - dim))

    def _corners(self) -> Iterator[tuple[Values, Values, Values, Values]]:
        """For each of the four: its row in `_as_rows(x)`, its weight, and that weight's slopes along y and x."""
        (top, left), (down, right), (height, width) = self.before, self.distance, self.shape[2:]
        for i, j in ((0, 0), (0, 1), (1, 0), (1, 1)):
            inside = (top >= -i) & (top < height - i) & (left >= -j) & (left < width - j)
            pixel = (self._along(0, top) * height + top + i) * width + left + j
            u, v = (down if i else 1 - down) * inside, (right if j else 1 - right) * inside
            yield (pixel * self.sets + self._along(3, top)) * inside, u * v, v * (2 * i - 1), u * (2 * j - 1)

    def _as_rows(self, x: Values) -> Values:
        return _channels_last(x).reshape(self.rows, self.shape[1] // self.sets)

    def _as_samples(self, patches: Values) -> Values:
        pixels, channels = patches.shape[1], self.shape[1]
        by_tap = patches.swapaxes(0, 1).reshape(pixels, self.groups, self.taps, channels // self.groups).swapaxes(1, 2)
        by_set = by_tap.reshape(pixels, self.taps, self.sets, channels // self.sets).swapaxes(1, 2)
        return by_set.reshape(*self.grid, channels // self.sets)

    def gather(self, x: Values) -> Values:
        rows, pixels, channels = self._as_rows(x), math.prod(self.grid[:3]), self.shape[1]
        samples: Values = sum(rows[index] * (weight * self.mask)[..., None] for index, weight, *_ in self._corners())
        by_tap = samples.reshape(pixels, self.sets, self.taps, channels // self.sets).swapaxes(1, 2)
        by_group = by_tap.reshape(pixels, self.taps, self.groups, channels // self.groups).swapaxes(1, 2)
        return by_group.reshape(pixels, self.groups, self.taps * channels // self.groups).swapaxes(0, 1)

    def scatter(self, patches: Values) -> Values:
        samples, (batch, channels, height, width) = self._as_samples(patches), self.shape
        rows: Values = sum(
            self.library.add_rows(self.rows, index, samples * (weight * self.mask)[..., None])
            for index, weight, *_ in self._corners()
        )
        return _channels_first(rows.reshape(batch, height, width, channels))

    def slopes(self, x: Values, patches: Values) -> tuple[Values, Values]:
        rows, samples, (value, along_y, along_x) = self._as_rows(x), self._as_samples(patches), (0, 0, 0)
        for index, weight, slope_y, slope_x in self._corners():
            dot = (rows[index] * samples).sum(axis=-1)
            value, along_y, along_x = value + dot * weight, along_y + dot * slope_y, along_x + dot * slope_x
        offset, mask = self.library.stack(along_y * self.mask, along_x * self.mask), cast(Values, value)
        entries, leading = self.sets * self.taps, self.grid[:3]
        return _channels_first(offset.reshape(*leading, 2 * entries)), _channels_first(mask.reshape(*leading, entries))


def _as_matrices(weight: Values, groups: int) -> Values:
    """(groups, outputs of a group, the length of a patch)."""
    return _channels_last(weight).reshape(groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))


def _check(x: Spec, offset: Spec, mask: Spec | None, weight: Spec, d: Deformation) -> Shape:
    """The shape of the result."""
    size, taps = d.output_size(x.shape[2:]), math.prod(d.kernel)
    if x.shape[1] != d.groups * weight.shape[1] or weight.shape[0] % d.groups != 0:
        raise RuntimeError(f"the input {x.shape} and the weight {weight.shape} do not divide into the same groups.")
    if any(n < 1 for n in (*size, *x.shape[2:])):
        raise RuntimeError(f"the input {x.shape} with padding {d.padding} is smaller than the kernel's reach.")
    sets = offset.shape[1] // (2 * taps)
    if sets < 1 or offset.shape != (x.shape[0], 2 * sets * taps, *size):
        raise RuntimeError(
            f"the offset must be ({x.shape[0]}, {2 * taps} * offset groups, {size[0]}, {size[1]}), not {offset.shape}."
        )
    if x.shape[1] % sets != 0:
        raise RuntimeError(f"the input's {x.shape[1]} channels do not divide into {sets} offset groups.")
    if mask is not None and mask.shape != (x.shape[0], sets * taps, *size):
        raise RuntimeError(f"the mask must be {(x.shape[0], sets * taps, *size)}, but is {mask.shape}.")
    return x.shape[0], weight.shape[0], *size


class DeformedConvolution(Primitive):
    """The patches times the weight, plus the bias. The backward pass gathers the patches again."""

    def infer(
        self, x: Spec, offset: Spec, mask: Spec | None, weight: Spec, bias: Spec | None, *, deformation: Deformation
    ) -> Spec:
        require_one_dtype(input=x, offset=offset, mask=mask, weight=weight, bias=bias)
        if bias is not None and bias.shape != weight.shape[:1]:
            raise RuntimeError(f"the weight {weight.shape} needs a bias of {weight.shape[:1]}, not {bias.shape}.")
        return x.like(_check(x, offset, mask, weight, deformation), require(x.dtype, FLOATS))

    def compute(
        self,
        xp: ArrayModule,
        x: Array,
        offset: Array,
        mask: Array,
        weight: Array,
        bias: Array,
        *,
        deformation: Deformation,
    ) -> Array:
        patches = _Sampler(_for_arrays(xp), x.shape, offset, mask, deformation).gather(x)
        y = (patches @ _as_matrices(weight, deformation.groups).swapaxes(1, 2)).swapaxes(0, 1)
        y = y.reshape(len(x), *offset.shape[2:], len(weight))
        return _channels_first(y if bias is None else y + bias)

    def flops(self, call: Call) -> int:
        return int(2 * call.outputs[0].numel * math.prod(call.inputs[3].shape[1:]))

    def gradient(
        self,
        g: Tensor,
        x: Tensor,
        offset: Tensor,
        mask: Tensor | None,
        weight: Tensor,
        deformation: Deformation,
        needs: Sequence[bool],
    ) -> Any:
        # A higher derivative must see how the samples depend on the offset, so it goes through the formulas.
        sampler = _Sampler(_FOR_TENSORS, x.shape, offset, mask, deformation) if local.mode.grad else None
        groups, params, pixels = deformation.groups, (deformation,), g.shape[0] * g.shape[2] * g.shape[3]
        dy = _channels_last(g).contiguous().reshape(pixels, groups, g.shape[1] // groups).swapaxes(0, 1)
        dx = doffset = dmask = dweight = None
        if needs[3]:
            patches = sampler.gather(x) if sampler else bind(DeformedPatches, (x, offset, mask), params)
            dweight = _channels_first((dy.mT @ patches).reshape(_channels_last(weight).shape))
            del patches
        dpatches = dy @ _as_matrices(weight, groups) if any(needs[:3]) else None
        if needs[0]:
            dx = (
                sampler.scatter(dpatches)
                if sampler
                else bind(DeformedScatter, (dpatches, offset, mask), (deformation, x._spec.shape))
            )
        if needs[1] or needs[2]:
            doffset, dmask = (
                sampler.slopes(x, dpatches)
                if sampler
                else bind_several(DeformedSlopes, (x, offset, mask, dpatches), params)
            )
        return (
            dx,
            doffset if needs[1] else None,
            dmask if needs[2] else None,
            dweight,
            g.sum((0, 2, 3)) if needs[4] else None,
        )


class DeformedPatches(Primitive):
    """The patches. Like the next two, it serves first derivatives only."""

    def infer(self, x: Spec, offset: Spec, mask: Spec | None, *, deformation: Deformation) -> Spec:
        length = math.prod(deformation.kernel) * x.shape[1] // deformation.groups
        return x.like((deformation.groups, x.shape[0] * math.prod(offset.shape[2:]), length))

    def compute(self, xp: ArrayModule, x: Array, offset: Array, mask: Array, *, deformation: Deformation) -> Array:
        return _Sampler(_for_arrays(xp), x.shape, offset, mask, deformation).gather(x)


class DeformedScatter(Primitive):
    """The gradient of an input of `shape`, from that of the patches."""

    def infer(self, patches: Spec, offset: Spec, mask: Spec | None, *, deformation: Deformation, shape: Shape) -> Spec:
        return offset.like(shape)

    def compute(
        self, xp: ArrayModule, patches: Array, offset: Array, mask: Array, *, deformation: Deformation, shape: Shape
    ) -> Array:
        return _Sampler(_for_arrays(xp), shape, offset, mask, deformation).scatter(patches)


class DeformedSlopes(Primitive):
    """The gradients of the offset and of the mask, from that of the patches."""

    def infer(self, x: Spec, offset: Spec, mask: Spec | None, patches: Spec, *, deformation: Deformation) -> Any:
        return offset.like(), offset.like((offset.shape[0], offset.shape[1] // 2, *offset.shape[2:]))

    def compute(
        self, xp: ArrayModule, x: Array, offset: Array, mask: Array, patches: Array, *, deformation: Deformation
    ) -> Any:
        return _Sampler(_for_arrays(xp), x.shape, offset, mask, deformation).slopes(x, patches)
