"""Borders round a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import as_sizes, replaced
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import arange
from danlu._ops.entries import IndexAdd
from danlu._ops.families import apply, keeping_channels_last
from danlu._ops.gathering import added_to_zeros
from danlu._ops.operands import number_for, plain_number
from danlu._ops.registry import DANLU, FUNCTIONAL, Number, operator

Borders = tuple[tuple[int, int], ...]  # (before, after) for each dimension; a negative width cuts


def kept_part(shape: Sequence[int], borders: Borders) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Where the elements that survive lie in the input, and where in the output."""
    source, target = [], []
    for size, (before, after) in zip(shape, borders, strict=True):
        length = max(size + min(before, 0) + min(after, 0), 0)
        source.append(slice(max(-before, 0), max(-before, 0) + length))
        target.append(slice(max(before, 0), max(before, 0) + length))
    return tuple(source), tuple(target)


def _padded_spec(x: Spec, borders: Borders) -> Spec:
    shape = [size + before + after for size, (before, after) in zip(x.shape, borders, strict=True)]
    if any(size < 0 for size in shape):
        raise RuntimeError(f"the negative padding cuts more than there is: {x.shape} would become {tuple(shape)}.")
    return keeping_channels_last(x.like(shape), x)


class ConstantPad(Primitive):
    """x inside borders of the number `value`."""

    node_name = "ConstantPadNdBackward0"

    def infer(self, x: Spec, value: Spec, *, borders: Borders) -> Spec:
        return _padded_spec(x, borders)

    def compute(self, xp: ArrayModule, x: Array, value: Any, *, borders: Borders) -> Array:
        shape = [size + sum(border) for size, border in zip(x.shape, borders, strict=True)]
        result = xp.full(shape, xp.asarray(value).astype(x.dtype), x.dtype)
        source, target = kept_part(x.shape, borders)
        result[target] = x[source]
        return result

    def gradient_x(self, g: Tensor, borders: Borders) -> Any:
        return bind(ConstantPad, (g, 0), (tuple([(-before, -after) for before, after in borders]),))


def sources(count: Callable[[int, int], Any], size: int, border: tuple[int, int], mode: str) -> Any:
    """The entry of a dimension that each padded entry repeats. `count` is the `arange` of arrays or of tensors."""
    before, after = border
    place = count(-before, size + after)
    if mode == "replicate":
        return place.clip(0, size - 1)
    if mode == "reflect":
        return (size - 1) - abs(abs(place) - (size - 1))
    start, kept = max(-before, 0), size + min(before, 0) + min(after, 0)  # the cut comes before the wrapping
    return (place - start) % kept + start


class RepeatingPad(Primitive):
    """x inside borders that repeat its own elements, in the `mode` reflect, replicate or circular."""

    node_name = "PadBackward0"

    def infer(self, x: Spec, *, borders: Borders, mode: str) -> Spec:
        for dim, (size, border) in enumerate(zip(x.shape, borders, strict=True)):
            kept = (
                size + sum(min(width, 0) for width in border) if mode == "circular" else min(size, size + sum(border))
            )
            if border != (0, 0) and kept < 1:
                raise RuntimeError(f"dimension {dim} has {size} entries, too few for the {mode} padding {border}.")
            limit = size - (mode == "reflect")
            if mode != "replicate" and max(border) > max(limit, 0):
                raise RuntimeError(
                    f"{mode} padding can be at most {limit} wide in dimension {dim} of {x.shape}, but is {border}."
                )
        return _padded_spec(x, borders)

    def compute(self, xp: ArrayModule, x: Array, *, borders: Borders, mode: str) -> Array:
        for dim, border in enumerate(borders):
            if border != (0, 0):
                x = xp.take(x, sources(xp.arange, x.shape[dim], border, mode), dim)
        return x

    def gradient_x(self, g: Tensor, x_spec: Spec, borders: Borders, mode: str) -> Tensor:
        count = partial(arange, dtype=dtypes.int64, device=g.device)
        for dim, (size, border) in enumerate(zip(x_spec.shape, borders, strict=True)):
            if border != (0, 0):
                like = x_spec.like(replaced(g.shape, dim, size))
                g = added_to_zeros(like, dim, sources(count, size, border, mode), g, IndexAdd)
        return g


def _borders(input: Tensor, pad: Sequence[int]) -> Borders:
    widths = as_sizes(pad)
    if len(widths) % 2 or len(widths) > 2 * input.ndim:
        raise RuntimeError(
            f"the padding {widths} must hold two widths for each padded dimension of {tuple(input.shape)}, last first."
        )
    return (*[(0, 0)] * (input.ndim - len(widths) // 2), *zip(widths[-2::-2], widths[::-2], strict=True))


@operator(DANLU)
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Number = 0) -> Tensor:
    """Borders of `value`. `pad` holds the widths before and after the last dimension, then the one before, ..."""
    filler = number_for(plain_number(value), input.dtype)
    return apply(ConstantPad, (input, filler), None, (_borders(input, pad),))


@operator(FUNCTIONAL, name="pad")
def padded(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Borders that are "constant", or that "reflect", "replicate" or continue the input as "circular".

    `pad` holds the widths before and after the last dimension, then the one before it, and so on. A negative one cuts.
    """
    if mode == "constant":
        return constant_pad_nd(input, pad, 0 if value is None else value)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"the mode must be constant, reflect, replicate or circular, not {mode!r}.")
    if value:
        raise RuntimeError(f"only constant padding takes a value, but the mode is {mode!r}.")
    borders, count = _borders(input, pad), len(pad) // 2
    if count not in (1, 2, 3) or input.ndim - count not in (1, 2):
        raise NotImplementedError(
            f"{mode} padding takes 1 to 3 padded dimensions after one or two others, "
            f"but {count} of {tuple(input.shape)} are padded."
        )
    return apply(RepeatingPad, (input,), None, (borders, mode))
