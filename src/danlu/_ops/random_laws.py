"""How each distribution turns the random stream into values, in the amounts and the order that PyTorch does.

A law fills `out`, a dense array in the dtype in which `like` is computed, and returns the values. Draws go to the
elements in the order of their addresses.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from danlu._core.arrays import Array
from danlu._core.spec import Spec
from danlu._native.sampling import Stream

Law = Callable[[Stream, Array, Spec, Any, Any], Array]

_BLOCK = 16  # normal values that are made together: eight radii and eight angles
_NEEDS_64_BITS = 1 << 28  # the number of integers from which 32 bits a draw would be too biased


def _flat(array: Array) -> Array:
    """The real numbers of a dense array, as they lie in memory."""
    flat = array.ravel("K")
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def _unit(stream: Stream, out: Array, kind: Any = np.float64) -> Array:
    """Uniform values on [0, 1), laid out like `out`."""
    values = np.empty_like(out, kind)
    stream.uniform(values.ravel("K"), 0.0, 1.0)
    return values


def _paired_normal(stream: Stream, out: Array) -> Array:
    values = np.empty_like(out, np.float64)
    stream.normal(values.ravel("K"))
    return values


def uniform(stream: Stream, out: Array, like: Spec, low: float, high: float) -> Array:
    stream.uniform(_flat(out), low, high)
    if like.dtype._narrow:  # Rounding to fewer bits can reach the open end.
        narrow = like.dtype._numpy
        out[out.astype(narrow) == np.array(high).astype(narrow)] = low
    return out


def normal(stream: Stream, out: Array, like: Spec, mean: float, std: float) -> Array:
    flat = _flat(out)
    std = std / math.sqrt(2) if like.dtype.is_complex else std
    if flat.size < _BLOCK or not like.is_contiguous:
        flat[...] = _paired_normal(stream, flat) * std + mean
        return out
    whole = flat.size - flat.size % _BLOCK
    stream.normal_blocks(flat[:whole], mean, std)
    if whole < flat.size:  # The last block overlaps the one before it.
        if not like.dtype._narrow:
            stream.uniform(flat[whole:], 0.0, 1.0)  # PyTorch draws these too, and then overwrites them.
        stream.normal_blocks(flat[-_BLOCK:], mean, std)
    return out


def shifted_normal(stream: Stream, out: Array, like: Spec, mean: Any, std: Any) -> Array:
    """`normal` where the mean or the deviation is an array."""
    if not np.all(std >= 0):
        raise RuntimeError(f"std must not be negative or NaN, but its least value is {np.min(std)}.")
    return normal(stream, out, like, 0.0, 1.0) * std + mean


def log_normal(stream: Stream, out: Array, like: Spec, mean: float, std: float) -> Array:
    return np.exp(_paired_normal(stream, out) * std + mean)


def exponential(stream: Stream, out: Array, like: Spec, rate: float, _: None) -> Array:
    return np.log1p(-_unit(stream, out)) / -rate


def cauchy(stream: Stream, out: Array, like: Spec, median: float, sigma: float) -> Array:
    return median + sigma * np.tan(math.pi * (_unit(stream, out) - 0.5))


def geometric(stream: Stream, out: Array, like: Spec, p: float, _: None) -> Array:
    return np.ceil(np.log(_unit(stream, out)) / math.log1p(-p))


def bernoulli(stream: Stream, out: Array, like: Spec, p: Any, _: None) -> Array:
    if not np.all((p >= 0) & (p <= 1)):
        raise RuntimeError(f"probabilities must be in [0, 1], but they range from {np.min(p)} to {np.max(p)}.")
    single = isinstance(p, np.ndarray) and p.dtype == np.float32
    return _unit(stream, out, np.float32 if single else np.float64) < p


def _integers(stream: Stream, out: Array, low: int, count: int, wide: bool) -> Array:
    values = out if out.dtype == np.int64 else np.empty_like(out, np.int64)
    stream.integers(values.ravel("K"), low, count % 2**64, wide)
    return values


def integers(stream: Stream, out: Array, like: Spec, first: int, last: int) -> Array:
    return _integers(stream, out, first, last - first + 1, last - first + 1 >= _NEEDS_64_BITS)


def natural_numbers(stream: Stream, out: Array, like: Spec, last: int, _: None) -> Array:
    """From 0 to the largest whole number of the dtype, where the dtype and not the range sets the bits of a draw."""
    return _integers(stream, out, 0, last + 1, like.dtype.itemsize == 8)


def permutation(stream: Stream, out: Array, like: Spec, *_: None) -> Array:
    values = out if out.dtype == np.int64 else np.empty_like(out, np.int64)
    stream.permutation(values)
    return values


def _doubles(values: Any, like: Spec) -> Array:
    """A copy in which a native sampler replaces each parameter by its draw."""
    return np.array(np.broadcast_to(values, like.shape), np.float64, order="C")


def poisson(stream: Stream, out: Array, like: Spec, rate: Array, _: None) -> Array:
    if not np.all(rate >= 0):
        raise RuntimeError(f"a rate must not be negative or NaN, but the least is {np.min(rate)}.")
    values = _doubles(rate, like)
    stream.poisson(values.ravel())
    return values


def binomial(stream: Stream, out: Array, like: Spec, count: Array, p: Array) -> Array:
    values = _doubles(count, like)
    stream.binomial(values.ravel(), _doubles(p, like).ravel())
    return values


def gamma(stream: Stream, out: Array, like: Spec, shape: Array, _: None) -> Array:
    values = _doubles(shape, like)
    stream.gamma(values.ravel())
    return np.maximum(values, np.finfo(out.dtype).tiny)


def categories(stream: Stream, out: Array, like: Spec, weights: Array, replacement: bool) -> Array:
    """For each row of weights, as many indices as `out` has columns."""
    if not (np.isfinite(weights).all() and (weights >= 0).all()):
        raise RuntimeError("the probability tensor contains inf, NaN or a negative element.")
    if not weights.any(-1).all():
        raise RuntimeError("the probabilities of a row sum to zero, so there is nothing to draw.")
    if replacement and out.shape[-1] > 1:
        totals = np.cumsum(weights, -1)
        return _search_rows(totals / totals[..., -1:], _unit(stream, out))
    # A race: each category arrives after an exponential time at its own rate, and the first ones are taken.
    speeds = weights / exponential(stream, np.empty(weights.shape), like, 1.0, None).astype(weights.dtype)
    if out.shape[-1] == 1:
        return speeds.argmax(-1, keepdims=True)
    if 4 * (count := out.shape[-1]) > speeds.shape[-1] or (np.count_nonzero(speeds, -1) < count).any():
        return np.argsort(-speeds, -1, kind="stable")[..., :count]
    first = np.argpartition(speeds, -count, -1)[..., -count:]
    return np.take_along_axis(first, np.argsort(-np.take_along_axis(speeds, first, -1), -1), -1)


def _search_rows(ascending: Array, values: Array) -> Array:
    """`searchsorted` for each row, by bisecting all rows at once."""
    if ascending.size == ascending.shape[-1]:
        return np.searchsorted(ascending.ravel(), values)
    low, high = np.zeros(values.shape, np.int64), np.full(values.shape, ascending.shape[-1] - 1)
    for _ in range(ascending.shape[-1].bit_length()):
        middle = (low + high) // 2
        beyond = np.take_along_axis(ascending, middle, -1) < values
        low, high = np.where(beyond, middle + 1, low), np.where(beyond, high, middle)
    return low
