"""Running sums, products and extremes along a dimension, and differences."""

from __future__ import annotations

from typing import Any, ClassVar

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import as_size, wrap_dim
from danlu._core.modes import local
from danlu._core.primitive import ALL, INEXACT, REALS, Kind, Primitive, require
from danlu._core.primitives import cast, clone
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import DtypeLike
from danlu._ops.gathering import added_to_zeros
from danlu._ops.joining import cat
from danlu._ops.lines import as_lines, lowered
from danlu._ops.operands import conjugate
from danlu._ops.padding import constant_pad_nd
from danlu._ops.rearranging import flip, reversed_view
from danlu._ops.registry import operator, returns
from danlu._ops.selection import where

_CUMMAX, _CUMMIN = returns("cummax", "values indices"), returns("cummin", "values indices")


def _shifted(x: Tensor, dim: int, steps: int, filler: int = 0) -> Tensor:
    """y[i] = x[i + steps] along `dim`, and `filler` where that lies outside."""
    return constant_pad_nd(x, [*[0, 0] * (x.ndim - 1 - dim), -steps, steps], filler)


class DiscountedSums(Primitive):
    """y[i] = x[i] + factors[i + 1] y[i + 1], along `dim`. Nothing is divided, so a factor may be zero."""

    kind = Kind.ALONG

    def infer(self, x: Spec, factors: Spec, *, dim: int) -> Spec:
        return x.like()

    def compute(self, xp: ArrayModule, x: Array, factors: Array, *, dim: int) -> Array:
        y, links, reach = xp.moveaxis(x, dim, 0).copy(), xp.moveaxis(factors, dim, 0)[1:], 1
        while reach < len(y):  # by doubling: links[i] is the product of the `reach` factors after i
            y[:-reach] += links * y[reach:]
            links, reach = links[:-reach] * links[reach:], 2 * reach
        return xp.moveaxis(y, 0, dim)

    def gradient(self, g: Tensor, factors: Tensor, y: Tensor, dim: int) -> Any:
        # The adjoint runs the other way: s[i] = g[i] + factors[i] s[i - 1].
        links = _shifted(reversed_view(conjugate(factors), dim), dim, -1)
        s = flip(_discounted_sums(reversed_view(g, dim), links, dim), dim)
        return s, _shifted(s, dim, -1) * conjugate(y)


def _discounted_sums(x: Tensor, factors: Tensor, dim: int) -> Tensor:
    return bind(DiscountedSums, (x, factors), (dim,))


class _Scan(Primitive):
    kind = Kind.ALONG
    accepts: ClassVar[frozenset[dtypes.Category]] = ALL

    def infer(self, x: Spec, *, dim: int) -> Spec:
        return x.like(dtype=require(x.dtype, self.accepts))

    def compute(self, xp: ArrayModule, x: Array, *, dim: int) -> Array:
        return self.scan(xp, x.astype(xp.float64) if x.dtype == xp.float32 else x, dim)

    def scan(self, xp: ArrayModule, x: Array, dim: int) -> Array:
        raise NotImplementedError(f"{self.name} has no implementation on arrays.")


class Cumsum(_Scan):
    """y[i] = x[0] + ... + x[i]."""

    def scan(self, xp: ArrayModule, x: Array, dim: int) -> Array:
        return xp.cumsum(x, dim)

    def gradient_x(self, g: Tensor, dim: int) -> Tensor:
        return flip(bind(Cumsum, (reversed_view(g, dim),), (dim,)), dim)


class Cumprod(_Scan):
    """y[i] = x[0] ... x[i]."""

    def scan(self, xp: ArrayModule, x: Array, dim: int) -> Array:
        return xp.cumprod(x, dim)

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor, dim: int) -> Any:
        return conjugate(_shifted(y, dim, -1, 1)) * _discounted_sums(g, conjugate(x), dim)


class Logcumsumexp(_Scan):
    """y[i] = log(exp x[0] + ... + exp x[i])."""

    accepts = INEXACT & REALS

    def scan(self, xp: ArrayModule, x: Array, dim: int) -> Array:
        return xp.logaddexp.accumulate(x, dim)

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor, dim: int) -> Tensor:
        y = where(y.isneginf(), dtypes.finfo(y.dtype).min, y)
        if local.mode.grad:  # the linear-time form below takes log g, which has no derivative at 0
            return (x - y).exp() * _discounted_sums(g, (y.roll(1, dim) - y).clamp_max(0).exp(), dim)
        # The sum of g[j] exp(x[i] - y[j]) over j >= i, in logarithms: the positive and the negative g apart.
        logs = (reversed_view(part.clamp_min(0).log() - y, dim) for part in (g, -g))
        positive, negative = ((reversed_view(logcumsumexp(terms, dim), dim) + x).exp() for terms in logs)
        return positive - negative


class Cummax(Primitive):
    """The largest value so far along `dim`, and where it last occurred. NaN propagates."""

    kind, ufunc = Kind.ALONG, "maximum"

    def infer(self, x: Spec, *, dim: int) -> tuple[Spec, Spec]:
        return x.like(dtype=require(x.dtype, REALS)), x.like(dtype=dtypes.int64)

    def compute(self, xp: ArrayModule, x: Array, *, dim: int) -> tuple[Array, Array]:
        values = getattr(xp, self.ufunc).accumulate(x, dim)
        place = xp.arange(x.shape[dim]).reshape([x.shape[dim]] + [1] * (x.ndim - 1 - dim))
        return values, xp.maximum.accumulate(xp.where((x == values) | (x != x), place, 0), dim)

    def gradient_x(self, g: Tensor, y1: Tensor, x_spec: Spec, dim: int) -> Tensor:
        return added_to_zeros(x_spec, dim, y1, g)


class Cummin(Cummax):
    """The smallest value so far along `dim`, and where it last occurred."""

    ufunc = "minimum"


def _scanned(primitive: type[_Scan], input: Tensor, dim: int, dtype: DtypeLike) -> Tensor:
    default = input.dtype if input.dtype._differentiable else dtypes.int64
    x, dim = as_lines(cast(input, default if dtype is None else dtypes.as_dtype(dtype)), dim)
    return lowered(bind(primitive, (x,), (dim,)), input)


@operator(inplace=True)
def cumsum(input: Tensor, dim: int, *, dtype: DtypeLike = None) -> Tensor:
    """The running sum along `dim`. Integers are summed as int64."""
    return _scanned(Cumsum, input, dim, dtype)


@operator(inplace=True)
def cumprod(input: Tensor, dim: int, *, dtype: DtypeLike = None) -> Tensor:
    """The running product along `dim`. Integers are multiplied as int64."""
    return _scanned(Cumprod, input, dim, dtype)


@operator()
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """The logarithm of the running sum of exponentials along `dim`, free of overflow."""
    return _scanned(Logcumsumexp, input, dim, input.dtype)


def _extremes(primitive: type[Cummax], input: Tensor, dim: int) -> list[Tensor]:
    x, dim = as_lines(input, dim)
    return [lowered(result, input) for result in bind(primitive, (x,), (dim,))]


@operator()
def cummax(input: Tensor, dim: int) -> Any:
    """The (values, indices) of the running maximum along `dim`."""
    return _CUMMAX(*_extremes(Cummax, input, dim))


@operator()
def cummin(input: Tensor, dim: int) -> Any:
    """The (values, indices) of the running minimum along `dim`."""
    return _CUMMIN(*_extremes(Cummin, input, dim))


@operator()
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences of neighbours along `dim`, taken `n` times, after `prepend` and `append` are joined on."""
    if not input.ndim or (n := as_size(n)) < 0:
        raise RuntimeError(f"needs a dimension and n >= 0, but the shape is {tuple(input.shape)} and n is {n}.")
    dim = wrap_dim(dim, input.ndim)
    if n == 0:
        return clone(input)
    parts = [part for part in (prepend, input, append) if part is not None]
    x, lead = cat(parts, dim) if len(parts) > 1 else input, [slice(None)] * dim
    for _ in range(n):
        later, earlier = x[(*lead, slice(1, None))], x[(*lead, slice(-1))]
        x = later != earlier if x.dtype is dtypes.bool else later - earlier
    return x
