"""Dropout. The mask is a function of a key and a counter, so backward draws it again and nothing is saved."""

from __future__ import annotations

import warnings
from typing import Any

from danlu._core import devices
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.generator import generator_of
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._core.writes import assign
from danlu._ops.activations import SELU_ALPHA, SELU_SCALE
from danlu._ops.reductions import require_inexact
from danlu._ops.registry import DANLU, FUNCTIONAL, operator, publish

_GROUP_COUNTERS = 16  # a group of 64 elements takes word 0 of 16 counters, then word 1, and so on


def philox(xp: ArrayModule, key: int, first: int, count: int) -> Array:
    """The four words of Philox4x32-10 for each of `count` counters from `first`, in the shape (4, count)."""
    word, shift = xp.uint64(0xFFFFFFFF), xp.uint64(32)
    counters = xp.arange(count, dtype=xp.uint64) + xp.uint64(first % 2**64)
    a, b = counters & word, counters >> shift
    c = d = xp.zeros_like(a)
    for number in range(10):
        low_key = xp.uint64((key + number * 0x9E3779B9) % 2**32)
        high_key = xp.uint64(((key >> 32) + number * 0xBB67AE85) % 2**32)
        p, q = a * xp.uint64(0xD2511F53), c * xp.uint64(0xCD9E8D57)
        a, b, c, d = (q >> shift) ^ b ^ low_key, q & word, (p >> shift) ^ d ^ high_key, p & word
    return xp.stack([a, b, c, d])


def _counters_for(count: int) -> int:
    return -(-count // (4 * _GROUP_COUNTERS)) * _GROUP_COUNTERS


class Dropout(Primitive):
    """x times `scale` where the element's random 32-bit word is at least `threshold`, and times zero elsewhere."""

    draws_random = True

    def infer(self, x: Spec, key: Spec, counter: Spec, *, threshold: int, scale: float) -> Spec:
        return x.formatted(devices.preserve_format)

    def compute(self, xp: ArrayModule, x: Array, key: int, counter: int, *, threshold: int, scale: float) -> Array:
        words = philox(xp, key, counter, _counters_for(x.size)).reshape(4, -1, _GROUP_COUNTERS).swapaxes(0, 1)
        kept = words.reshape(-1)[: x.size].reshape(x.shape) >= threshold
        return x * xp.where(kept, scale, 0).astype(x.dtype)

    def gradient_x(self, g: Tensor, key: int, counter: int, threshold: int, scale: float) -> Any:
        return bind(Dropout, (g, key, counter), (threshold, scale))


def threshold_for(p: float) -> int:
    """The 32-bit word below which a share p of all words lie."""
    return min(round(p * 2**32), 2**32 - 1)


def as_signed(value: int) -> int:
    """The same 64 bits, as a kernel's integer argument."""
    return value - 2**64 if value >= 2**63 else value


def _masked(input: Tensor, p: float, scale: float, by_channel: bool) -> Tensor:
    """`input` times `scale`, with each element, or each whole channel of each sample, zeroed with probability p."""
    if by_channel:
        if input.ndim < 2:
            raise RuntimeError(f"dropping channels needs (batch, channels, ...), but the shape is {input._spec.shape}.")
        return input * _masked(input.new_ones((*input.shape[:2], *[1] * (input.ndim - 2))), p, scale, False)
    key, counter = generator_of(input._spec.device)._reserve(0 if input.is_meta else _counters_for(input._spec.numel))
    params = (threshold_for(p), scale)
    return bind(Dropout, (require_inexact(input), as_signed(key), as_signed(counter)), params)


def _drop(
    input: Tensor, p: float, training: bool, inplace: bool = False, by_channel: bool = False, alpha: bool = False
) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"the probability of dropping must be between 0 and 1, not {p}.")
    if not training or p == 0 or input._spec.numel == 0:
        return input
    p = float(p)
    if p == 1:
        result = input * 0
    elif alpha:
        # A dropped element takes SELU's lower limit, and an affine map then restores zero mean and unit variance.
        limit = SELU_ALPHA * SELU_SCALE
        scale = ((limit * limit * p + 1) * (1 - p)) ** -0.5
        result = _masked(require_inexact(input) + limit, p, scale, by_channel) - limit * scale * (1 - p)
    else:
        result = _masked(input, p, 1 / (1 - p), by_channel)
    return assign(input, result) if inplace else result


def _drop_channels(input: Tensor, p: float, training: bool, inplace: bool, batched: bool) -> Tensor:
    if batched:
        return _drop(input, p, training, inplace, by_channel=True)
    result = _drop(input.unsqueeze(0), p, training, inplace, by_channel=True)
    return input if inplace else result.squeeze(0)


def _warn_of_rank(input: Tensor, ranks: tuple[int, ...], name: str) -> None:
    if input.ndim not in ranks:
        warnings.warn(
            f"{name} is meant for {' or '.join(map(str, ranks))} dimensions, but the input has {input.ndim}. "
            "Use the form that matches the number of spatial dimensions.",
            stacklevel=4,
        )


@operator(FUNCTIONAL)
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with probability p, and scales the others by 1 / (1 - p)."""
    return _drop(input, p, training, inplace)


@operator(FUNCTIONAL)
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (batch, channels, length) or (channels, length)."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"the input must have 2 or 3 dimensions, but its shape is {input._spec.shape}.")
    return _drop_channels(input, p, training, inplace, batched=input.ndim == 3)


@operator(FUNCTIONAL)
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (batch, channels, height, width). The first dimension is always the batch."""
    _warn_of_rank(input, (4,), "dropout2d")
    return _drop_channels(input, p, training, inplace, batched=True)


@operator(FUNCTIONAL)
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (batch, channels, depth, height, width), with or without the batch."""
    _warn_of_rank(input, (4, 5), "dropout3d")
    return _drop_channels(input, p, training, inplace, batched=input.ndim == 5)


@operator(FUNCTIONAL)
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """The dropout for SELU networks, which keeps zero mean and unit variance."""
    return _drop(input, p, training, inplace, alpha=True)


@operator(FUNCTIONAL)
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels."""
    return _drop(input, p, training, inplace, by_channel=True, alpha=True)


def _publish_at_top_level(name: str, by_channel: bool, alpha: bool) -> None:
    def function(input: Tensor, p: float, train: bool) -> Tensor:
        return _drop(input, p, train, False, by_channel, alpha)

    function.__doc__ = f"If `train`, drops each {'channel' if by_channel else 'element'} with probability p."
    publish(function, DANLU, name, inplace=DANLU)


_publish_at_top_level("dropout", by_channel=False, alpha=False)
_publish_at_top_level("feature_dropout", by_channel=True, alpha=False)
_publish_at_top_level("alpha_dropout", by_channel=False, alpha=True)
_publish_at_top_level("feature_alpha_dropout", by_channel=True, alpha=True)
