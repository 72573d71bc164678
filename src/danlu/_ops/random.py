"""Tensors of random values whose distribution is given by numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from danlu._core import devices, dtypes, primitives
from danlu._core.arrays import Array, ArrayModule
from danlu._core.devices import DeviceLike
from danlu._core.dispatch import bind
from danlu._core.dtypes import Category
from danlu._core.generator import Generator, generator_of
from danlu._core.geometry import as_size
from danlu._core.primitive import FLOATS, INEXACT, REALS, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._core.writes import assign
from danlu._ops import random_laws as laws
from danlu._ops.creation import DtypeLike, finished, like_spec, new_spec
from danlu._ops.operands import Sizes, given_size
from danlu._ops.random_laws import Law
from danlu._ops.registry import DANLU, METHOD, operator, publish


class Draw(Primitive):
    """Values from `law` with the parameters `first` and `second`, in the shape and memory order of `like`."""

    draws_random = True
    places_output = True

    def infer(self, first: Spec | None, second: Spec | None, *, law: Law, like: Spec, generator: Generator) -> Spec:
        return like.formatted(devices.preserve_format)

    def compute(self, xp: ArrayModule, first: Any, second: Any, *, law: Law, like: Spec, generator: Generator) -> Array:
        dense = like.formatted(devices.preserve_format, dtypes.widened(like.dtype))
        out = (
            np.ndarray(dense.shape, dense.dtype._numpy, strides=dense.byte_strides)
            if dense.numel
            else np.empty(dense.shape, dense.dtype._numpy)
        )
        return law(generator._draws(), out, like, first, second)

    def gradient_first(self, first_spec: Spec) -> Tensor:
        return primitives.full(first_spec.like(), 0)

    def gradient_second(self, second_spec: Spec) -> Tensor:
        return primitives.full(second_spec.like(), 0)


def draw(
    law: Law,
    like: Spec,
    generator: Generator | None,
    first: Any = None,
    second: Any = None,
    primitive: type[Draw] = Draw,
) -> Tensor:
    if generator is None:
        generator = generator_of(like.device)
    elif not isinstance(generator, Generator):
        raise TypeError(
            f"generator must be a danlu.Generator, not a {type(generator).__module__}.{type(generator).__name__}."
        )
    return bind(primitive, (first, second), (law, like, generator))


def redraw(
    target: Tensor, accepted: frozenset[Category], law: Law, generator: Generator | None, *parameters: Any
) -> Tensor:
    """Write new draws over `target`."""
    require(target._spec.dtype, accepted)
    return assign(target, draw(law, target._spec.public, generator, *parameters))


def _demand(holds: bool, rule: str, found: object) -> None:
    if not holds:
        raise RuntimeError(f"{rule}, but got {found}.")


def _family(name: str, contents: str, law: Law) -> None:
    """Publish `name` and `name_like`, for a law with the parameters 0 and 1."""

    def make(spec: Spec, generator: Generator | None, requires_grad: bool) -> Tensor:
        require(spec.dtype, INEXACT)
        return finished(draw(law, spec, generator, 0.0, 1.0), requires_grad)

    def plain(
        *sizes: Sizes,
        size: Sizes | None = None,
        generator: Generator | None = None,
        dtype: DtypeLike = None,
        layout: devices.layout | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        return make(new_spec(given_size(sizes, size), dtype, device, layout), generator, requires_grad)

    def like(
        input: Tensor,
        *,
        generator: Generator | None = None,
        dtype: DtypeLike = None,
        layout: devices.layout | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
        memory_format: devices.memory_format | None = None,
    ) -> Tensor:
        return make(like_spec(input, dtype, device, layout, memory_format), generator, requires_grad)

    plain.__doc__ = f"A tensor of {contents}."
    like.__doc__ = f"A tensor of {contents}, with the shape, dtype, device and layout of `input`."
    publish(plain, DANLU, name)
    publish(like, DANLU, f"{name}_like")


_family("rand", "uniform values from [0, 1)", laws.uniform)
_family("randn", "standard normal values", laws.normal)


@operator(METHOD)
def uniform_(
    input: Tensor, from_: float = 0.0, to: float = 1.0, *, generator: Generator | None = None, **named: float
) -> Tensor:
    """Fill with uniform values from [from, to)."""
    low, high = float(named.pop("from", from_)), float(to)
    _refuse_unknown(named)
    largest = _largest_value(require(input._spec.dtype, INEXACT))
    _demand(
        -largest <= low <= high <= largest and high - low <= largest,
        f"from <= to must hold within the range of {input.dtype}",
        (low, high),
    )
    return redraw(input, INEXACT, laws.uniform, generator, low, high)


@operator(METHOD)
def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with normal values."""
    _demand(std >= 0, "std must not be negative", std)
    return redraw(input, INEXACT, laws.normal, generator, float(mean), float(std))


@operator(METHOD)
def log_normal_(input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with values whose logarithm is normal, with this mean and deviation."""
    _demand(std > 0, "std must be positive", std)
    return redraw(input, FLOATS, laws.log_normal, generator, float(mean), float(std))


@operator(METHOD)
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with values of the density lambd exp(-lambd x)."""
    _demand(lambd > 0, "lambd must be positive", lambd)
    return redraw(input, FLOATS, laws.exponential, generator, float(lambd))


@operator(METHOD)
def cauchy_(input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with Cauchy values."""
    _demand(sigma > 0, "sigma must be positive", sigma)
    return redraw(input, FLOATS, laws.cauchy, generator, float(median), float(sigma))


@operator(METHOD)
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to and including the first success."""
    _demand(0 < p < 1, "p must be in (0, 1)", p)
    return redraw(input, REALS, laws.geometric, generator, float(p))


def _refuse_unknown(named: dict[str, Any]) -> None:
    if named:
        raise TypeError(f"got an unexpected keyword argument {next(iter(named))!r}.")


@functools.cache
def _largest_value(dtype: dtypes.dtype) -> float:
    return dtypes.finfo(dtype).max


@functools.cache
def _whole_numbers(dtype: dtypes.dtype) -> tuple[int, int]:
    """The ends of the range in which the dtype holds every integer."""
    if require(dtype, REALS) is dtypes.bool:
        return 0, 1
    if dtype.is_floating_point:
        limit = round(2 / dtypes.finfo(dtype).eps)
        return -limit, limit
    limits = dtypes.iinfo(dtype)
    return limits.min, min(limits.max, 2**63 - 1)


def _integer_range(dtype: dtypes.dtype, low: int, high: int | None) -> tuple[int, int]:
    """The first and last value to draw for [low, high). Without `high`, up to where the dtype holds every integer."""
    least, most = _whole_numbers(dtype)
    low, high = as_size(low), most + 1 if high is None else as_size(high)
    _demand(low < high, "the lower end must be less than the upper", (low, high))
    if dtype.is_floating_point:
        most = min(int(_largest_value(dtype)), 2**63 - 1)
        least = -most
    _demand(least <= low and high - 1 <= most, f"{dtype} holds integers from {least} to {most}", (low, high))
    if dtype.is_floating_point:  # Where the floats lie further apart than 1, rounding must not leave the range.
        first, last, zero = np.array([low, high - 1, 0], np.float64).astype(dtype._numpy)
        low = low if int(first) >= low else int(np.nextafter(first, zero + math.inf).astype(dtype._numpy))
        high = high if int(last) < high else int(np.nextafter(last, zero))
    return low, max(low, high - 1)


@operator(METHOD)
def random_(input: Tensor, *ends: int | None, generator: Generator | None = None, **named: int | None) -> Tensor:
    """Fill with integers from [from, to): `random_(to)` or `random_(from, to)`. `to` defaults to the dtype's limit."""
    ends += tuple(named.pop(name) for name in ("from", "to") if name in named)
    _refuse_unknown(named)
    if not ends:
        return redraw(input, REALS, laws.natural_numbers, generator, _whole_numbers(input.dtype)[1])
    if len(ends) > 2:
        raise TypeError(f"takes `to`, or `from` and `to`, but got {len(ends)} numbers.")
    low, high = (0, *ends)[-2:]
    return redraw(input, REALS, laws.integers, generator, *_integer_range(input.dtype, low or 0, high))


def _ends_and_rest(args: tuple[Any, ...], **named: Any) -> list[Any]:
    """The values of `named`, with `args` filling the gaps from the right: only the first, `low`, may be left out."""
    missing = [name for name, value in named.items() if value is None]
    if len(args) == len(missing) - 1 and "low" in missing:
        args = (0, *args)
    if len(args) != len(missing):
        raise TypeError(f"takes ({', '.join(named)}), of which only low may be left out, but got {args}.")
    return list((named | dict(zip(missing, args, strict=True))).values())


@operator(DANLU)
def randint(
    *args: int | Sequence[int],
    low: int | None = None,
    high: int | None = None,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Integers from [low, high): `randint(high, size)` or `randint(low, high, size)`."""
    start, end, shape = _ends_and_rest(args, low=low, high=high, size=size)
    if not isinstance(shape, tuple | list):
        raise TypeError(
            f"the size must be a tuple, such as ({shape},). The forms are (high, size) and (low, high, size)."
        )
    spec = new_spec(shape, dtype or dtypes.int64, device, layout)
    return finished(draw(laws.integers, spec, generator, *_integer_range(spec.dtype, start, end)), requires_grad)


@operator(DANLU)
def randint_like(
    input: Tensor,
    *args: int,
    low: int | None = None,
    high: int | None = None,
    generator: Generator | None = None,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    memory_format: devices.memory_format | None = None,
) -> Tensor:
    """`randint` with the shape, dtype, device and layout of `input`."""
    spec = like_spec(input, dtype, device, layout, memory_format)
    ends = _integer_range(spec.dtype, *_ends_and_rest(args, low=low, high=high))
    return finished(draw(laws.integers, spec, generator, *ends), requires_grad)


@operator(DANLU)
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """The integers from 0 to n - 1 in random order."""
    spec = new_spec((as_size(n),), dtype or dtypes.int64, device, layout)
    most = _whole_numbers(spec.dtype)[1]
    _demand(spec.numel - 1 <= most, f"{spec.dtype} holds every integer only up to {most}", f"n={n}")
    return finished(draw(laws.permutation, spec, generator), requires_grad)
